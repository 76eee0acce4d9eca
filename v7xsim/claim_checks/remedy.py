"""Finds a remedy: the cheapest change to the hardware that meets the claimed figures of some claims.

1. It upgrades whatever the runs spend most time on, again and again, until a design meets the claims.
2. The parts that it upgraded, and those that still take time, become the dimensions of a space of designs.
3. The `Explorer` of the command `search` minimises the price in that space.
4. Each upgrade of the cheapest design is lowered as far as the claims allow.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from v7xsim.claim_checks.assumptions import DTYPE, DTYPES, open_assumptions
from v7xsim.claim_checks.claim_test import ClaimTest, Point
from v7xsim.claim_checks.design import preset_of
from v7xsim.claim_checks.remedy_goal import RemedyGoal, RemedyResult, Target
from v7xsim.claim_checks.upgrades import MOST_FACTOR, STRIPING, Upgrade, upgrades_of
from v7xsim.config.scenario import Scenario
from v7xsim.hardware.fabric.graph.cluster import whole_graph
from v7xsim.hardware.power.bill import usd_per_chip_hour
from v7xsim.metrics.distribution import Floats
from v7xsim.randomness import Random, stream
from v7xsim.report.numbers import amount
from v7xsim.studies.search.explore import Explorer
from v7xsim.studies.search.objective import Evaluation
from v7xsim.studies.search.space import Design, DesignOption, Dimension, Space, sample_of_grid

_LEAST_SHARE = 0.02  # of a run's time, for a cause to count as a bottleneck
_LEAST_PROGRESS = 0.03  # the share by which an upgrade must narrow the gap to the claims
_FACTORS_OF_A_MOVE = (2, 16)
_HEADROOM = 3  # the space reaches this many times beyond the first design that meets the claims
_PRICE_OF_A_FREE_STEP = 1e-7  # so that, of two designs with the same price, the smaller change wins


class RemedyEffort(NamedTuple):
    """How hard to search."""

    step: float  # the ratio between neighbouring values of a part
    runs: int  # for the optimiser
    most_slow_designs: float = math.inf  # to try for a claim that needs the sustained rate of each design


# For the report on all claims, for the working of one claim, and for `--remedy`.
QUICK, USUAL, THOROUGH = (
    RemedyEffort(2 ** (1 / 4), 0, 2),
    RemedyEffort(2 ** (1 / 16), 18),
    RemedyEffort(2 ** (1 / 32), 60),
)


class RemedyOutcome(NamedTuple):
    result: RemedyResult | None  # of the remedy, or else of the design that came nearest, if any was tried
    why_none: str = ""

    @property
    def found(self) -> RemedyResult | None:
        return None if self.why_none else self.result


def usd_per_hour(scenario: Scenario) -> float:
    """The price of all the hardware, whether a claim's runs use all its chips or not."""
    hardware = scenario.hardware
    return hardware.chips * sum(usd_per_chip_hour(hardware, whole_graph(hardware), scenario.kv_tiers).values())


def cheapest_remedy(tests: Sequence[ClaimTest], effort: RemedyEffort) -> RemedyOutcome:
    if untestable := [test.claim.id for test in tests if test.claim.untestable]:
        return RemedyOutcome(None, f"{untestable[0]} cannot be tested, so nothing can be shown to meet it.")
    goal = RemedyGoal(tests)
    if (start := goal.result_on_all_seeds({})).met:
        return RemedyOutcome(start)
    own_changes = [each for test in tests for each in test.catalogue.layers(test.claim, test.claim.changes)]
    upgrades = upgrades_of(tests[0].design.scenario, own_changes, effort.step)
    for target, margin in zip(goal.targets, start.margins, strict=True):
        if margin > 0 and (reason := _why_no_hardware_helps(target, upgrades)):
            return RemedyOutcome(None, reason)
    search = _RemedySearch(goal, upgrades, effort.most_slow_designs if goal.is_slow else math.inf)
    first = search.first_design()
    if (result := search.result_of(first)).met:
        return RemedyOutcome(search.result_of(search.cheapest_near(first, effort.runs)))
    if search.is_spent:
        command = f"v7xsim claims {tests[0].claim.id}"
        return RemedyOutcome(
            None, f"Each design takes long to try, so this report has no remedy. {command} looks for one."
        )
    tried = f"striping, pooling, and up to {MOST_FACTOR} times the bandwidth, compute and links"
    return RemedyOutcome(result, f"No design that was tried meets the claimed figures. The search covers {tried}.")


