"""The command `claims`."""

from pathlib import Path
from typing import Annotated

import typer

from v7xsim.cli import options
from v7xsim.cli.command import command
from v7xsim.cli.options import overrides_from
from v7xsim.cli.output import emit, progress, warn

commands = typer.Typer()


@command(commands, "v7xsim claims car-latency --brief")
def claims(
    ids: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="ID", help="The claims to check. 'own' means those of --file, and 'suite' the micro-kernels."
        ),
    ] = None,
    scenario: Annotated[
        str | None, typer.Option("--scenario", metavar="SCENARIO", help="A scenario with your variant of the design.")
    ] = None,
    hardware: options.HardwareOption = None,
    model: options.ModelOption = None,
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    files: Annotated[
        list[Path] | None, typer.Option("--file", metavar="CLAIMS", help="A TOML file that adds or revises claims.")
    ] = None,
    working: Annotated[
        bool | None,
        typer.Option(
            "--working/--brief", help="Shows break-even values and what would meet a claim. On if you name claims."
        ),
    ] = None,
    remedy: Annotated[
        bool,
        typer.Option("--remedy", help="Finds the cheapest change to the hardware that meets all the named claims."),
    ] = False,
    require: Annotated[
        list[str] | None, typer.Option(metavar="ID,…", help="Exits with status 1 unless these claims are met.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Exits with status 1 if a result differs from this baseline.")
    ] = None,
    tolerance: Annotated[
        float | None,
        typer.Option(metavar="SHARE", help="How far a value may move from the baseline; by default 0.001, or 0.1%."),
    ] = None,
    record: Annotated[Path | None, typer.Option(metavar="FILE", help="Saves the results as a baseline.")] = None,
    junit: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Saves the results as JUnit XML, for continuous integration.")
    ] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Saves a summary as Markdown, for a pull request.")
    ] = None,
    jobs: options.JobsOption = None,
    cluster: options.ClusterOption = None,
    plugins: options.PluginOption = None,
    out: options.OutOption = None,
    force: options.ForceOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Check whether the design does what was claimed for it."""
    from v7xsim.api import claims as api
    from v7xsim.claim_checks.page import claims_document

    options.load_plugins(plugins)
    with progress("runs", forecast=False) as report:
        result = api.claims(
            ids or (),
            scenario,
            overrides=overrides_from(hardware, model, seed, settings),
            files=files or (),
            working=working,
            remedy=remedy,
            require=require or (),
            baseline=baseline,
            tolerance=tolerance,
            record=record,
            junit=junit,
            markdown=markdown,
            out=out,
            force=force,
            jobs=jobs,
            cluster=cluster,
            on_progress=report,
        )
    emit(as_json, result, lambda: claims_document(result, narrow=True), result.warnings)
    if out:
        warn(str(out / api.file_names(len(result.claims), ids or (), out)[1]), "Saved")
        if result.remedy:
            warn(str(out / api.REMEDY_FILE), "Saved")
    for path in filter(None, (record, junit, markdown)):
        warn(str(path), "Saved")
    if not result.passed:
        raise typer.Exit(1)
