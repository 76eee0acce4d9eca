"""`compare`, `sweep`, `capacity`, `solve` and `sensitivity`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from v7xsim.cli import options
from v7xsim.cli.options import emit, overrides_from, progress, scenario_from

if TYPE_CHECKING:
    from v7xsim.api.studies import Options

commands = typer.Typer()

_RUNS_BEFORE_A_FORECAST = 3

Seeds = Annotated[int, typer.Option("--seeds", metavar="N", help="Repeats with N seeds, for an interval.")]
Metrics = Annotated[
    list[str] | None, typer.Option("--metric", metavar="NAME", help="A figure to report, such as ttft_ms.p99.")
]
Jobs = Annotated[int | None, typer.Option("--jobs", metavar="N", help="Processes; by default one for each core.")]
Cluster = Annotated[str | None, typer.Option("--cluster", metavar="ADDRESS", help="Runs on a Dask scheduler.")]
PlotFormat = Annotated[str, typer.Option("--plot-format", metavar="png|svg|pdf", help="Of the plots under --out.")]


@commands.command()
def compare(
    designs: Annotated[
        list[str], typer.Argument(metavar="A B...", help="Scenarios, hardware, or KEY=VALUE changes to the first.")
    ],
    scenario: Annotated[
        str | None, typer.Option("--scenario", metavar="SCENARIO", help="What hardware and changes apply to.")
    ] = None,
    metrics: Metrics = None,
    seeds: Seeds = 5,
    best_split: Annotated[bool, typer.Option("--best-split", help="Gives each its best parallel split.")] = False,
    split_by: Annotated[str | None, typer.Option(metavar="METRIC", help="The same, judged by this metric.")] = None,
    trace: options.TraceOption = None,
    hardware: options.HardwareOption = None,
    model: options.ModelOption = None,
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    plugins: options.PluginOption = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    out: options.OutOption = None,
    plot_format: PlotFormat = "png",
    as_json: options.JsonOption = False,
) -> None:
    """Compare designs on the same requests, with intervals."""
    from v7xsim.api import studies
    from v7xsim.report.whatif.compare import comparison_document

    with _running(jobs, cluster, out, plot_format) as shared:
        options.load_plugins(plugins)
        found = studies.compare(
            designs,
            scenario=scenario,
            overrides=overrides_from(hardware, model, seed, settings, trace),
            seeds=seeds,
            metrics=metrics,
            best_split=split_by or best_split,
            **shared,
        )
    emit(as_json, found, lambda: comparison_document(found), found.warnings)


@commands.command()
def sweep(
    vary: Annotated[
        list[str],
        typer.Option(metavar="KEY=V1,V2", help='An axis. Also KEY=LOW..HIGH:COUNT, and "A=1,2;B=8,4" in step.'),
    ],
    scenario: options.ScenarioArgument = None,
    metrics: Metrics = None,
    seeds: Seeds = 1,
    trace: options.TraceOption = None,
    hardware: options.HardwareOption = None,
    model: options.ModelOption = None,
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    plugins: options.PluginOption = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    out: options.OutOption = None,
    plot_format: PlotFormat = "png",
    as_json: options.JsonOption = False,
) -> None:
    """Run a grid of values, and find the Pareto front."""
    from v7xsim.api import studies
    from v7xsim.report.whatif.sweep import sweep_document

    with _running(jobs, cluster, out, plot_format) as shared:
        resolved = scenario_from(scenario, hardware, model, seed, settings, plugins, trace)
        found = studies.sweep(resolved, vary, seeds=seeds, metrics=metrics, **shared)
    emit(as_json, found, lambda: sweep_document(found), found.warnings)


@commands.command()
def capacity(
    slo: Annotated[list[str], typer.Option(metavar="GOAL", help='A target, such as "itl_ms.p99<50".')],
    scenario: options.ScenarioArgument = None,
    seeds: Seeds = 3,
    trace: options.TraceOption = None,
    hardware: options.HardwareOption = None,
    model: options.ModelOption = None,
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    plugins: options.PluginOption = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    out: options.OutOption = None,
    plot_format: PlotFormat = "png",
    as_json: options.JsonOption = False,
) -> None:
    """Find the highest request rate that meets latency targets."""
    from v7xsim.api import studies
    from v7xsim.report.whatif.search import capacity_document

    with _running(jobs, cluster, out, plot_format) as shared:
        resolved = scenario_from(scenario, hardware, model, seed, settings, plugins, trace)
        found = studies.capacity(resolved, slo, seeds=seeds, **shared)
    emit(as_json, found, lambda: capacity_document(found), found.warnings)
    if found.rate_per_s is None:
        raise typer.Exit(1)


@commands.command()
def solve(
    vary: Annotated[str, typer.Option(metavar="KEY[=LOW..HIGH]", help="The parameter, and where to look.")],
    goal: Annotated[list[str], typer.Option("--goal", metavar="GOAL", help='Such as "itl_ms.p99<25".')],
    scenario: options.ScenarioArgument = None,
    seeds: Seeds = 3,
    trace: options.TraceOption = None,
    hardware: options.HardwareOption = None,
    model: options.ModelOption = None,
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    plugins: options.PluginOption = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    out: options.OutOption = None,
    plot_format: PlotFormat = "png",
    as_json: options.JsonOption = False,
) -> None:
    """Find the value of a parameter at which a goal is just met."""
    from v7xsim.api import studies
    from v7xsim.report.whatif.search import solution_document

    with _running(jobs, cluster, out, plot_format) as shared:
        resolved = scenario_from(scenario, hardware, model, seed, settings, plugins, trace)
        found = studies.solve(resolved, vary, goal, seeds=seeds, **shared)
    emit(as_json, found, lambda: solution_document(found), found.warnings)
    if found.value is None:
        raise typer.Exit(1)


@commands.command()
def sensitivity(
    scenario: options.ScenarioArgument = None,
    metric: Annotated[str, typer.Option(metavar="NAME", help="The figure to rank by.")] = "itl_ms.p99",
    vary: Annotated[
        list[str] | None, typer.Option(metavar="KEY[=LOW..HIGH]", help="Only these, instead of all assumed ones.")
    ] = None,
    samples: Annotated[int, typer.Option(metavar="N", help="Random settings of all parameters at once.")] = 40,
    seeds: Seeds = 3,
    trace: options.TraceOption = None,
    hardware: options.HardwareOption = None,
    model: options.ModelOption = None,
    settings: options.SetOption = None,
    seed: options.SeedOption = None,
    plugins: options.PluginOption = None,
    jobs: Jobs = None,
    cluster: Cluster = None,
    out: options.OutOption = None,
    plot_format: PlotFormat = "png",
    as_json: options.JsonOption = False,
) -> None:
    """Rank the assumed parameters, and bound P99 and MFU."""
    from v7xsim.api import studies
    from v7xsim.report.whatif.sensitivity import sensitivity_document

    with _running(jobs, cluster, out, plot_format) as shared:
        resolved = scenario_from(scenario, hardware, model, seed, settings, plugins, trace)
        found = studies.sensitivity(resolved, metric, vary=vary, samples=samples, seeds=seeds, **shared)
    emit(as_json, found, lambda: sensitivity_document(found), found.warnings)


@contextmanager
def _running(jobs: int | None, cluster: str | None, out: Path | None, plot_format: str) -> Iterator["Options"]:
    # What a plugin prints must not spoil --json.
    with redirect_stdout(sys.stderr), progress("runs") as report:

        def on_progress(done: int, total: int) -> None:
            # The first runs also pay for starting the workers. A bar corrects itself; a line in a log stays.
            if done > _RUNS_BEFORE_A_FORECAST or sys.stderr.isatty():
                report(done, total)

        yield {"jobs": jobs, "cluster": cluster, "out": out, "plot_format": plot_format, "on_progress": on_progress}
