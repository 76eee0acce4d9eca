"""Chooses the parallel split that gives a design the highest capacity.

Only the leading split has its edge found. Short runs rule out most of the others, and each one that is left gets one
long run just above that edge. What a design's losing splits showed also serves the designs that differ only in links.
"""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from v7xsim.config.scenario import Scenario
from v7xsim.errors import DoesNotFitError, InputError
from v7xsim.experiments.capacity import (
    ROUGH_RUNS,
    RUNS_FOR_A_SEED,
    Edges,
    RoughCapacity,
    find_edges,
    open_loop,
    rough_capacity,
    short_search,
    without_links,
)
from v7xsim.experiments.metrics import figure
from v7xsim.experiments.rate_search import RateSearch, rounded
from v7xsim.experiments.runner import Runner
from v7xsim.experiments.splits import ParallelSplit, filling_splits
from v7xsim.experiments.variants import Variant, variant
from v7xsim.metrics.goals import Goal
from v7xsim.metrics.record import RunRecord
from v7xsim.runtime.deployment import Deployment

_CLOSE = 0.9  # a split gets a long run if its short run meets the targets at this share of the best rough capacity
_AHEAD = 1.05  # it takes the lead on short runs if it meets them at this multiple
_USUAL_CLOSE_SPLITS = 2  # for the progress bar
_STEEPEST_SLOPE = 10  # of a latency against the rate, in logarithms. A queue has this slope at a load of 90%
_NEGLIGIBLE_SPEEDUP = 0.005


class NarrowLoss(NamedTuple):
    """A split that did well on short runs, and then missed the targets on a long run at the winner's edge."""

    excess: float  # the logarithm of its worst metric over that metric's limit
    computing_share: float  # of its time, in its short run. The rest is communication


class SplitChoice(NamedTuple):
    """The best split of one design, and how the others lost."""

    split: ParallelSplit
    winner: Edges  # on the first seed
    design: dict[str, Any]  # without its links
    ceilings_per_s: Mapping[ParallelSplit, float]  # rates that their short runs would miss even on perfect links
    narrow_losses: Mapping[ParallelSplit, NarrowLoss]


class _Contender(NamedTuple):
    scenario: Scenario
    short_run: RunRecord  # near the best rough capacity


class _Shortlist:
    """Judges splits on short runs. One leads, some come close to it, and the others have a ceiling."""

    def __init__(self, runner: Runner, goals: Sequence[Goal]) -> None:
        self._runner, self._goals = runner, goals
        self._passed: dict[ParallelSplit, Scenario] = {}
        self.leader: tuple[ParallelSplit, RoughCapacity] | None = None
        self.ceilings_per_s: dict[ParallelSplit, float] = {}

    @property
    def best_per_s(self) -> float:
        return (self.leader[1].rate_per_s or 0.0) if self.leader else 0.0

    def add(self, split: ParallelSplit, design: Scenario, precedent: RoughCapacity | None, may_lead: bool) -> None:
        """Only a split that is clearly ahead of the leader has its own rough capacity found."""
        if self.best_per_s and not self._contender(split, design):
            return
        if not self.best_per_s or (may_lead and self._is_ahead(design)):
            self._runner.expected_runs += ROUGH_RUNS if self.leader else 0
            rough = rough_capacity(self._runner, design, self._goals, self.leader[1] if self.leader else precedent)
            if not self.leader or (rough.rate_per_s or 0) > self.best_per_s:
                self.leader = split, rough
        self._passed[split] = design

    def contenders(self) -> dict[ParallelSplit, _Contender]:
        """The splits that come close to the final leader."""
        if not (self.leader and self.best_per_s):
            return {}
        others = {split: design for split, design in self._passed.items() if split != self.leader[0]}
        return {split: found for split, design in others.items() if (found := self._contender(split, design))}

    def _contender(self, split: ParallelSplit, design: Scenario) -> _Contender | None:
        rate_per_s = rounded(_CLOSE * self.best_per_s)
        short = short_search(self._runner, design, self._goals, rate_per_s)
        if short.meets(rate_per_s):
            return _Contender(design, short.run(rate_per_s))
        self.ceilings_per_s[split] = _ceiling_per_s(short.run(rate_per_s), rate_per_s, self._goals)
        return None

    def _is_ahead(self, design: Scenario) -> bool:
        self._runner.expected_runs += 1
        short = short_search(self._runner, design, self._goals, rounded(_CLOSE * self.best_per_s))
        return short.meets(rounded(_AHEAD * self.best_per_s))


def usual_runs_to_choose(design: Variant, first: Variant | None) -> int:
    """The runs that a caller of `choose_split` adds to `Runner.expected_runs`, beside those for one capacity.

    `first` is the design whose choice will be the precedent.
    """
    if isinstance(design, InputError) or design.scheduler.policy == "disaggregated":
        return 0
    others = len(filling_splits(design, design.hardware.chips)) - 1
    close = min(others, _USUAL_CLOSE_SPLITS)
    return close if isinstance(first, Scenario) and without_links(first) == without_links(design) else others + close


