"""Runs a design with links cut, and finds its worst case and how often it stops."""

from collections.abc import Sequence
from typing import NamedTuple

from v7xsim.config.scenario import Scenario
from v7xsim.errors import DoesNotFitError, InputError
from v7xsim.experiments.at_capacity import runs_at_edges
from v7xsim.experiments.capacity import ROUGH_RUNS, RUNS_FOR_A_SEED, Edges, RoughCapacity, find_edges, rough_capacity
from v7xsim.experiments.estimates import Estimate, estimates
from v7xsim.experiments.metrics import CAPACITY, direction, figure
from v7xsim.experiments.rate_search import RateSearch
from v7xsim.experiments.runner import Runner
from v7xsim.experiments.validity import allowed_for, lost_requests, why_invalid
from v7xsim.experiments.variants import Variant, variant
from v7xsim.metrics.goals import Goal
from v7xsim.metrics.record import RunRecord
from v7xsim.studies.compare.cuts import Cut, cut_cases
from v7xsim.studies.compare.record import Failures, LinkDamage, LinkEnds, WorstFailure

MOST_LINKS_CUT = 16
_SAME_LATENCY = 0.015  # the share by which a harmless cut may move a latency, by chance
_MOST_REQUESTS_FOR_ALL_SEEDS = 10_000  # longer runs cost more, and their percentiles need fewer seeds
_USUAL_CASES = 2  # of one design, for the progress bar until they are counted


class HealthyDesign(NamedTuple):
    """A design with all its links up."""

    scenario: Scenario
    runs: Sequence[RunRecord]  # one for each replicate
    goals: Sequence[Goal] = ()  # if it ran at capacity
    edges: Edges | None = None  # likewise


class _Trial(NamedTuple):
    """One case in which the design still serves."""

    harm: float  # the share by which the capacity gets worse, or at a fixed rate the first metric
    runs: Sequence[RunRecord] = ()  # on the first seeds. At capacity, only the worst case gets long runs
    rough: RoughCapacity | None = None  # until then. A harmless cut needs no long run
    is_invalid: bool = False  # its run does not count

    @property
    def severity(self) -> tuple[bool, bool, float]:
        return self.is_invalid, bool(self.rough), self.harm


def usual_runs_with_cuts(is_at_capacity: bool, cases: int = _USUAL_CASES) -> int:
    """The runs that a caller of `try_failures` adds to `Runner.expected_runs` beforehand."""
    return cases + RUNS_FOR_A_SEED if is_at_capacity else cases


def try_failures(runner: Runner, healthy: HealthyDesign, count: int, metrics: list[str]) -> Failures:
    """Runs each case on the first seed. At capacity, short runs find the worst case, and long ones measure it."""
    ways, cases, is_sample = cut_cases(healthy.scenario, count)
    is_at_capacity = bool(healthy.edges)
    runner.expected_runs += usual_runs_with_cuts(is_at_capacity, len(cases)) - usual_runs_with_cuts(is_at_capacity)
    damaged = [_with_cut(healthy.scenario, case[0]) for case in cases]
    trials = runner.side_by_side(lambda scenario: _try_case(runner, healthy, scenario, metrics[0]), damaged)
    harms = [max(trial.harm, 0.0) if trial else None for trial in trials]
    serving = [(place, trial) for place, trial in enumerate(trials) if trial]
    worst = None
    runner.expected_runs -= RUNS_FOR_A_SEED if is_at_capacity else 0  # `_on_long_runs` counts those that it needs
    for place, trial in sorted(serving, key=lambda each: each[1].severity, reverse=True):
        measured = _on_long_runs(runner, healthy, trial.rough) if trial.rough else trial
        if measured:
            worst = _worst_failure(healthy, cases[place][0], measured, metrics)
            harms = _rescaled(harms, place, measured.harm) if is_at_capacity else harms
            break
        harms[place] = None
    stopping = [case for case, harm in zip(cases, harms, strict=True) if harm is None]
    return Failures(
        ways=ways,
        cases=len(cases),
        is_sample=is_sample,
        stopped=len(stopping),
        stopped_share=sum(map(len, stopping)) / max(sum(map(len, cases)), 1),
        worst=worst,
        links=_damage_by_link(cases, harms),
    )


def _with_cut(scenario: Scenario, cut: Cut) -> Variant:
    stragglers = [each.model_dump(mode="json", exclude_none=True) for each in scenario.hardware.stragglers]
    stragglers += [{"kind": "link-cut", "link": list(link)} for link in cut]
    return variant(scenario, {"hardware.stragglers": stragglers})


