"""The plots of a search: what it tried around the Pareto front, and the graphs that it simulated."""

import re
from collections.abc import Sequence
from functools import partial
from textwrap import fill
from typing import Any

from matplotlib.figure import Figure

from v7xsim.metrics.goals import Goal
from v7xsim.report.canvas import canvas, label, say_empty
from v7xsim.report.document import Plot
from v7xsim.report.plots.topology import topology
from v7xsim.whatif.metrics import Estimate
from v7xsim.whatif.pages.plots import BLUE, GREEN, GREY, RED, name_axis, spread_out
from v7xsim.whatif.search.record import SearchRecord, Tried


def search_plots(found: SearchRecord) -> list[Plot]:
    caption = "Every design tried, on one seed, and the front's means with 95% intervals. Dashed lines are targets."
    drawings = [
        Plot(graph_stem(each.name), f"{each.name}: the use of each link.", partial(topology, each.best.result))
        for each in found.graphs
        if each.best and each.best.result
    ]
    return [Plot("pareto", caption, partial(_pareto, found)), *drawings]


def graph_stem(name: str) -> str:
    return "topology-" + re.sub(r"\W+", "-", name)[:100]


def _pareto(found: SearchRecord) -> Figure:
    figure, (axes,) = canvas(height=4.4)
    x_metric, y_metric = found.trade_off, found.objective

    def placed(designs: Sequence[Tried | None]) -> list[tuple[Estimate, Estimate]]:
        pairs = [(each.metrics[x_metric], each.metrics[y_metric]) for each in designs if each and each.metrics]
        return sorted(
            (pair for pair in pairs if None not in (pair[0].mean, pair[1].mean)), key=lambda it: it[0].mean or 0
        )

    if not (everything := placed(found.tried)):
        say_empty(axes, "No design has both figures.")
        return figure
    leader = found.best or found.nearest
    kinds: list[tuple[str, Sequence[Tried | None], dict[str, Any]]] = [
        ("misses a target", [it for it in found.tried if not it.meets], {"fmt": "x", "color": RED, "alpha": 0.55}),
        ("meets all", [it for it in found.tried if it.meets], {"fmt": "o", "color": GREY, "alpha": 0.4}),
        ("Pareto front", found.front, {"fmt": "o-", "color": BLUE, "capsize": 3}),
        (
            "best" if found.best else "nearest",
            [leader],
            {"fmt": "o", "color": GREEN, "ms": 14, "mfc": "none", "mew": 2},
        ),
    ]
    for name, designs, style in kinds:
        if pairs := placed(designs):
            # The dots share a seed, and so can be compared.
            are_means = name in ("Pareto front", "best")
            xs, ys = (
                [(it.mean if are_means else it.samples[0]) or 0 for it in each] for each in zip(*pairs, strict=True)
            )
            if designs is found.front:
                style |= {"xerr": [_margin(x) for x, _ in pairs], "yerr": [_margin(y) for _, y in pairs]}
            axes.errorbar(xs, ys, label=name, **style)
    for goal in map(Goal.parse, found.goals):
        if draw := {x_metric: axes.axvline, y_metric: axes.axhline}.get(goal.metric):
            draw(goal.limit, color=GREY, ls="--", lw=1)
    spread_out(axes, "x", [x.mean for x, _ in everything])
    spread_out(axes, "y", [y.mean for _, y in everything])
    name_axis(axes.xaxis, x_metric)
    name_axis(axes.yaxis, y_metric)
    short = f" Most are runs of {found.short_requests:,} requests." if found.short_runs else ""
    title = f"Ringed: {leader.name if leader else ''}.{short}"
    axes.set_title("\n".join(map(label, fill(title, 115, max_lines=3).splitlines())), loc="left", size=9, color=GREY)
    figure.legend(loc="outside upper right", ncols=4, frameon=False)
    return figure


def _margin(estimate: Estimate) -> float:
    return 0.0 if estimate.high is None or estimate.mean is None else estimate.high - estimate.mean
