"""Finds a design's capacity: the highest request rate that meets latency targets, however long the run.

Short runs find the rate roughly. They overestimate it, because a queue takes time to build up. So long runs then find
each replicate's *edge*: the highest rate at which that seed meets the targets. The capacity is the lowest edge, or a
lower rate if some replicate misses the targets at that edge.

The *sustained rate* is a different figure: the rate that a design serves with a full queue and no targets.

A search can start from a *precedent*: the edges of another design on the same workload. That saves most of its runs.
"""

import math
from collections.abc import Iterable, Sequence
from operator import methodcaller
from typing import Any, NamedTuple

from v7xsim.config.loading import load_scenario
from v7xsim.config.scenario import Scenario
from v7xsim.errors import InputError
from v7xsim.experiments.goals import Attempt, read_goals
from v7xsim.experiments.metrics import direction
from v7xsim.experiments.rate_search import RUNS_FOR_AN_EDGE, Edge, Forecast, RateSearch, Slopes, rounded
from v7xsim.experiments.runner import Runner
from v7xsim.experiments.steady import own_requests, with_requests
from v7xsim.experiments.variants import replicates
from v7xsim.metrics.goals import Goal
from v7xsim.metrics.record import RunRecord
from v7xsim.serving.runs.saturation import sustainable_rate_per_s

ABOVE_CAPACITY_FACTOR = 1.1  # the answer also says what goes wrong at this multiple of the capacity
MOST_LOAD = 0.97  # the highest share of the sustained rate to accept; at 100%, a queue can grow without limit
MOST_REQUESTS = 64_000  # a run is lengthened to at most this many requests
ROUGH_RUNS = 1 + RUNS_FOR_AN_EDGE  # the usual number for a rough capacity, with the run for the sustained rate
RUNS_FOR_A_SEED, OTHER_RUNS = RUNS_FOR_AN_EDGE, ROUGH_RUNS + 1  # the usual numbers for one capacity

_SHORT_REQUESTS, _MOST_SHORT_REQUESTS = 500, 8_000
_SHORT_LIFETIMES = 8  # a short run that may still be filling must last for this many times a request's running time
_USUAL_REQUESTS = (2_000, 10_000)  # a long run has ten times the scenario's own requests, within these limits
_SETTLING_REQUESTS, _MOST_FOR_SETTLING = 30, 20_000  # a queue settles in about 1 / (1 − load)² requests
_LIFETIMES = 15  # in a long run, requests arrive for this many times the mean duration of a request or session
_LOWEST_SHARE = 1 / 4096  # the lowest rate tried, as a share of the sustained rate; requests then rarely overlap
_MOST_CACHE_GAIN = 64  # the largest factor by which a trace's or a session's cache hits may raise the sustained rate
_NEAR_SATURATION = 0.88  # above this load, the sustained rate is measured again on the long workload

# These are differences between the logarithms of two rates, or of two times.
_ROUGH_TOLERANCE, _TOLERANCE = 0.03, 0.01
_ROUGH_NOISE = 0.04  # between the rough capacities of two designs that are really the same
_ALIKE = 0.25  # two designs that differ by more than this do not share their long workload or their slopes
# How far off a forecast may be, if it comes from the sustained rate, from short runs, or from another long search.
_SUSTAINED_ERROR, _SHORT_ERROR, _LONG_ERROR = 0.4, 0.08, 0.02


class DesignCapacity(NamedTuple):
    rate_per_s: float | None  # None if no rate meets the targets
    runs: list[RunRecord]  # one for each replicate at that rate, or else one at the lowest rate tried
    edges_per_s: list[float | None]  # the highest rate at which each replicate met the targets
    sustainable_per_s: float  # with a full queue and no targets
    limit: str  # what goes wrong at 10% more, or else at the lowest rate tried
    attempts: list[Attempt]  # of the replicate with the lowest edge


class RoughCapacity(NamedTuple):
    """What short runs on the scenario's own seed say."""

    scenario: Scenario
    edge: Edge
    sustainable_per_s: float

    @property
    def rate_per_s(self) -> float | None:
        return self.edge.rate_per_s

    @property
    def lowest_per_s(self) -> float:
        return rounded(self.sustainable_per_s * _LOWEST_SHARE)

    @property
    def run(self) -> RunRecord:
        """The run at the rough capacity, or else at the lowest rate."""
        return self.edge.search.run(self.rate_per_s or self.lowest_per_s)

    def ratio_to(self, other: "RoughCapacity") -> float:
        """Estimates this design's capacity as a multiple of the other's.

        The sustained rate has little noise, but knows no targets. So its ratio is used as far as short runs allow.
        """
        ratio = (self.rate_per_s or self.lowest_per_s) / (other.rate_per_s or other.lowest_per_s)
        return _nearest_within(self.sustainable_per_s / other.sustainable_per_s, ratio, _ROUGH_NOISE)


