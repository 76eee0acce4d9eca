"""The first stage: which designs to try, and when to stop."""

import math
from typing import Literal, NamedTuple

import numpy as np

from v7xsim.metrics.distribution import Floats
from v7xsim.whatif.search.aim import Trial
from v7xsim.whatif.search.bench import Bench, Order
from v7xsim.whatif.search.screen import Screen
from v7xsim.whatif.search.sheet import Sheet
from v7xsim.whatif.search.space import Design, stretched

Ending = Literal["exhausted", "converged", "budget"]


class _Stop(NamedTuple):
    worth: float  # the expected gain, as a share of the objective, for which a run is made
    patience: int  # rounds that promise less
    fewest_runs: int


# Short runs could not tell so small a gain anyway.
_AFTER_FULL_RUNS, _AFTER_SHORT_RUNS = _Stop(0.0005, 3, 39), _Stop(0.005, 1, 21)
_FIRST_RUNS = 6
_ROUND = 3  # runs side by side. It does not follow the workers, so neither does the result
_MOST_ROUNDS = 40
_MOST_CANDIDATES = 2000
_MOST_MODELLED = 200
_LEADERS = 3  # whose neighbours are always candidates
_FIRST_PRICES = 4


def explore(bench: Bench, screen: Screen, most_runs: int) -> tuple[list[Trial], Ending]:
    """Tries all that the screen leaves if the runs suffice, and otherwise what the optimiser proposes."""
    if not (count := len(screen.open_layouts(math.inf)) * screen.designs_per_layout):
        designs = [each for each in screen.nearest_misses()[: min(_ROUND, most_runs)] if screen.verdict(each).sheet]
    elif count <= most_runs and screen.is_complete:
        designs = screen.open_designs(math.inf, count)
    else:
        return _Explorer(bench, screen).explore(most_runs)
    trials = bench.run([Order(design, is_short=True) for design in sorted(designs)])
    return trials, "exhausted" if screen.is_complete else "converged"


class _Explorer:
    def __init__(self, bench: Bench, screen: Screen) -> None:
        self._bench, self._screen = bench, screen
        self._trials: list[Trial] = []
        layouts = screen.open_layouts(math.inf)
        self._sheet_features = np.array([sheet.features() for sheet in self._sheets(layouts)])
        verdicts = list(map(screen.verdict, layouts))
        # Where the objective is known beforehand, as a price is, the search widens from the cheapest designs.
        self._prices = sorted({each.least_loss for each in verdicts if each.is_exact})
        self._prices_in_reach = _FIRST_PRICES

    def explore(self, most_runs: int) -> tuple[list[Trial], Ending]:
        from v7xsim.whatif.search.optimiser import Optimiser, spread_over

        bench, trials, designs = self._bench, self._trials, self._candidates()
        features, count = self._features(designs), min(_FIRST_RUNS, most_runs)
        self._try(designs, spread_over(features, self._efforts(designs), count, bench.scenario.seed))
        optimiser = Optimiser(features.shape[1], len(trials[0].margins))
        round_runs, idle_rounds = max(_ROUND, most_runs // _MOST_ROUNDS), 0
        worth, patience, fewest_runs = _AFTER_SHORT_RUNS if bench.short else _AFTER_FULL_RUNS
        while (designs := self._candidates()) or self._is_widening:
            if len(trials) >= most_runs:
                return trials, "budget"
            if not designs:
                self._try([], [])
                continue
            modelled, efforts = trials[-_MOST_MODELLED:], self._efforts(designs)
            places, gains = optimiser.propose(
                modelled,
                self._features([trial.design for trial in modelled]),
                self._features(designs),
                np.array([self._screen.verdict(each).least_loss for each in designs]) if self._prices else None,
                efforts,
                min(round_runs, most_runs - len(trials)),
            )
            idle_rounds = 0 if gains[0] >= worth or self._is_widening else idle_rounds + 1
            if idle_rounds >= patience and len(trials) >= fewest_runs:
                return trials, "converged"
            # A round is filled up with unlikely designs only if they are quick.
            self._try(
                designs,
                [at for at, gain in zip(places, gains, strict=True) if gain >= worth or efforts[at] == 1] or places[:1],
            )
        return trials, "exhausted" if self._screen.is_complete else "converged"

    @property
    def _is_widening(self) -> bool:
        return self._prices_in_reach < len(self._prices) and not any(trial.meets for trial in self._trials)

    def _try(self, designs: list[Design], places: list[int]) -> None:
        self._trials += self._bench.run([Order(designs[place], is_short=True) for place in places])
        self._prices_in_reach *= 2

    def _candidates(self) -> list[Design]:
        """Untried designs whose bounds leave them a chance against the best so far."""
        screen, leaders = self._screen, sorted(self._trials, key=lambda trial: trial.rank)[:_LEADERS]
        to_beat = self._prices[self._prices_in_reach] if self._is_widening else math.inf
        if leaders and leaders[0].meets:
            to_beat = leaders[0].loss
        near = [each for leader in leaders for each in self._bench.space.neighbours(leader.design)]
        designs = [each for each in near if screen.is_open(each, to_beat)]
        designs += screen.open_designs(to_beat, _MOST_CANDIDATES)
        tried = {trial.design for trial in self._trials}
        return [design for design in dict.fromkeys(designs) if design not in tried]

    def _sheets(self, designs: list[Design]) -> list[Sheet]:
        return [sheet for design in designs if (sheet := self._screen.verdict(design).sheet)]

    def _features(self, designs: list[Design]) -> Floats:
        rows = np.array([sheet.features() for sheet in self._sheets(designs)])
        return np.hstack([self._bench.space.features(designs), stretched(rows, self._sheet_features)]) - 0.5

    def _efforts(self, designs: list[Design]) -> Floats:
        """A design that is slow to simulate must promise more, above all where runs are long."""
        efforts = np.array(list(map(self._screen.effort, designs)))
        least = min([efforts.min(), *(self._screen.effort(each.design) for each in self._trials)])
        scaled: Floats = (efforts / least) ** (1 if self._bench.short else 0.5)
        return scaled
