"""`diagnose`, `advise` and `zoom`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from v7xsim.cli import options
from v7xsim.cli.options import overrides_from
from v7xsim.cli.output import emit, progress, warn
from v7xsim.errors import InputError

if TYPE_CHECKING:
    from v7xsim.config.scenario import Scenario
    from v7xsim.metrics.record import RunRecord

commands = typer.Typer()

SourceArgument = Annotated[
    str | None, typer.Argument(metavar="SCENARIO", help="A TOML file, a bundled name, or a run saved with --out.")
]


@commands.command()
def diagnose(
    scenario: SourceArgument = None,
    trace: options.TraceOption = None,
    hardware: options.HardwareOption = None,
    model: options.ModelOption = None,
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    plugins: options.PluginOption = None,
    out: options.OutOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Find what is wrong with a run, from its counters."""
    from v7xsim.api import explain
    from v7xsim.explain.pages.diagnosis import diagnosis_document

    source = _source(scenario, hardware, model, seed, settings, plugins, trace)
    with progress("requests") as report:
        diagnosis = explain.diagnose(source, out=out, on_progress=report)
    emit(as_json, diagnosis, lambda: diagnosis_document(diagnosis), diagnosis.warnings)
    if out:
        warn(str(explain.page_path(diagnosis, out)), "Saved")


@commands.command()
def advise(
    scenario: SourceArgument = None,
    min_gain: Annotated[float, typer.Option(metavar="FRACTION", help="What a remedy must gain.")] = 0.05,
    fleet: Annotated[
        str | None, typer.Option(metavar="HARDWARE=SHARE,…", help="Where special kernels would run.")
    ] = None,
    upkeep: Annotated[float, typer.Option(metavar="FRACTION", help="What a special kernel must gain there.")] = 0.02,
    trace: options.TraceOption = None,
    hardware: options.HardwareOption = None,
    model: options.ModelOption = None,
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    plugins: options.PluginOption = None,
    out: options.OutOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Say which operators are worth optimising, and how."""
    from v7xsim.api import explain
    from v7xsim.explain.pages.advice import advice_document

    mix = None if fleet is None else _parse_fleet(fleet)
    source = _source(scenario, hardware, model, seed, settings, plugins, trace)
    with progress("what-ifs") as report:
        advice = explain.advise(source, min_gain=min_gain, fleet=mix, upkeep=upkeep, out=out, on_progress=report)
    emit(as_json, advice, lambda: advice_document(advice), advice.warnings)
    if out:
        warn(str(explain.page_path(advice, out)), "Saved")


@commands.command()
def zoom(
    scenario: SourceArgument = None,
    step: Annotated[int | None, typer.Option(metavar="N", help="From 0. Without it, the P99 step.")] = None,
    chrome_trace: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Where its events go; zoom-trace.json unless --out is given.")
    ] = None,
    trace: options.TraceOption = None,
    hardware: options.HardwareOption = None,
    model: options.ModelOption = None,
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    plugins: options.PluginOption = None,
    out: options.OutOption = None,
    as_json: options.JsonOption = False,
) -> None:
    """Play one step of a run again at event level, and save its Chrome trace."""
    from v7xsim.api import explain
    from v7xsim.explain.pages.zoom import zoom_document

    source = _source(scenario, hardware, model, seed, settings, plugins, trace)
    if not (chrome_trace or out):
        chrome_trace = Path("zoom-trace.json")
    with progress("requests") as report:
        zoomed = explain.zoom(source, step, chrome_trace=chrome_trace, out=out, on_progress=report)
    saved = chrome_trace or Path(out or "", "trace.json")
    emit(as_json, zoomed, lambda: zoom_document(zoomed, saved), zoomed.warnings)
    if out:
        warn(str(explain.page_path(zoomed, out)), "Saved")
    if not zoomed.agrees:
        raise typer.Exit(1)


def _source(
    name: str | None,
    hardware: str | None,
    model: str | None,
    seed: int | None,
    settings: list[str] | None,
    plugins: list[Path] | None,
    trace: Path | None,
) -> "Scenario | RunRecord":
    """A saved run as it is; with overrides, its scenario, so that a remedy can be tried on it."""
    from v7xsim.api.explain import saved_run
    from v7xsim.config.loading import load_scenario

    options.load_plugins(plugins)
    saved, overrides = saved_run(name) if name else None, overrides_from(hardware, model, seed, settings, trace)
    if saved is None:
        return load_scenario(name, overrides)
    return load_scenario(saved.scenario, overrides) if overrides else saved


def _parse_fleet(text: str) -> dict[str, float]:
    fleet: dict[str, float] = {}
    for part in text.split(","):
        name, _, share = (piece.strip() for piece in part.rpartition("="))
        try:
            fleet[name] = fleet.get(name, 0.0) + float(share.removesuffix("%")) / (100 if share.endswith("%") else 1)
        except ValueError:
            name = ""
        if not name:
            raise InputError(f"--fleet takes HARDWARE=SHARE pairs, such as h100=0.7,a100=0.3; got {part!r}.")
    return fleet
