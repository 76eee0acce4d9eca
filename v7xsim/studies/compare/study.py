"""Gives every design the same requests, at one rate or each at its own capacity, and ranks the designs."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, cast

from v7xsim.config.loading import load_scenario
from v7xsim.config.scenario import Scenario
from v7xsim.counts import check_count, listed
from v7xsim.errors import DoesNotFitError, InputError
from v7xsim.experiments.at_capacity import DesignRuns, NoCapacityError, capacity_metrics, run_at_capacity
from v7xsim.experiments.estimates import change_between, estimates
from v7xsim.experiments.metrics import CAPACITY, MFU, P99, PER_CHIP, checked_metrics, direction, figure
from v7xsim.experiments.runner import Runner, warnings_of
from v7xsim.experiments.splits import filling_splits
from v7xsim.experiments.validity import allowed_for, lost_requests, why_invalid
from v7xsim.experiments.variants import at_a_fixed_rate, check_seeds, replicate, replicates, variant
from v7xsim.metrics.goals import Goal
from v7xsim.metrics.record import RunRecord
from v7xsim.studies.compare.designs import NamedScenario, differences
from v7xsim.studies.compare.failures import MOST_LINKS_CUT, HealthyDesign, try_failures, usual_runs_with_cuts
from v7xsim.studies.compare.fairness import unfair_links, with_equal_links
from v7xsim.studies.compare.load_curves import CURVE_LOADS, load_curves
from v7xsim.studies.compare.names import design_names
from v7xsim.studies.compare.ranking import ranked
from v7xsim.studies.compare.record import ComparedDesign, ComparisonRecord

DEFAULT_METRICS = (P99, "itl_ms.p50", "ttft_ms.p99", "e2e_ms.mean", PER_CHIP, MFU, "hbm_utilization")
DEFAULT_SPLIT_METRIC = "e2e_ms.mean"  # both slow steps and a queue make it worse


class CompareOptions(NamedTuple):
    """What `v7xsim.compare` takes beside its designs."""

    seeds: int
    metrics: Iterable[str] | None = None
    best_split: bool | str = False  # or the metric to choose it by
    equal_links: bool = False
    goals: Sequence[Goal] | None = None  # if each design is to run at its capacity
    failures: int = 0


def run_comparison(runner: Runner, designs: Sequence[NamedScenario], options: CompareOptions) -> ComparisonRecord:
    check_seeds(options.seeds)
    check_count("failures", options.failures, 0, MOST_LINKS_CUT)
    goals, split_metric = options.goals, _split_metric(options)
    metrics = checked_metrics(options.metrics or (capacity_metrics(goals) if goals else DEFAULT_METRICS), bool(goals))
    names = design_names(designs)
    scenarios = _on_equal_terms([design.scenario for design in designs], options)
    runner.expected_runs = len(designs) * usual_runs_with_cuts(bool(goals)) if options.failures else 0
    if goals:
        runner.expected_runs += len(designs) * len(CURVE_LOADS)
        tried = run_at_capacity(runner, scenarios, goals, options.seeds, best_split=bool(split_metric))
    else:
        tried = _run_at_own_rate(runner, scenarios, options.seeds, split_metric)
    scenarios = [cast(Scenario, each.scenario) for each in tried]
    runs = _runs_of_each(tried)
    curves = load_curves(runner, [each.edges for each in tried]) if goals else [[] for _ in tried]
    if not options.metrics and any(run.sessions for each in runs for run in each):
        metrics = list(dict.fromkeys([*metrics, "session_wait_ms.mean"]))

    def describe(place: int) -> ComparedDesign:
        if not runs[place]:
            error = next(outcome.error for outcome in tried[place].outcomes if outcome.error)
            return ComparedDesign(name=names[place], error=str(error))
        design = _judged(names[place], runs[place], runs[0] if place else [], metrics)
        healthy = HealthyDesign(scenarios[place], runs[place], goals or (), tried[place].edges)
        failures = try_failures(runner, healthy, options.failures, metrics) if options.failures else None
        return design.model_copy(update={"load_curve": curves[place], "failures": failures})

    ranking = ranked(runner.side_by_side(describe, range(len(designs))), metrics[0])
    unequal_links = unfair_links(names, scenarios)
    return ComparisonRecord(
        seeds=options.seeds,
        metrics=metrics,
        goals=list(map(str, goals or ())),
        links_cut=options.failures,
        best_split=split_metric,
        differences=differences(scenarios),
        designs=sorted(ranking, key=lambda design: names.index(design.name)),
        ranking=[design.name for design in ranking],
        unequal_links=unequal_links,
        warnings=[
            *_cautions(names, designs, split_metric),
            *filter(None, [unequal_links]),
            *warnings_of(each[0] for each in runs if each),
        ],
    )


def _split_metric(options: CompareOptions) -> str | None:
    if not options.best_split:
        return None
    if options.goals and options.best_split not in (True, CAPACITY):
        raise InputError("With --at-capacity, each design gets the split with the highest capacity. Use --best-split.")
    return CAPACITY if options.goals else DEFAULT_SPLIT_METRIC if options.best_split is True else options.best_split


def _on_equal_terms(scenarios: list[Scenario], options: CompareOptions) -> list[Scenario]:
    """Every design gets the first one's requests and seed, and its link budget if that was asked for."""
    for scenario in scenarios:
        if isinstance(error := variant(scenario, {}), InputError):
            raise error
    first = scenarios[0]
    scenarios = [each.model_copy(update={"workload": first.workload, "seed": first.seed}) for each in scenarios]
    for scenario in scenarios if first.workload.load and not options.goals else ():
        with suppress(DoesNotFitError):  # the first design that can run says what rate a load means
            workload = at_a_fixed_rate(scenario).workload
            scenarios = [each.model_copy(update={"workload": workload}) for each in scenarios]
            break
    return with_equal_links(scenarios) if options.equal_links else scenarios