def software_remedy(test: ClaimTest) -> RemedyResult | None:
    """The mildest use of smaller weights, with or without striping, that meets the claim on the same hardware."""
    if DTYPE not in (each.name for each in open_assumptions(test, test.claim.assumptions)):
        return None
    goal = RemedyGoal([test])
    points = [{DTYPE: dtype, **placement} for dtype in reversed(DTYPES) for placement in ({}, STRIPING)]

    def meeting(point: Point) -> RemedyResult | None:
        is_possible = not any(_misses_its_bound(target, point) for target in goal.targets)
        return result if is_possible and (result := goal.result_at(point)).met else None

    # If the most drastic point is not enough, the others need no runs.
    return next(filter(None, map(meeting, points))) if meeting(points[-1]) else None


def _why_no_hardware_helps(target: Target, upgrades: Sequence[Upgrade]) -> str:
    """A reason that needs no runs, or else an empty string."""
    test, figure = target
    if preset := preset_of(test.main_layers):
        return f"{test.claim.id} is about {preset}, so no change to this design affects it."
    everything = {key: value for upgrade in upgrades for key, value in upgrade.options[-1].items()}
    # An upgrade can also lower a bound, as faster arrays lower MFU. So each is tried alone and left out too.
    alone = [upgrade.options[-1] for upgrade in upgrades]
    left_out = [{key: value for key, value in everything.items() if key not in each} for each in alone]
    points = [everything, *left_out, *alone, {}]
    if not all(_misses_its_bound(target, point) for point in points):
        return ""
    bounds = [bound for point in points if (bound := test.bound(figure, point))]
    best = min(bounds, key=lambda bound: abs(figure.without_tolerance().miss(bound.value)))
    limit = f"{'at least' if best.is_floor else 'at most'} {amount(best.value, figure.unit)}"
    return (
        f"No hardware in reach meets {test.claim.id}. With up to {MOST_FACTOR} times the bandwidth, compute and links, "
        f"{figure.title} is still {limit}, a physical bound that is set by {best.cause}."
    )


def _misses_its_bound(target: Target, point: Point) -> bool:
    bound = target.test.bound(target.figure, point)
    return bound is not None and bound.miss(target.figure.without_tolerance()) != 0