def _try_case(runner: Runner, healthy: HealthyDesign, damaged: Variant, metric: str) -> _Trial | None:
    """Returns None if the design cannot serve."""
    if healthy.edges:
        try:
            if isinstance(damaged, InputError):
                raise damaged
            if _is_harmless(runner, healthy.edges.rough, damaged, healthy.goals):
                return _Trial(0.0, healthy.runs)
            runner.expected_runs += ROUGH_RUNS
            rough = rough_capacity(runner, damaged, healthy.goals, healthy.edges.rough)
        except DoesNotFitError:
            return None
        return _Trial(1 - rough.ratio_to(healthy.edges.rough), rough=rough) if rough.rate_per_s else None
    (outcome,) = runner.run([damaged])
    run = outcome.required() if outcome.is_bad_input else outcome.result
    if not run or lost_requests(run):
        return None
    old, new = figure(healthy.runs[0], metric), figure(run, metric)
    harm = -(direction(metric) or -1) * (new / old - 1) if old and new is not None else 0.0
    return _Trial(harm, [run], is_invalid=bool(why_invalid([run], allowed_for([metric]))))


def _is_harmless(runner: Runner, healthy: RoughCapacity, damaged: Scenario, goals: Sequence[Goal]) -> bool:
    """Whether a short run at the healthy design's rough capacity has the same latencies with the cut.

    Queueing magnifies any loss of speed at that rate.
    """
    short, rate_per_s = healthy.edge.search, healthy.rate_per_s or healthy.lowest_per_s
    search = RateSearch(runner, damaged.model_copy(update={"workload": short.scenario.workload}), goals)
    return not search.attempt(rate_per_s).obstacle and search.agrees_with(short, rate_per_s, _SAME_LATENCY)


def _on_long_runs(runner: Runner, healthy: HealthyDesign, rough: RoughCapacity) -> _Trial | None:
    """Measures a case's capacity. A loss that is within the tolerance of the searches is no harm, and nor is a gain."""
    assert healthy.edges
    seeds = len(healthy.runs) if healthy.runs[0].requests.total <= _MOST_REQUESTS_FOR_ALL_SEEDS else 1
    runner.expected_runs += seeds * RUNS_FOR_A_SEED
    try:
        edges = find_edges(runner, rough, healthy.goals, seeds, healthy.edges)
        runs = runs_at_edges(edges)
    except DoesNotFitError:
        return None
    harm = 1 - (_mean(runs, CAPACITY) or 0) / (_mean(healthy.runs[:seeds], CAPACITY) or 1)
    tolerance = max(edges.by_seed[0].tolerance, healthy.edges.by_seed[0].tolerance)
    return None if any(map(lost_requests, runs)) else _Trial(harm if harm > tolerance else 0.0, runs)


def _mean(runs: Sequence[RunRecord], metric: str) -> float | None:
    return estimates(runs, [metric])[metric].mean


def _worst_failure(healthy: HealthyDesign, links: Cut, trial: _Trial, metrics: list[str]) -> WorstFailure:
    """Each figure is the healthy design's mean, times the ratio on the seeds that ran. So it fits the table."""
    unharmed = [] if trial.harm > 0 else metrics if healthy.edges else metrics[:1]
    figures, changes = {}, {}
    for metric, healthy_figure in estimates(healthy.runs, metrics).items():
        before, after = _mean(healthy.runs[: len(trial.runs)], metric), _mean(trial.runs, metric)
        if before and after is not None and healthy_figure.mean is not None:
            ratio = 1.0 if metric in unharmed else after / before
            after, changes[metric] = healthy_figure.mean * ratio, ratio - 1
        figures[metric] = Estimate(mean=after, samples=[after])
    flaw = why_invalid(trial.runs, allowed_for(metrics[:1]))
    return WorstFailure(links=list(links), metrics=figures, change=changes.get(metrics[0]), flaw=flaw)


def _rescaled(harms: list[float | None], worst: int, measured: float) -> list[float | None]:
    """Scales the harms from short runs, so that the worst case has the harm that long runs measured."""
    factor = measured / rough if (rough := harms[worst]) else 0.0
    return [measured if at == worst else harm and harm * factor for at, harm in enumerate(harms)]


def _damage_by_link(cases: list[list[Cut]], harms: list[float | None]) -> list[LinkDamage]:
    seen: dict[LinkEnds, list[float | None]] = {}
    for case, harm in zip(cases, harms, strict=True):
        for link in (link for cut in case for link in cut):
            seen.setdefault(link, []).append(harm)
    return [
        LinkDamage(link=link, stops=None in found, harm=max(harm or 0.0 for harm in found))
        for link, found in seen.items()
    ]
