"""Runs a design with links cut, and finds its worst case and how often it stops."""

from collections.abc import Sequence
from typing import NamedTuple

from v7xsim.config.scenario import Scenario
from v7xsim.errors import DoesNotFitError, InputError
from v7xsim.experiments.at_capacity import runs_at_edges
from v7xsim.experiments.capacity import ROUGH_RUNS, RUNS_FOR_A_SEED, Edges, RoughCapacity, find_edges, rough_capacity
from v7xsim.experiments.estimates import Estimate, estimates
from v7xsim.experiments.metrics import direction, figure
from v7xsim.experiments.runner import Runner
from v7xsim.experiments.validity import allowed_for, lost_requests, why_invalid
from v7xsim.experiments.variants import Variant, variant
from v7xsim.metrics.goals import Goal
from v7xsim.metrics.record import RunRecord
from v7xsim.studies.compare.cuts import Cut, cut_cases
from v7xsim.studies.compare.record import Failures, LinkDamage, LinkEnds, WorstFailure

MOST_LINKS_CUT = 16
_HARMLESS_LOSS, _SAME_SPEED = 0.005, 0.02  # shares of the rough capacity, and of the latencies there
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
    run: RunRecord | None = None  # at capacity, only the worst case gets its long run
    rough: RoughCapacity | None = None  # until then. A harmless cut needs no long run
    is_invalid: bool = False  # its run does not count

    @property
    def severity(self) -> tuple[bool, bool, float]:
        return self.is_invalid, bool(self.rough), self.harm


def usual_runs_with_cuts(is_at_capacity: bool, cases: int = _USUAL_CASES) -> int:
    """The runs that a caller of `try_failures` adds to `Runner.expected_runs` beforehand."""
    return cases * ROUGH_RUNS + RUNS_FOR_A_SEED if is_at_capacity else cases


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
            rough = rough_capacity(runner, damaged, healthy.goals, healthy.edges.rough)
        except DoesNotFitError:
            runner.expected_runs -= ROUGH_RUNS - 1
            return None
        return _on_short_runs(healthy.edges.rough, rough, healthy.runs[0])
    (outcome,) = runner.run([damaged])
    run = outcome.required() if outcome.is_bad_input else outcome.result
    if not run or lost_requests(run):
        return None
    old, new = figure(healthy.runs[0], metric), figure(run, metric)
    harm = -(direction(metric) or -1) * (new / old - 1) if old and new is not None else 0.0
    return _Trial(harm, run, is_invalid=bool(why_invalid([run], allowed_for([metric]))))


def _on_short_runs(healthy: RoughCapacity, damaged: RoughCapacity, healthy_run: RunRecord) -> _Trial | None:
    """A cut is harmless if it changes neither the rough capacity nor the latencies there."""
    if not damaged.rate_per_s:
        return None
    harm, rate_per_s = 1 - damaged.ratio_to(healthy), healthy.rate_per_s
    may_be_harmless = harm < _HARMLESS_LOSS and rate_per_s in damaged.edge.tried_per_s
    if may_be_harmless and rate_per_s and damaged.edge.search.agrees_with(healthy.edge.search, rate_per_s, _SAME_SPEED):
        return _Trial(0.0, healthy_run)
    return _Trial(harm, rough=damaged)


def _on_long_runs(runner: Runner, healthy: HealthyDesign, rough: RoughCapacity) -> _Trial | None:
    """Measures a case's capacity. A loss that is within the tolerance of the searches is no harm, and nor is a gain."""
    assert healthy.edges
    try:
        edges = find_edges(runner, rough, healthy.goals, 1, healthy.edges)
        (run,) = runs_at_edges(edges)
    except DoesNotFitError:
        return None
    harm = 1 - (run.capacity_per_s or 0) / (healthy.runs[0].capacity_per_s or 1)
    tolerance = max(edges.by_seed[0].tolerance, healthy.edges.by_seed[0].tolerance)
    return None if lost_requests(run) else _Trial(harm if harm > tolerance else 0.0, run)


def _worst_failure(healthy: HealthyDesign, links: Cut, trial: _Trial, metrics: list[str]) -> WorstFailure:
    """Each figure is the healthy design's mean, times the ratio that the first seed shows. So it fits the table."""
    assert trial.run
    unharmed = [] if trial.harm > 0 else metrics if healthy.edges else metrics[:1]
    figures, changes = {}, {}
    for metric, healthy_figure in estimates(healthy.runs, metrics).items():
        before, after = figure(healthy.runs[0], metric), figure(trial.run, metric)
        if before and after is not None and healthy_figure.mean is not None:
            ratio = 1.0 if metric in unharmed else after / before
            after, changes[metric] = healthy_figure.mean * ratio, ratio - 1
        figures[metric] = Estimate(mean=after, samples=[after])
    flaw = why_invalid([trial.run], allowed_for(metrics[:1]))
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
