"""Chooses which designs to run, and decides when to stop. Both `search` and the remedies of claims use it."""

import math
from bisect import bisect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol

import numpy as np

from v7xsim.metrics.distribution import Floats
from v7xsim.studies.search.objective import Evaluation
from v7xsim.studies.search.space import Design, Space

if TYPE_CHECKING:
    from v7xsim.studies.search.optimiser import Optimiser

# Why exploring stopped. "exhausted": every design that could win was tried. "converged": no untried design promised a
# gain. "budget": the runs were used up.
Ending = Literal["exhausted", "converged", "budget"]


class _StoppingRule(NamedTuple):
    """The search has converged after `patience` rounds in a row in which no design promised `least_gain`."""

    least_gain: float  # as a share of the best objective so far
    patience: int
    fewest_runs: int


_RULE_FOR_FULL_RUNS = _StoppingRule(0.0005, 3, 39)
_RULE_FOR_SHORT_RUNS = _StoppingRule(0.005, 1, 21)  # short runs are too noisy to show a smaller gain
_FIRST_RUNS = 6
_RUNS_IN_A_ROUND = 3  # this is fixed, so that the result does not depend on the number of workers
_MOST_ROUNDS = 40
_MOST_CANDIDATES = 2000
_MOST_MODELLED = 200  # the optimiser learns from this many of the latest runs
_LEADERS = 3  # the neighbours of this many of the best designs are always candidates
_FIRST_PRICES = 4
_FEW_DESIGNS = 24
_TIGHT_BOUND = 1.25
_RESERVE_STEPS = (0.02, 0.5)  # the least and the most by which `tighten` raises a reserve


class DesignScreen(Protocol):
    """What is known of the designs before they run.

    A design is open if its bounds allow it to meet the targets, and to have a signed objective below `to_beat`. The
    *signed objective* is the value of the objective, negated if it is to be maximised, so that less is always better.
    """

    is_hopeless: bool  # the bounds ruled out every design, so the open ones are only those that come nearest
    open_count: int
    knows_the_objective: bool  # `signed_bound` is exact, as it is for a price
    prices: list[float]  # if the objective is or follows a price: the distinct values of `signed_bound`, in order

    @property
    def is_complete(self) -> bool:
        """Whether every design of the space was screened, and not only a sample."""

    def is_open(self, design: Design, to_beat: float) -> bool: ...

    def open_designs(self, to_beat: float, most: int) -> list[Design]: ...

    def signed_bound(self, design: Design) -> float:
        """The least signed objective that the design can have."""

    def effort(self, design: Design) -> float:
        """Roughly how long the design takes to simulate, in any unit."""

    def features(self, designs: Sequence[Design]) -> Floats:
        """One row for each design, with numbers from about 0 to 1, from which the optimiser predicts its results."""


