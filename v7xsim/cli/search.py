"""The command `search`."""

from typing import Annotated

import typer

from v7xsim.cli import options
from v7xsim.cli.study_options import AtCapacity, StudyOptions, study_command

commands = typer.Typer()


@study_command(commands, 'v7xsim search --model llama3-8b --minimise cost.usd_per_million_tokens --slo "itl_ms.p99<30"')
def search(
    shared: StudyOptions,
    scenario: options.ScenarioArgument = None,
    maximise: Annotated[
        str | None,
        typer.Option(
            "--maximise", "--maximize", metavar="METRIC", help="The metric to maximise, such as tokens_per_s_per_chip."
        ),
    ] = None,
    minimise: Annotated[
        str | None,
        typer.Option(
            "--minimise", "--minimize", metavar="METRIC", help="The metric to minimise, such as cost.usd_per_hour."
        ),
    ] = None,
    slo: Annotated[
        list[str] | None, typer.Option(metavar="GOAL", help='A target or a budget, such as "cost.watts<5000".')
    ] = None,
    vary: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KEY=V1,V2", help="A key and its values, as in sweep. By default the deployment is searched."
        ),
    ] = None,
    at_capacity: AtCapacity = False,
    deployment: Annotated[
        bool,
        typer.Option(
            "--deployment", help="Also searches the ways to split and schedule the model, with --vary or --ports."
        ),
    ] = False,
    ports: Annotated[
        int | None, typer.Option(metavar="N", help="Searches networks in which a chip has up to N ports.")
    ] = None,
    link_gb_s: Annotated[
        float | None,
        typer.Option(metavar="GB/S", help="The total bandwidth of a chip's ports; by default the scenario's."),
    ] = None,
    runs: Annotated[
        int | None, typer.Option(metavar="N", help="The largest number of runs; by default from 48 to 150.")
    ] = None,
    seeds: Annotated[
        int | None,
        typer.Option(metavar="N", help="The number of new seeds on which the finalists are checked; by default 3."),
    ] = None,
    samples: Annotated[
        int | None, typer.Option(metavar="N", help="The number of random settings of the assumed parameters.")
    ] = None,
) -> None:
    """Find the best design under targets and budgets."""
    from v7xsim.api import studies
    from v7xsim.studies.search.page import search_document

    with shared.running() as running:
        found = studies.search(
            shared.scenario(scenario),
            vary,
            maximise=maximise,
            minimise=minimise,
            slo=slo or (),
            at_capacity=at_capacity,
            deployment=deployment,
            ports=ports,
            link_gb_s=link_gb_s,
            runs=runs,
            seeds=seeds,
            samples=samples,
            **running,
        )
    shared.answer(found, lambda: search_document(found, shared.out))
    if found.best is None:
        raise typer.Exit(1)