class Edges(NamedTuple):
    """What long runs say about one design."""

    rough: RoughCapacity
    by_seed: list[Edge]
    sustainable_per_s: list[float]  # of each seed. Near saturation, it is measured on the long workload
    borrowed_slopes: Slopes  # of a precedent that is much the same design, if there was one

    def slopes(self) -> Slopes:
        return self.borrowed_slopes or self.by_seed[0].slopes()


def read_targets(texts: str | Iterable[str]) -> list[Goal]:
    goals = read_goals(texts)
    for goal in goals:
        if goal.comparison[0] == ">" and goal.metric.startswith(
            ("throughput.", "steady.", "mfu", "tokens_per_s_per_c")
        ):
            raise InputError(f"A capacity needs targets that a higher rate can break. For {goal}, use solve.")
        if goal.comparison[0] == ">" and direction(goal.metric) < 0:
            raise InputError(f"A target sets an upper limit on {goal.metric}. Write {goal.metric}<{goal.limit:g}.")
    return goals


def open_loop(scenario: Scenario) -> Scenario:
    """A closed loop has no rate, so its requests become Poisson arrivals."""
    return load_scenario(scenario, {"workload.kind": "poisson"}) if scenario.workload.kind == "closed" else scenario


def capacity_of(runner: Runner, scenario: Scenario, goals: Sequence[Goal], seeds: int) -> DesignCapacity:
    rough = rough_capacity(runner, scenario, goals)
    _, edges, sustained_per_s, _ = find_edges(runner, rough, goals, seeds)
    searches, rates = [edge.search for edge in edges], [edge.rate_per_s for edge in edges]
    strictest, sustained = min(edges, key=lambda edge: edge.rate_per_s or 0.0), sustained_per_s[0]
    rate = strictest.rate_per_s and _met_by_all(runner, searches, strictest.rate_per_s, rough.lowest_per_s)
    if not rate:
        failing = next(each for each in (strictest.search, *searches) if not each.meets(rough.lowest_per_s))
        tried = failing.attempts() if rough.rate_per_s else rough.edge.search.attempts() + failing.attempts()[:1]
        attempts = list({each.value: each for each in tried}.values())
        return DesignCapacity(None, [failing.run(rough.lowest_per_s)], rates, sustained, attempts[0].reason, attempts)
    runs = [each.run(rate) for each in searches]
    if not (limit := strictest.search.attempt(rounded(rate * ABOVE_CAPACITY_FACTOR)).reason):
        is_too_much = rate * ABOVE_CAPACITY_FACTOR > MOST_LOAD * sustained_per_s[edges.index(strictest)]
        limit = "the node cannot keep up for long" if is_too_much else "the targets are met only by chance"
    return DesignCapacity(rate, runs, rates, sustained, limit, strictest.search.attempts())


def short_search(runner: Runner, scenario: Scenario, goals: Sequence[Goal], rate_per_s: float) -> RateSearch:
    """Returns a search on runs that are short, but long enough to judge the design near this rate.

    A large deployment holds many requests at once. If a run ends while it is still filling, it can look overloaded,
    and it understates how long a request lives.
    """
    search = RateSearch(runner, _shortened(open_loop(scenario)), goals, is_short=True)
    run = search.run(rate_per_s)
    in_flight = rate_per_s * ((run.e2e_ms.mean or 0) - (run.queue_ms.mean or 0)) / 1e3
    may_be_filling = run.overload or in_flight > run.requests.total / 2
    if not (may_be_filling and all(goal.is_met(run) for goal in goals)):
        return search
    requests = min(round(_SHORT_LIFETIMES * in_flight, -2), _MOST_SHORT_REQUESTS)
    if requests < 1.5 * run.requests.total:
        return search
    return RateSearch(runner, _shortened(open_loop(scenario), int(requests)), goals, is_short=True)


