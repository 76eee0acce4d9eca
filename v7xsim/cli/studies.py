"""The commands `compare`, `sweep`, `capacity`, `solve` and `sensitivity`."""

from typing import Annotated

import typer

from v7xsim.cli import options
from v7xsim.cli.study_options import AtCapacity, Metrics, Seeds, StudyOptions, Targets, study_command

commands = typer.Typer()


@study_command(commands, "v7xsim compare ring-tree torus switch --model llama3-8b")
def compare(
    shared: StudyOptions,
    designs: Annotated[
        list[str],
        typer.Argument(metavar="A B...", help="The designs: scenarios, hardware, topologies, or KEY=VALUE changes."),
    ],
    scenario: Annotated[
        str | None,
        typer.Option(
            "--scenario", metavar="SCENARIO", help="The scenario to which the hardware, topologies and changes apply."
        ),
    ] = None,
    metrics: Metrics = None,
    seeds: Annotated[
        int | None, typer.Option(metavar="N", help="The number of seeds; by default 5, or 3 with --at-capacity.")
    ] = None,
    best_split: Annotated[
        bool, typer.Option("--best-split", help="Gives each design its best parallel split.")
    ] = False,
    split_by: Annotated[
        str | None,
        typer.Option(metavar="METRIC", help="Like --best-split, but this metric decides which split is best."),
    ] = None,
    equal_links: Annotated[
        bool, typer.Option("--equal-links", help="Gives each design the first one's link bandwidth per chip.")
    ] = False,
    at_capacity: AtCapacity = False,
    slo: Targets = None,
    failures: Annotated[
        int, typer.Option(metavar="N", help="Also runs each design with N links cut, in each different way.")
    ] = 0,
    names: Annotated[
        list[str] | None, typer.Option("--name", metavar="NAME", help="A design's name. Give one for each, in order.")
    ] = None,
) -> None:
    """Rank designs on the same requests, with intervals."""
    from v7xsim.api import studies
    from v7xsim.studies.compare.page import comparison_document

    with shared.running() as running:
        found = studies.compare(
            designs,
            scenario=scenario,
            overrides=shared.overrides(),
            seeds=seeds,
            metrics=metrics,
            best_split=split_by or best_split,
            equal_links=equal_links,
            at_capacity=at_capacity,
            slo=slo or (),
            failures=failures,
            names=names or (),
            **running,
        )
    shared.answer(found, lambda: comparison_document(found))
    if not any(design.result for design in found.designs):
        raise typer.Exit(1)


@study_command(commands, "v7xsim sweep --model llama3-8b --vary workload.rate_per_s=0.5,1,2")
def sweep(
    shared: StudyOptions,
    vary: Annotated[
        list[str],
        typer.Option(
            metavar="KEY=V1,V2",
            help='A key and its values. KEY=LOW..HIGH:COUNT gives a range, and "A=1,2;B=8,4" changes keys together.',
        ),
    ],
    scenario: options.ScenarioArgument = None,
    metrics: Metrics = None,
    seeds: Seeds = 1,
    at_capacity: AtCapacity = False,
    slo: Targets = None,
) -> None:
    """Run a grid of values, and find the best trade-offs.

    The best trade-offs are the Pareto front: the points that no other beats in both latency and throughput.
    """
    from v7xsim.api import studies
    from v7xsim.studies.sweep.page import sweep_document

    with shared.running() as running:
        found = studies.sweep(
            shared.scenario(scenario),
            vary,
            seeds=seeds,
            metrics=metrics,
            at_capacity=at_capacity,
            slo=slo or (),
            **running,
        )
    shared.answer(found, lambda: sweep_document(found))
    if at_capacity and not any(point.result for point in found.points):
        raise typer.Exit(1)


@study_command(commands, 'v7xsim capacity --model llama3-8b --slo "ttft_ms.p99<1000"')
def capacity(
    shared: StudyOptions,
    slo: Annotated[
        list[str], typer.Option(metavar="GOAL", help='A service-level objective (a target), such as "itl_ms.p99<50".')
    ],
    scenario: options.ScenarioArgument = None,
    seeds: Seeds = 3,
) -> None:
    """Find the highest request rate that meets latency targets.

    In a target, ttft_ms is the time to first token, itl_ms is the inter-token latency, and p99 is the 99th percentile.
    """
    from v7xsim.api import studies
    from v7xsim.studies.capacity.page import capacity_document

    with shared.running() as running:
        found = studies.capacity(shared.scenario(scenario), slo, seeds=seeds, **running)
    shared.answer(found, lambda: capacity_document(found))
    if found.rate_per_s is None:
        raise typer.Exit(1)


@study_command(commands, 'v7xsim solve --vary hardware.hbm.bank_bandwidth_gb_s=128..4096 --goal "itl_ms.p99<25"')
def solve(
    shared: StudyOptions,
    vary: Annotated[
        str, typer.Option(metavar="KEY[=LOW..HIGH]", help="The parameter, and optionally the range to search.")
    ],
    goal: Annotated[list[str], typer.Option("--goal", metavar="GOAL", help='The goal, such as "itl_ms.p99<25".')],
    scenario: options.ScenarioArgument = None,
    seeds: Seeds = 3,
) -> None:
    """Find the parameter value at which a goal is just met."""
    from v7xsim.api import studies
    from v7xsim.studies.solve.page import solution_document

    with shared.running() as running:
        found = studies.solve(shared.scenario(scenario), vary, goal, seeds=seeds, **running)
    shared.answer(found, lambda: solution_document(found))
    if found.value is None:
        raise typer.Exit(1)


@study_command(commands, "v7xsim sensitivity --model llama3-8b --metric ttft_ms.p99")
def sensitivity(
    shared: StudyOptions,
    scenario: options.ScenarioArgument = None,
    metric: Annotated[
        str, typer.Option(metavar="NAME", help="The metric by which the parameters are ranked.")
    ] = "itl_ms.p99",
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY[=LOW..HIGH]", help="Varies these parameters instead of all the assumed ones."),
    ] = None,
    samples: Annotated[
        int, typer.Option(metavar="N", help="The number of settings in which all parameters are random at once.")
    ] = 40,
    seeds: Seeds = 3,
) -> None:
    """Rank the assumed parameters by their effect on a result.

    It also shows how far they can move the 99th percentile (P99) of latency and the model FLOPs utilisation (MFU).
    """
    from v7xsim.api import studies
    from v7xsim.studies.sensitivity.page import sensitivity_document

    with shared.running() as running:
        found = studies.sensitivity(
            shared.scenario(scenario), metric, vary=vary, samples=samples, seeds=seeds, **running
        )
    shared.answer(found, lambda: sensitivity_document(found))