def choose_split(
    runner: Runner, scenario: Scenario, goals: Sequence[Goal], precedent: SplitChoice | None
) -> SplitChoice | None:
    """Returns None if there is no split to choose. `precedent` is the choice for another design."""
    if scenario.scheduler.policy == "disaggregated":
        return None
    design = without_links(scenario)
    known = precedent if precedent and precedent.design == design else None
    shortlist = _on_short_runs(runner, scenario, goals, precedent, known)
    if not shortlist.leader:
        return None
    best, rough = shortlist.leader
    winner = find_edges(runner, rough, goals, 1, precedent.winner if precedent else None)
    close = {split: it for split, it in shortlist.contenders().items() if not _still_loses(split, it, winner, known)}
    # This starts their long runs all at once. The loop finds them done, unless the lead changes.
    runner.side_by_side(lambda contender: _excess_above_edge(runner, contender, goals, winner), close.values())
    losses = {}
    for split, contender in close.items():
        if (excess := _excess_above_edge(runner, contender, goals, winner)) is not None:
            losses[split] = NarrowLoss(excess, _computing_share(contender.short_run))
            continue
        runner.expected_runs += ROUGH_RUNS + RUNS_FOR_A_SEED
        found = find_edges(runner, rough_capacity(runner, contender.scenario, goals, winner.rough), goals, 1, winner)
        if (found.by_seed[0].rate_per_s or 0) > (winner.by_seed[0].rate_per_s or 0):
            best, winner = split, found
    return SplitChoice(best, winner, design, shortlist.ceilings_per_s, losses)


def _on_short_runs(
    runner: Runner, scenario: Scenario, goals: Sequence[Goal], precedent: SplitChoice | None, known: SplitChoice | None
) -> _Shortlist:
    """Tries the precedent's best split first. `known` is the precedent, if it differs only in its links."""
    shortlist = _Shortlist(runner, goals)
    favourite, earlier = (precedent.split, precedent.winner.rough) if precedent else (None, None)
    ceilings_per_s, losses = (known.ceilings_per_s, known.narrow_losses) if known else ({}, {})
    splits = filling_splits(scenario, scenario.hardware.chips)
    for split in sorted(splits, key=lambda split: (split != favourite, split in ceilings_per_s)):
        if ceilings_per_s.get(split, math.inf) <= shortlist.best_per_s:
            continue
        if not isinstance(design := variant(scenario, split.overrides()), InputError):
            with suppress(DoesNotFitError):
                Deployment(design)
                shortlist.add(split, design, earlier, may_lead=split not in losses)
    return shortlist


def _excess_above_edge(runner: Runner, contender: _Contender, goals: Sequence[Goal], winner: Edges) -> float | None:
    """By how much a split misses the targets on a long run just above the winner's edge. None if it may be better."""
    edge = winner.by_seed[0]
    if not edge.rate_per_s:
        return None
    long = open_loop(contender.scenario).model_copy(update={"workload": edge.search.scenario.workload})
    search, rate_per_s = RateSearch(runner, long, goals), rounded(edge.rate_per_s * math.exp(edge.tolerance))
    return None if search.meets(rate_per_s) else max([0.0, *search.excesses(rate_per_s).values()])


def _still_loses(split: ParallelSplit, contender: _Contender, winner: Edges, known: SplitChoice | None) -> bool:
    """Whether a split lost on other links by more than these links can make up.

    If its steps are shorter by some factor, it has latencies that are shorter by that factor at a rate that is higher
    by that factor. If the winner's rate has risen less than that, its latencies fall further, along their slope.
    """
    if not (known and (loss := known.narrow_losses.get(split)) and winner.by_seed[0].rate_per_s):
        return False
    speedup = math.log(_computing_share(contender.short_run) / loss.computing_share) - _NEGLIGIBLE_SPEEDUP
    winners_gain = math.log(winner.rough.ratio_to(known.winner.rough))
    return loss.excess > speedup + _STEEPEST_SLOPE * max(speedup - winners_gain, 0)


def _ceiling_per_s(missed: RunRecord, rate_per_s: float, goals: Sequence[Goal]) -> float:
    """Returns a rate that this run's split could not serve with any links, or infinity if better links might do.

    If every step is shorter by some factor, the same run takes place at a rate that is higher by that factor, and its
    latencies are shorter by that factor.
    """
    factor = _computing_share(missed)
    if missed.overload:
        return min(rate_per_s, missed.overload.served_per_s or math.inf) / factor
    upper_limits = (goal for goal in goals if goal.comparison[0] == "<")
    still_misses = any(factor * (figure(missed, goal.metric) or 0) > goal.limit for goal in upper_limits)
    return rate_per_s / factor if still_misses else math.inf


def _computing_share(run: RunRecord) -> float:
    return max(1 - (figure(run, "communication_share") or 0), 0.01)
