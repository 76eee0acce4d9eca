"""The options that the commands of all studies share."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from functools import wraps
from inspect import Signature, signature
from typing import TYPE_CHECKING, Annotated, Any

import typer

from v7xsim.cli import options
from v7xsim.cli.command import CommandFunction, command
from v7xsim.cli.options import overrides_from
from v7xsim.cli.output import emit, progress, warn

if TYPE_CHECKING:
    from v7xsim.api.studies import Options
    from v7xsim.api.study_results import Study
    from v7xsim.config.scenario import Scenario
    from v7xsim.report.document import Document

Seeds = Annotated[
    int, typer.Option("--seeds", metavar="N", help="Repeats each run with N seeds, to get a confidence interval.")
]
Metrics = Annotated[
    list[str] | None,
    typer.Option(
        "--metric",
        metavar="NAME",
        help="A metric to report, such as ttft_ms.p99 (99th percentile of time to first token).",
    ),
]
AtCapacity = Annotated[
    bool,
    typer.Option("--at-capacity", help="Runs each design at the highest request rate that meets the --slo targets."),
]
Targets = Annotated[
    list[str] | None,
    typer.Option("--slo", metavar="GOAL", help='A target for --at-capacity, such as "ttft_ms.p99<1000".'),
]
PlotFormat = Annotated[
    str, typer.Option("--plot-format", metavar="png|svg|pdf", help="The file format of the plots that --out saves.")
]


@dataclass(frozen=True)
class StudyOptions:
    """The options that every study takes."""

    trace: options.TraceOption = None
    hardware: options.HardwareOption = None
    model: options.ModelOption = None
    settings: options.SetOption = None
    seed: options.SeedOption = None
    plugins: options.PluginOption = None
    jobs: options.JobsOption = None
    cluster: options.ClusterOption = None
    out: options.OutOption = None
    force: options.ForceOption = False
    plot_format: PlotFormat = "png"
    as_json: options.JsonOption = False

    def overrides(self) -> dict[str, Any]:
        return overrides_from(self.hardware, self.model, self.seed, self.settings, self.trace)

    def scenario(self, source: str | None) -> "Scenario":
        from v7xsim.config.loading import load_scenario

        return load_scenario(source, self.overrides())

    def answer(self, found: "Study", document: Callable[[], "Document"]) -> None:
        """Prints a study's result, and says where its report was saved."""
        from v7xsim.api.reporting import report_path

        emit(self.as_json, found, document, dict(found)["warnings"])
        if self.out:
            warn(str(report_path(self.out, found.command)), "Saved")

    @contextmanager
    def running(self) -> Iterator["Options"]:
        # Anything that a plugin prints goes to standard error, so that the output of --json stays valid.
        with redirect_stdout(sys.stderr), progress("runs") as report:
            report(0, 1)  # starts the clock, so that progress shows even if the first run is slow
            options.load_plugins(self.plugins)
            yield {
                "jobs": self.jobs,
                "cluster": self.cluster,
                "out": self.out,
                "force": self.force,
                "plot_format": self.plot_format,
                "on_progress": report,
            }


def study_command(commands: typer.Typer, example: str) -> Callable[[CommandFunction], Any]:
    """Registers a study. Typer cannot share a set of options, so those of `StudyOptions` are added to the signature."""

    def register(function: CommandFunction) -> Any:
        _, *own = signature(function).parameters.values()
        shared = signature(StudyOptions).parameters

        @wraps(function)
        def run(**values: Any) -> None:
            function(StudyOptions(**{name: values.pop(name) for name in shared}), **values)

        run.__signature__ = Signature([*own, *shared.values()])  # type: ignore[attr-defined]
        return command(commands, example)(run)

    return register