def rough_capacity(
    runner: Runner, scenario: Scenario, goals: Sequence[Goal], precedent: RoughCapacity | None = None
) -> RoughCapacity:
    scenario = open_loop(scenario)
    sustained = rounded(runner.measure(sustainable_rate_per_s, scenario))
    forecast = Forecast(MOST_LOAD * sustained, _SUSTAINED_ERROR)
    if precedent and precedent.rate_per_s:
        ratio = sustained / precedent.sustainable_per_s
        is_alike = _is_near(ratio, _ALIKE) and without_links(scenario) == without_links(precedent.scenario)
        start = precedent.rate_per_s * _unless_negligible(ratio, _TOLERANCE)
        forecast = Forecast(start, _SHORT_ERROR, precedent.edge.slopes(), is_alike, precedent.edge)
    start = rounded(min(forecast.rate_per_s, MOST_LOAD * sustained))
    short = short_search(runner, scenario, goals, start)
    highest = MOST_LOAD * sustained * (_MOST_CACHE_GAIN if _has_unforeseen_hits(short.run(start)) else 1)
    lowest = sustained * _LOWEST_SHARE
    edge = short.edge(forecast, _ROUGH_TOLERANCE, lambda rate: min(max(rate, lowest), highest))
    return RoughCapacity(scenario, edge, sustained)


def find_edges(
    runner: Runner, rough: RoughCapacity, goals: Sequence[Goal], seeds: int, precedent: Edges | None = None
) -> Edges:
    """Finds the edges of that many replicates."""
    return with_more_seeds(runner, _first_edge(runner, rough, goals, precedent), goals, seeds, precedent)


def with_more_seeds(
    runner: Runner, found: Edges, goals: Sequence[Goal], seeds: int, precedent: Edges | None = None
) -> Edges:
    """Adds the edges of the later replicates to that of the first."""
    if seeds == 1:
        return found
    first, slopes = found.by_seed[0], found.slopes()
    scenarios, rate = replicates(first.search.scenario, seeds), first.rate_per_s or found.rough.lowest_per_s

    def later_edge(number: int) -> tuple[Edge, float]:
        forecast = Forecast(rate, _LONG_ERROR, slopes, trusts_slopes=True)
        earlier = precedent.by_seed if precedent else []
        if precedent and number < len(earlier) and (its_first := earlier[0].rate_per_s):
            ratio = _nearest_within(found.rough.ratio_to(precedent.rough), rate / its_first, first.tolerance)
            start = (earlier[number].rate_per_s or its_first) * _unless_negligible(ratio, first.tolerance)
            forecast = forecast._replace(rate_per_s=start, earlier=earlier[number])
        return _long_edge(runner, scenarios[number], goals, found.rough, forecast)

    later = runner.side_by_side(later_edge, range(1, seeds))
    return found._replace(
        by_seed=[first, *(edge for edge, _ in later)],
        sustainable_per_s=[found.sustainable_per_s[0], *(sustained for _, sustained in later)],
    )


def without_links(scenario: Scenario) -> dict[str, Any]:
    """The scenario as a table, without the keys that describe its network or cut its links."""
    links = {"topology", "collectives", "origins", "description", "validation", "stragglers"}
    design = scenario.model_dump(exclude={"name": True, "provenance": True, "hardware": links})
    stragglers = [each for each in scenario.hardware.stragglers if each.kind != "link-cut"]
    return design | {"chips": scenario.hardware.chips, "stragglers": stragglers}


def _first_edge(runner: Runner, rough: RoughCapacity, goals: Sequence[Goal], precedent: Edges | None) -> Edges:
    rate, long = rough.rate_per_s or rough.lowest_per_s, None
    if precedent and rough.rate_per_s and (earlier := precedent.by_seed[0]).rate_per_s:
        start = earlier.rate_per_s * _unless_negligible(rough.ratio_to(precedent.rough), earlier.tolerance)
        forecast = Forecast(start, _SHORT_ERROR, precedent.slopes())
        if _needs_the_same_workload(rough, precedent.rough):
            long = rough.scenario.model_copy(update={"workload": earlier.search.scenario.workload})
            is_alike = without_links(rough.scenario) == without_links(precedent.rough.scenario)
            forecast = forecast._replace(error=_LONG_ERROR, trusts_slopes=is_alike, earlier=earlier)
    else:
        forecast = Forecast(rate, _SHORT_ERROR, rough.edge.slopes())
    long = long or _lengthened(rough, forecast.rate_per_s / rough.sustainable_per_s)
    edge, sustained = _long_edge(runner, long, goals, rough, forecast)
    return Edges(rough, [edge], [sustained], forecast.slopes if forecast.trusts_slopes else {})


def _long_edge(
    runner: Runner, long: Scenario, goals: Sequence[Goal], rough: RoughCapacity, forecast: Forecast
) -> tuple[Edge, float]:
    """Returns the edge of one replicate, and its sustained rate."""
    sustained, is_measured = rough.sustainable_per_s, False

    def clamp(rate: float) -> float:
        nonlocal sustained, is_measured
        if rate > _NEAR_SATURATION * sustained and not is_measured:
            runner.expected_runs += 1
            sustained, is_measured = _served_under_overload(RateSearch(runner, long, goals), sustained), True
        return max(min(rate, MOST_LOAD * sustained), rough.lowest_per_s)

    return RateSearch(runner, long, goals).edge(forecast, _TOLERANCE, clamp), rounded(sustained)


