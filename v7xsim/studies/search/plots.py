"""The plots of a search: what it tried around the Pareto front, and the graphs that it simulated."""

from collections.abc import Sequence
from functools import partial
from textwrap import wrap
from typing import Any

from matplotlib.figure import Figure

from v7xsim.counts import counted
from v7xsim.metrics.goals import Goal
from v7xsim.report.canvas import canvas, label, say_empty
from v7xsim.report.document import Plot
from v7xsim.report.plots.error_bars import error_bar
from v7xsim.report.plots.topology import titled, topology
from v7xsim.studies.plots import BLUE, GREEN, GREY, RED, name_axis, spread_out
from v7xsim.studies.search.record import SearchRecord, TriedDesign
from v7xsim.studies.search.topologies import graph_stem


def search_plots(found: SearchRecord) -> list[Plot]:
    caption = "Each round point is a design's run on the first seed."
    if any(map(_has_intervals, found.front)):
        caption += " A diamond is a design's mean over all its seeds, with 95% intervals."
    if found.goals:
        caption += " Dashed lines are targets."
    runs = {each.name: each.best.result for each in found.graphs if each.best and each.best.result}
    most_use = max((link.utilization for run in runs.values() for link in run.fabric.links), default=0.0)
    drawings = [
        Plot(
            graph_stem(name),
            f"{name}: the use of each link. All these drawings share one scale.",
            partial(titled, name, partial(topology, run, most_use)),
        )
        for name, run in runs.items()
    ]
    return [Plot("pareto", caption, partial(_pareto, found)), *drawings]


def _has_intervals(design: TriedDesign) -> bool:
    return any(each.high is not None and not each.is_exact for each in design.metrics.values())


def _pareto(found: SearchRecord) -> Figure:
    figure, (axes,) = canvas(height=4.4)
    x_metric, y_metric = found.trade_off, found.objective

    def positions(designs: Sequence[TriedDesign]) -> list[tuple[float, float]]:
        """The designs' positions in the plot, from the one seed that all of them ran on."""
        pairs = ((each.metrics[x_metric].samples[0], each.metrics[y_metric].samples[0]) for each in designs)
        return sorted((x, y) for x, y in pairs if x is not None and y is not None)

    if not (everything := positions(found.tried)):
        say_empty(axes, "No design has both figures.")
        return figure
    leader = found.tried[0]
    kinds: list[tuple[str, Sequence[TriedDesign], dict[str, Any]]] = [
        (
            "misses a target" if found.goals else "not valid",
            [it for it in found.tried if not it.meets],
            {"color": RED, "alpha": 0.6, "mfc": "none"},
        ),
        (
            "meets the targets" if found.goals else "tried",
            [it for it in found.tried if it.meets],
            {"color": GREY, "alpha": 0.4},
        ),
        ("best" if found.best else "nearest", [leader], {"color": GREEN, "ms": 14, "mfc": "none", "mew": 2}),
    ]
    for name, designs, style in kinds:
        if placed := positions(designs):
            axes.plot([x for x, _ in placed], [y for _, y in placed], "o", label=name, **style)
    if front := positions(found.front):
        axes.plot([x for x, _ in front], [y for _, y in front], "o-", color=BLUE, label="Pareto front")
    for design in filter(_has_intervals, found.front):
        across, up = design.metrics[x_metric], design.metrics[y_metric]
        for x, y in positions([design]):
            assert across.mean is not None and up.mean is not None
            axes.plot([x, across.mean], [y, up.mean], ":", color=GREY, lw=1)
            name = "" if axes.containers else "mean over seeds"
            style = {"fmt": "D", "color": BLUE, "mfc": "white", "lw": 1, "capsize": 3, "label": name}
            axes.errorbar(across.mean, up.mean, error_bar(up), error_bar(across), **style)
    for goal in map(Goal.parse, found.goals):
        if draw := {x_metric: axes.axvline, y_metric: axes.axhline}.get(goal.metric):
            draw(goal.limit, color=GREY, ls="--", lw=1)
    spread_out(axes, "x", [x for x, _ in everything])
    spread_out(axes, "y", [y for _, y in everything])
    name_axis(axes.xaxis, x_metric)
    name_axis(axes.yaxis, y_metric)
    short = f" Most are runs of {counted(found.short_requests or 0, 'request')}." if found.short_requests else ""
    lines = wrap(f"The circle marks {leader.name}.{short}", 115, max_lines=3)
    axes.set_title("\n".join(map(label, lines)), loc="left", size=9, color=GREY)
    figure.legend(loc="outside upper right", ncols=5, frameon=False)
    return figure