class _RemedySearch:
    """Searches over designs, each of which is the index of one option for each upgrade."""

    def __init__(self, goal: RemedyGoal, upgrades: Sequence[Upgrade], most_designs: float) -> None:
        self._goal, self._upgrades, self._most_designs = goal, upgrades, most_designs
        self._design_under_test, self._runner = goal.tests[0].design, goal.tests[0].measurer.runner
        self._results: dict[Design, RemedyResult] = {}

    @property
    def is_spent(self) -> bool:
        return len(self._results) > self._most_designs  # the unchanged design does not count

    def result_of(self, design: Design) -> RemedyResult:
        if design not in self._results:
            self._results[design] = self._goal.result_at(self._point(design))
        return self._results[design]

    def first_design(self) -> Design:
        """Returns a design that meets the claims, or else the nearest one found."""
        design = (0,) * len(self._upgrades)
        while not (now := self.result_of(design)).met:
            moves = [] if self.is_spent else [each for each in dict.fromkeys(self._moves(design)) if each != design]
            to_beat = (1 - _LEAST_PROGRESS) * now.gap
            better = next((each for each in moves if not self.is_spent and self.result_of(each).gap <= to_beat), None)
            if not better and not (now.has_no_figure and moves):
                return min(self._results, key=lambda each: self._results[each].gap)
            # A design without a figure cannot show progress, so all its parts grow until it has one.
            design = better or moves[-1]
        return design

    def cheapest_near(self, first: Design, runs: int) -> Design:
        axes = {*self._bottlenecks(first), *(axis for axis, option in enumerate(first) if option)}
        lengths = [
            1 + upgrade.option_for(_HEADROOM * upgrade.factors[first[axis]]) if axis in axes else 1
            for axis, upgrade in enumerate(self._upgrades)
        ]
        space = Space(
            [
                Dimension([DesignOption("", dict(option)) for option in upgrade.options[:length]])
                for upgrade, length in zip(self._upgrades, lengths, strict=True)
            ]
        )
        seed = self._design_under_test.scenario.seed
        screen = _PriceScreen(space, self._price_changes(first, lengths), self._price(first), stream(seed, "remedy"))

        def evaluate(designs: Sequence[Design]) -> list[Evaluation]:
            results = self._runner.side_by_side(self.result_of, designs)
            return [
                Evaluation(
                    design, None, None, each.margins, () if each.met else ("missed",), screen.signed_bound(design)
                )
                for design, each in zip(designs, results, strict=True)
            ]

        lowered = self._lowered(first, screen)
        if not runs:
            return lowered
        known = [design for design in self._results if all(map(int.__lt__, design, lengths))]
        margin_count = len(self._goal.targets)
        explorer = Explorer(space, screen, evaluate, most_runs=len(known) + runs, margin_count=margin_count, seed=seed)
        explorer.explore(known)
        return self._lowered(min(explorer.evaluations, key=lambda each: each.rank).design, screen)

    def _moves(self, design: Design) -> Iterator[Design]:
        """Yields the design with each bottleneck upgraded alone, and last with all parts upgraded together."""
        least, most = _FACTORS_OF_A_MOVE
        result = self.result_of(design)
        factor = least if result.has_no_figure else min(max(math.exp(max(result.margins)), least), most)

        def upgraded(axes: Sequence[int], factor: float) -> Design:
            return tuple(
                upgrade.option_for(factor * upgrade.factors[option]) if axis in axes else option
                for axis, (upgrade, option) in enumerate(zip(self._upgrades, design, strict=True))
            )

        yield from (upgraded([axis], factor) for axis in self._bottlenecks(design))
        # Two parts that limit the design equally give way only together.
        yield upgraded(range(len(design)), 2 * factor)

    def _bottlenecks(self, design: Design) -> list[int]:
        """The upgrades that shorten a noticeable part of the runs' time, with the largest part first."""
        result = self.result_of(design)
        shares = self._goal.time_shares(result)

        def share(upgrade: Upgrade) -> float:
            if upgrade.adds_capacity and result.has_no_figure:
                return math.inf  # the model, or the KV of its requests, may not fit
            if shares is None or upgrade.causes is None:
                return 0.0 if upgrade.adds_capacity else 1.0
            return sum(shares.get(cause, 0.0) for cause in upgrade.causes)

        by_axis = dict(enumerate(map(share, self._upgrades)))
        return sorted((axis for axis in by_axis if by_axis[axis] >= _LEAST_SHARE), key=lambda axis: -by_axis[axis])

    def _lowered(self, design: Design, screen: "_PriceScreen") -> Design:
        """Bisects each upgrade, the dearest first, for the lowest option with which the claims are still met."""
        for axis in sorted(range(len(design)), key=lambda axis: screen.signed_bound(_with_option(design, axis, 0))):
            failing, meeting = -1, design[axis]
            # Most upgrades turn out to be needless or just enough, so those two cases are tried first.
            guesses = iter([meeting - 1, 0])
            while meeting - failing > 1 and not self.is_spent:
                option = next(guesses, (failing + meeting) // 2)
                if self.result_of(_with_option(design, axis, option)).met:
                    meeting = option
                else:
                    failing = option
            design = _with_option(design, axis, meeting)
        return design

    def _point(self, design: Design) -> Point:
        options = (upgrade.options[option] for upgrade, option in zip(self._upgrades, design, strict=True))
        return {key: value for option in options for key, value in option.items()}

    def _price(self, design: Design) -> float:
        return usd_per_hour(self._design_under_test.side([], self._point(design))) or 1.0

    def _price_changes(self, design: Design, lengths: Sequence[int]) -> list[list[float]]:
        """For each upgrade and each of its options, what choosing that option adds to the price of `design`."""
        price = self._price(design)
        return [
            [
                self._price(_with_option(design, axis, option)) - price + option * _PRICE_OF_A_FREE_STEP
                for option in range(length)
            ]
            for axis, length in enumerate(lengths)
        ]


class _PriceScreen:
    """The `DesignScreen` of a remedy. A bill is a sum over parts, so it prices a design by adding up its options."""

    is_hopeless, is_complete, knows_the_objective = False, True, True

    def __init__(self, space: Space, price_changes: list[list[float]], base_price: float, random: Random) -> None:
        self._space, self._price_changes, self._base_price, self._random = space, price_changes, base_price, random
        self.open_count = space.size
        self.prices = [base_price]  # a design that meets the claims is known, so the explorer need not raise its price

    def signed_bound(self, design: Design) -> float:
        return self._base_price + sum(map(list.__getitem__, self._price_changes, design))

    def is_open(self, design: Design, to_beat: float) -> bool:
        return self.signed_bound(design) < to_beat

    def open_designs(self, to_beat: float, most: int) -> list[Design]:
        return [each for each in sample_of_grid(self._space.lengths, most, self._random) if self.is_open(each, to_beat)]

    def effort(self, design: Design) -> float:
        return 1.0

    def features(self, designs: Sequence[Design]) -> Floats:
        return self._space.features(designs)


def _with_option(design: Design, axis: int, option: int) -> Design:
    return (*design[:axis], option, *design[axis + 1 :])