def _needs_the_same_workload(one: RoughCapacity, other: RoughCapacity) -> bool:
    """Whether two designs are so alike in rate, load and lifetimes that one long workload suits both."""
    ratio = one.ratio_to(other)
    return (
        (one.scenario.workload, one.scenario.faults) == (other.scenario.workload, other.scenario.faults)
        and _is_near(ratio, _ALIKE)
        and _is_near(ratio * other.sustainable_per_s / one.sustainable_per_s, _ROUGH_NOISE)
        and math.isclose(_lifetime_s(one.run), _lifetime_s(other.run), rel_tol=_ALIKE)
    )


def _is_near(ratio: float, distance: float) -> bool:
    return abs(math.log(ratio)) <= distance


def _unless_negligible(ratio: float, tolerance: float) -> float:
    """A ratio within the tolerance becomes 1. Designs that hardly differ then run at the very same rates."""
    return 1.0 if _is_near(ratio, tolerance) else ratio


def _nearest_within(wanted: float, measured: float, distance: float) -> float:
    return min(max(wanted, measured * math.exp(-distance)), measured * math.exp(distance))


def _lifetime_s(run: RunRecord) -> float:
    return (run.session_ms.mean or run.e2e_ms.mean or 0) / 1e3


def _shortened(scenario: Scenario, requests: int = _SHORT_REQUESTS) -> Scenario:
    is_long_trace = scenario.workload.kind == "trace" and own_requests(scenario) > max(requests, 2 * _SHORT_REQUESTS)
    if is_long_trace:
        return load_scenario(
            scenario, {"workload.requests": max(requests, 2 * _SHORT_REQUESTS), "workload.repeats": None}
        )
    return with_requests(scenario, requests)


def _has_unforeseen_hits(run: RunRecord) -> bool:
    """Whether the run has prefix-cache hits from sessions or from a trace.

    The sustained rate is measured on single requests, so it lacks those hits.
    """
    return bool(run.memory.prefix_hit_rate) and bool(run.sessions or run.scenario.workload.kind == "trace")


def _lengthened(rough: RoughCapacity, load: float) -> Scenario:
    """Returns the scenario with enough requests for a P99, and for the queue to settle.

    The ramp-up at the start is then a small part of the run, and a warm-up leaves it out of the statistics.
    """
    scenario, rate_per_s, lifetime_s = rough.scenario, rough.rate_per_s or rough.lowest_per_s, _lifetime_s(rough.run)
    own, (fewest, most) = own_requests(scenario), _USUAL_REQUESTS
    requests = max(
        own,
        min(max(10 * own, fewest), most),
        min(_SETTLING_REQUESTS / (1 - min(load, MOST_LOAD)) ** 2, _MOST_FOR_SETTLING),
        min(_LIFETIMES * lifetime_s * rate_per_s, MOST_REQUESTS),
    )
    long = with_requests(scenario, own if requests == own else math.ceil(requests / 100) * 100)
    if scenario.faults or scenario.workload.warmup_s or scenario.workload.warmup_steps:
        return long  # a warm-up of ours could hide a fault, or replace the user's own
    return load_scenario(long, {"workload.warmup_s": float(f"{min(lifetime_s, requests / rate_per_s / 8):.2g}")})


def _served_under_overload(search: RateSearch, guess_per_s: float) -> float:
    """Measures the sustained rate on the long workload itself, with its cache hits and its faults."""
    rate_per_s = rounded(1.25 * guess_per_s)
    while not (overload := search.run(rate_per_s).overload) and rate_per_s < _MOST_CACHE_GAIN * guess_per_s:
        rate_per_s = rounded(1.5 * rate_per_s)
    return (overload and overload.served_per_s) or rate_per_s


def _met_by_all(runner: Runner, searches: list[RateSearch], rate: float, lowest: float) -> float | None:
    """Lowers the rate until all replicates meet the targets. Returns None if one misses them even at `lowest`.

    A percentile does not rise smoothly with the rate, so a replicate may miss a little below its own edge.
    """
    step = 1.01
    while not all(runner.side_by_side(methodcaller("meets", rate), searches)):
        if rate <= lowest:
            return None
        rate, step = rounded(max(rate / step, lowest)), step**2
    return rate