class Explorer:
    """Runs every open design if `most_runs` allows it, and otherwise those that the optimiser proposes.

    If the objective is a price, or depends mostly on one, only designs at the few lowest prices are candidates at
    first. The number of allowed prices doubles in every round, until a design meets the targets.
    """

    def __init__(
        self,
        space: Space,
        screen: DesignScreen,
        evaluate: Callable[[Sequence[Design]], list[Evaluation]],
        *,
        most_runs: int,
        margin_count: int,
        seed: int,
        is_shortened: bool = False,
    ) -> None:
        self._space, self._screen, self._evaluate = space, screen, evaluate
        self._most_runs, self._seed, self._is_shortened = most_runs, seed, is_shortened
        self.evaluations: list[Evaluation] = []
        self.ending: Ending = "exhausted" if screen.is_complete else "converged"
        self._reserves = np.zeros(margin_count)  # how much of each margin a short run must have to spare
        self._optimiser: Optimiser | None = None
        self._can_try_all = screen.open_count <= most_runs and (screen.is_complete or screen.is_hopeless)
        self._prices_in_reach = _FIRST_PRICES

    def explore(self, first: Sequence[Design] = ()) -> None:
        """Fills `evaluations`. It starts with the designs in `first`, or else with a few that differ widely."""
        screen = self._screen
        # With known prices, a design that meets the targets rules out all dearer ones, so a good order saves runs.
        if self._can_try_all and (not screen.prices or screen.open_count <= _FEW_DESIGNS):
            self._run(sorted(screen.open_designs(math.inf, screen.open_count)))
            return
        from v7xsim.studies.search.optimiser import Optimiser, spread_over

        if not first:
            designs, count = self._candidates(), min(_FIRST_RUNS, max(self._most_runs // 3, 3), self._most_runs)
            chosen = spread_over(self._features(designs), self._efforts(designs), count, self._seed)
            first = [designs[index] for index in chosen]
        self._run(first)
        self._optimiser = Optimiser(self._features(first).shape[1], len(self._reserves))
        ending = self._optimise(self._optimiser)
        if not screen.is_hopeless:
            self.ending = ending

    def tighten(self, short: Evaluation, full: Evaluation) -> None:
        """Resumes the search after a design met the targets in its short run, but missed them in its full run.

        From now on, a short run must meet each of the missed targets with more to spare than that design had.
        """
        shortfalls = np.array(full.margins)
        steps = np.where(shortfalls > 0, np.clip(shortfalls / 2, *_RESERVE_STEPS) - short.margins, 0)
        self._reserves += steps
        self.evaluations[:] = [each.with_reserves(steps.tolist()) for each in self.evaluations]
        self._prices_in_reach = bisect(self._screen.prices, short.signed_objective) + _FIRST_PRICES
        if self._optimiser:
            self.ending = self._optimise(self._optimiser)

    def _optimise(self, optimiser: "Optimiser") -> Ending:
        evaluations, screen, idle_rounds = self.evaluations, self._screen, 0
        least_gain, patience, fewest_runs = _RULE_FOR_SHORT_RUNS if self._is_shortened else _RULE_FOR_FULL_RUNS
        round_size = max(_RUNS_IN_A_ROUND, self._most_runs // _MOST_ROUNDS)
        while (designs := self._candidates()) or self._is_raising_the_price:
            if len(evaluations) >= self._most_runs:
                return "budget"
            if not designs:
                self._prices_in_reach *= 2
                continue
            modelled, efforts = evaluations[-_MOST_MODELLED:], self._efforts(designs)
            (first, best_gain), *rest = optimiser.propose(
                modelled,
                self._features([each.design for each in modelled]),
                self._features(designs),
                self._known_objectives(designs),
                efforts,
                min(round_size, self._most_runs - len(evaluations)),
            )
            idle_rounds = 0 if best_gain >= least_gain or self._is_raising_the_price else idle_rounds + 1
            if idle_rounds >= patience and len(evaluations) >= fewest_runs and not self._can_try_all:
                return "converged"
            # A design that promises little may fill up the round, but only if it is among the quickest to simulate.
            others = [designs[index] for index, gain in rest if gain >= least_gain or efforts[index] == 1]
            self._run([designs[first], *others])
        return "exhausted" if screen.is_complete else "converged"

    @property
    def _is_raising_the_price(self) -> bool:
        return self._prices_in_reach < len(self._screen.prices) and not any(each.meets for each in self.evaluations)

    def _run(self, designs: Sequence[Design]) -> None:
        self.evaluations += [each.with_reserves(self._reserves.tolist()) for each in self._evaluate(designs)]
        self._prices_in_reach *= 2

    def _candidates(self) -> list[Design]:
        """The untried designs that could still beat the best one so far."""
        screen, leaders = self._screen, sorted(self.evaluations, key=lambda each: each.rank)[:_LEADERS]
        to_beat = screen.prices[self._prices_in_reach] if self._is_raising_the_price else math.inf
        if leaders and leaders[0].meets:
            to_beat = leaders[0].signed_objective
        neighbours = [each for leader in leaders for each in self._space.neighbours(leader.design)]
        designs = [each for each in neighbours if screen.is_open(each, to_beat)]
        designs += screen.open_designs(to_beat, _MOST_CANDIDATES)
        tried = {each.design for each in self.evaluations}
        return [design for design in dict.fromkeys(designs) if design not in tried]

    def _known_objectives(self, designs: list[Design]) -> Floats | None:
        """The designs' signed objectives if they are known without a run, or nearly so, and otherwise None.

        At a fixed rate, the cost of a token is above its bound only because the last requests take time to finish.
        That excess is about the same for all designs, so if it is small, the best design's excess is used for all.
        """
        screen, best = self._screen, min(self.evaluations, key=lambda each: each.rank)
        bounds: Floats = np.array(list(map(screen.signed_bound, designs)))
        if screen.knows_the_objective:
            return bounds
        excess = best.signed_objective / (screen.signed_bound(best.design) or math.inf)
        is_tight = screen.prices and 1 / _TIGHT_BOUND < excess < _TIGHT_BOUND and np.isfinite(bounds).all()
        return bounds * excess if is_tight else None

    def _features(self, designs: Sequence[Design]) -> Floats:
        return self._screen.features(designs) - 0.5

    def _efforts(self, designs: list[Design]) -> Floats:
        """The factors by which the designs' expected gains are divided. The quickest design to simulate has 1.

        The factor is the relative time to simulate if the workload was shortened, and otherwise its square root.
        """
        efforts = np.array(list(map(self._screen.effort, designs)))
        least = min([efforts.min(), *(self._screen.effort(each.design) for each in self.evaluations)])
        scaled: Floats = (efforts / least) ** (1 if self._is_shortened else 0.5)
        return scaled