def _run_at_own_rate(
    runner: Runner, scenarios: list[Scenario], seeds: int, split_metric: str | None
) -> list[DesignRuns]:
    runner.expected_runs += len(scenarios) * seeds
    if split_metric:
        scenarios = _best_splits(runner, scenarios, split_metric, seeds)
    return runner.side_by_side(lambda each: DesignRuns(each, runner.run(replicates(each, seeds))), scenarios)


def _runs_of_each(tried: list[DesignRuns]) -> list[list[RunRecord]]:
    """No runs for a design that does not fit. Bad input is raised, and so is the first error if no design fits."""
    errors = [next((outcome.error for outcome in each.outcomes if outcome.error), None) for each in tried]
    for error in errors:
        if error and not isinstance(error, DoesNotFitError):
            raise error
    if errors[0] and all(error and not isinstance(error, NoCapacityError) for error in errors):
        raise errors[0]
    return [[] if error else [it.required() for it in each.outcomes] for each, error in zip(tried, errors, strict=True)]


def _judged(name: str, runs: list[RunRecord], first_runs: list[RunRecord], metrics: list[str]) -> ComparedDesign:
    own, first = estimates(runs, metrics), estimates(first_runs, metrics)
    changes = {
        metric: change_between(
            first[metric], own[metric], metric, is_valid=not why_invalid(first_runs + runs, allowed_for([metric]))
        )
        for metric in metrics
        if first_runs
    }
    counts_for = [metric for metric in metrics if not why_invalid(runs, allowed_for([metric]))]
    return ComparedDesign(
        name=name, result=runs[0], flaw=why_invalid(runs), counts_for=counts_for, metrics=own, changes=changes
    )


def _best_splits(runner: Runner, scenarios: list[Scenario], metric: str, seeds: int) -> list[Scenario]:
    """Splits are tried on a seed that the comparison does not use, so that a split's luck is not taken for merit."""
    checked_metrics(metric)
    if not direction(metric):
        raise InputError(f"A split cannot be chosen by {metric}: name a latency, a throughput or mfu.")

    def merit(run: RunRecord, value: float) -> tuple[int, bool, float]:
        is_valid = not why_invalid([run], allowed_for([metric]) | {"loss"})
        return -sum(lost_requests(run).values()), is_valid, direction(metric) * value

    def with_best_split(scenario: Scenario) -> Scenario:
        if scenario.scheduler.policy == "disaggregated":
            return scenario
        splits, spare = filling_splits(scenario, scenario.hardware.chips), replicate(scenario, seeds)
        runner.expected_runs += len(splits)
        outcomes = runner.run([variant(spare, split.overrides()) for split in splits])
        merits = {
            split: merit(run, value)
            for split, outcome in zip(splits, outcomes, strict=True)
            if (run := outcome.result) and (value := figure(run, metric)) is not None
        }
        return load_scenario(scenario, max(merits, key=merits.__getitem__).overrides()) if merits else scenario

    return runner.side_by_side(with_best_split, scenarios)


def _cautions(names: list[str], designs: Sequence[NamedScenario], best_split: str | None) -> Iterator[str]:
    first = designs[0].scenario
    for name, (_, scenario, dropped_keys, _) in zip(names, designs, strict=True):
        if dropped_keys:
            yield (
                f"{name} replaces all the hardware of {names[0]}, and so loses its {listed(dropped_keys, most=3)}. "
                f"To keep them, move {names[0]} to --scenario, and put {first.hardware.preset} in its place."
            )
        if (scenario.workload, scenario.seed) != (first.workload, first.seed):
            yield f"{name} has a workload or a seed of its own. It was given those of {names[0]} instead."
        if best_split and scenario.scheduler.policy == "disaggregated":
            yield f"{name} is disaggregated, and keeps its own split."
