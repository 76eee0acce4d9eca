"""The options and the output that commands share."""

import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from v7xsim.config.scenario import Scenario
    from v7xsim.report.document import Document

ScenarioArgument = Annotated[str | None, typer.Argument(metavar="[SCENARIO]", help="A TOML file or a bundled name.")]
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

_QUIET_S = 2.0
_LOG_EVERY_S = 30.0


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


def emit(as_json: bool, data: Any, document: Callable[[], "Document"], warnings: Iterable[str] = ()) -> None:
    """Prints a record, or plain data, as JSON; or else its document."""
    for warning in warnings:
        warn(warning)
    if as_json:
        plain = data.model_dump(mode="json") if hasattr(data, "model_dump") else data
        print(json.dumps(plain, indent=1, allow_nan=False))
    else:
        from v7xsim.report.terminal import show

        show(document())


def warn(message: str, label: str = "Warning") -> None:
    from v7xsim.report.terminal import printable

    print(f"{label}: {printable(message)}", file=sys.stderr)


@contextmanager
def progress(what: str) -> Iterator[Callable[[int, int], None]]:
    """Silent for quick work. Then a bar with the time left; in a log, a line now and then."""
    first: tuple[float, int] | None = None  # the pace is taken from here, as starting up is slow
    next_s = 0.0
    bars: list[Any] = []
    with ExitStack() as stack:

        def report(done: int, total: int) -> None:
            nonlocal first, next_s
            if (now_s := time.monotonic()) < next_s:
                return
            if first is None:
                first, next_s = (now_s, done), now_s + _QUIET_S
                return
            if not sys.stderr.isatty():
                next_s = now_s + _LOG_EVERY_S
                left_s = (now_s - first[0]) * (total - done) / max(done - first[1], 1)
                print(f"{done:,} of {total:,} {what}, about {left_s:,.0f} s left", file=sys.stderr)
                return
            next_s = now_s + 0.1
            if not bars:
                from rich.console import Console
                from rich.progress import Progress

                bars.append(stack.enter_context(Progress(console=Console(stderr=True), transient=True)))
                bars[0].add_task(what)
            bars[0].update(bars[0].task_ids[0], completed=done, total=total)

        yield report
