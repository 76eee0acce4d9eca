"""Runs designs at their own capacities, for the studies that take `--at-capacity`.

Each replicate runs at its own edge, the highest rate at which it meets the targets. So the capacity has a confidence
interval, like any other metric.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from v7xsim.errors import DoesNotFitError, InputError
from v7xsim.experiments.best_split import SplitChoice, choose_split, usual_runs_to_choose
from v7xsim.experiments.capacity import (
    OTHER_RUNS,
    RUNS_FOR_A_SEED,
    Edges,
    find_edges,
    read_targets,
    rough_capacity,
    with_more_seeds,
)
from v7xsim.experiments.metrics import CAPACITY, P99
from v7xsim.experiments.runner import Outcome, Runner, RunOutcome
from v7xsim.experiments.steady import in_steady_state
from v7xsim.experiments.variants import Variant
from v7xsim.metrics.goals import Goal
from v7xsim.metrics.record import RunRecord


class NoCapacityError(DoesNotFitError):
    """The design can run, but it meets the targets at no rate."""


class DesignRuns(NamedTuple):
    """The runs of one design. At capacity, they are in steady state and have a `capacity_per_s`."""

    scenario: Variant  # with its best split, if that was asked for
    outcomes: list[RunOutcome]  # one for each replicate
    edges: Edges | None = None  # if the design has a capacity
    split_choice: SplitChoice | None = None


def targets_for(at_capacity: bool, slo: str | Iterable[str]) -> list[Goal] | None:
    """The targets of a study at capacity, or None for a study at the workload's own rate."""
    texts = [slo] if isinstance(slo, str) else list(slo)
    if at_capacity and not texts:
        raise InputError('--at-capacity needs the targets to meet, such as --slo "ttft_ms.p99<1000".')
    if texts and not at_capacity:
        raise InputError("--slo gives the targets of --at-capacity. Add that option, or use search.")
    return read_targets(texts) if at_capacity else None


def capacity_metrics(goals: Sequence[Goal]) -> list[str]:
    """What a study at capacity reports unless it is asked for other metrics."""
    costs = ("cost.usd_per_million_tokens", "cost.joules_per_million_tokens")
    return list(dict.fromkeys([CAPACITY, *costs, *(goal.metric for goal in goals), P99]))


def run_at_capacity(
    runner: Runner, designs: Sequence[Variant], goals: Sequence[Goal], seeds: int, best_split: bool = False
) -> list[DesignRuns]:
    """The first design that has a capacity runs alone, and is the precedent for the others."""
    runner.expected_runs += len(designs) * (OTHER_RUNS + RUNS_FOR_A_SEED * seeds)
    for place, design in enumerate(designs) if best_split else ():
        runner.expected_runs += usual_runs_to_choose(design, designs[0] if place else None)
    found: list[DesignRuns] = []
    while len(found) < len(designs) and not (found and found[-1].edges):
        found.append(at_capacity(runner, designs[len(found)], goals, seeds, best_split=best_split))
    return found + runner.side_by_side(
        lambda design: at_capacity(runner, design, goals, seeds, found[-1], best_split), designs[len(found) :]
    )


def at_capacity(
    runner: Runner,
    design: Variant,
    goals: Sequence[Goal],
    seeds: int,
    precedent: DesignRuns | None = None,
    best_split: bool = False,
) -> DesignRuns:
    """Runs each replicate of one design at its edge. A design that has no capacity gets outcomes that say why."""
    earlier, earlier_choice = (precedent.edges, precedent.split_choice) if precedent else (None, None)
    try:
        if isinstance(design, InputError):
            raise design
        if choice := choose_split(runner, design, goals, earlier_choice) if best_split else None:
            edges = with_more_seeds(runner, choice.winner, goals, seeds, earlier)
        else:
            rough = rough_capacity(runner, design, goals, earlier.rough if earlier else None)
            edges = find_edges(runner, rough, goals, seeds, earlier)
        return DesignRuns(edges.rough.scenario, [Outcome(run) for run in runs_at_edges(edges)], edges, choice)
    except InputError as error:
        return DesignRuns(design, [Outcome(error=error)] * seeds)


def runs_at_edges(edges: Edges) -> list[RunRecord]:
    """Each replicate's run at its edge, in steady state. It raises `NoCapacityError` if one has no edge."""
    runs = []
    for edge in edges.by_seed:
        if edge.rate_per_s is None:
            lowest = edge.search.attempt(edges.rough.lowest_per_s)
            raise NoCapacityError(f"No rate meets the targets: even at {lowest.value:g} requests/s, {lowest.reason}.")
        run = in_steady_state(edge.search.run(edge.rate_per_s))
        runs.append(run.model_copy(update={"capacity_per_s": edge.rate_per_s}))
    return runs
