"""The commands `validate` and `calibrate`."""

from pathlib import Path
from typing import Annotated

import typer

from v7xsim.cli import options
from v7xsim.cli.command import command
from v7xsim.cli.options import scenario_from
from v7xsim.cli.output import emit, progress, warn
from v7xsim.errors import InputError

commands = typer.Typer()
_FILES = "a CSV file, the JSON of vllm bench serve, or the output of nccl-tests"


@command(commands, "v7xsim validate --hardware h100")
def validate(
    file: Annotated[Path | None, typer.Argument(metavar="FILE", help=f"Your own measurements: {_FILES}.")] = None,
    hardware: options.HardwareOption = None,
    model: options.ModelOption = None,
    every_point: Annotated[
        bool, typer.Option("--all", help="Lists every measurement, and not only those with the largest errors.")
    ] = False,
    out: options.OutOption = None,
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    plugins: options.PluginOption = None,
    force: options.ForceOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Show the simulator's error on measurements of real chips."""
    from v7xsim.api import validation
    from v7xsim.api.reporting import report_path
    from v7xsim.validation.page import validation_document

    if (settings or file) and not hardware:
        raise InputError(f"{file or '--set'} is about one chip. Name it with --hardware.")
    if model and not file:
        raise InputError("--model is for the rows of your own file. The bundled ones name their models.")
    scenario = scenario_from(None, hardware, model, seed, settings, plugins)
    with progress("points") as report:
        result = validation.validate(
            scenario if hardware else None, measurements=file, out=out, force=force, on_progress=report
        )
    emit(as_json, result, lambda: validation_document(result, every_point), result.warnings)
    if out:
        warn(str(report_path(out, "validation")), "Saved")


@command(commands, "v7xsim calibrate measured.csv --hardware h100 --out my-h100.toml")
def calibrate(
    file: Annotated[Path, typer.Argument(metavar="FILE", help=f"Measurements: {_FILES}.")],
    hardware: Annotated[str, typer.Option(metavar="NAME_OR_FILE", help="The chip to start from.")] = "h100",
    model: options.ModelOption = None,
    fit: Annotated[str, typer.Option(metavar="KEY,…", help="Fits only these parameters.")] = "",
    hold_back: Annotated[
        float,
        typer.Option(
            metavar="SHARE", help="The share of the rows or requests to keep out of the fit, and to check it on."
        ),
    ] = 0.25,
    out: Annotated[
        Path, typer.Option(metavar="FILE.toml|DIR", help="The hardware file to write, or a folder for it and a report.")
    ] = Path("calibrated.toml"),
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    plugins: options.PluginOption = None,
    force: options.ForceOption = False,
    as_json: options.JsonOption = False,
) -> None:
    """Fit a chip's parameters to your own measurements."""
    from v7xsim.api import validation
    from v7xsim.api.reporting import report_path
    from v7xsim.output_files.drafts import is_stream
    from v7xsim.validation.page import calibration_document

    scenario = scenario_from(None, hardware, model, seed, settings, plugins)
    is_one_file = out.suffix.lower() == ".toml" or is_stream(out)
    target, folder = (out, None) if is_one_file else (out / "calibrated.toml", out)
    keys = [key.strip() for key in fit.split(",") if key.strip()]
    with progress("trials") as report:
        result = validation.calibrate(
            file, scenario, keys=keys, hold_back=hold_back, out=target, report=folder, force=force, on_progress=report
        )
    emit(as_json, result, lambda: calibration_document(result, str(target)), result.warnings)
    warn(str(target), "Saved")
    if folder:
        warn(str(report_path(folder, "calibration")), "Saved")
