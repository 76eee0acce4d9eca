"""The options that commands share."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from v7xsim.config.scenario import Scenario

ScenarioArgument = Annotated[str | None, typer.Argument(metavar="SCENARIO", help="A TOML file or a bundled name.")]
HardwareOption = Annotated[str | None, typer.Option("--hardware", metavar="NAME_OR_FILE", help="The node.")]
ModelOption = Annotated[
    str | None, typer.Option("--model", metavar="NAME_OR_CONFIG", help="A preset or a config.json.")
]
TraceOption = Annotated[Path | None, typer.Option("--trace", metavar="FILE", help="Replaces the whole workload.")]
FidelityOption = Annotated[str | None, typer.Option("--fidelity", metavar="fast|event", help="The resolution.")]
SeedOption = Annotated[int | None, typer.Option("--seed", metavar="N", help="Seeds every random stream.")]
SetOption = Annotated[list[str] | None, typer.Option("--set", metavar="KEY=VALUE", help="Overrides a scenario key.")]
PluginOption = Annotated[list[Path] | None, typer.Option("--plugin", metavar="FILE.py", help="Loads your policies.")]
OutOption = Annotated[Path | None, typer.Option("--out", metavar="DIR", help="Saves the results and a report.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Prints one JSON document instead.")]


def overrides_from(
    hardware: str | None = None,
    model: str | None = None,
    seed: int | None = None,
    settings: list[str] | None = None,
    trace: Path | None = None,
    fidelity: str | None = None,
) -> dict[str, Any]:
    from v7xsim.config import presets
    from v7xsim.config.tables import parse_assignment

    is_preset = model in presets.names(presets.MODEL_DIR)
    is_file = model and not is_preset and (os.path.exists(model) or model.endswith(".json"))
    named = {
        "hardware.preset": hardware,
        "model.config" if is_file else "model.preset": model,
        "seed": seed,
        "workload": {"kind": "trace", "path": str(trace)} if trace else None,
        "fidelity": fidelity,
    }
    given = {key: value for key, value in named.items() if value is not None}
    return given | dict(map(parse_assignment, settings or []))


def load_plugins(plugins: list[Path] | None) -> None:
    from v7xsim.config.plugins import load_plugin

    for plugin in plugins or []:
        load_plugin(plugin)


def scenario_from(
    source: str | None,
    hardware: str | None,
    model: str | None,
    seed: int | None,
    settings: list[str] | None,
    plugins: list[Path] | None,
    trace: Path | None = None,
    fidelity: str | None = None,
) -> "Scenario":
    from v7xsim.config.loading import load_scenario

    load_plugins(plugins)
    return load_scenario(source, overrides_from(hardware, model, seed, settings, trace, fidelity))
