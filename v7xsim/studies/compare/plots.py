"""The plots of a comparison."""

from collections.abc import Iterator
from functools import partial

from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from v7xsim.experiments.estimates import Estimate
from v7xsim.experiments.metrics import CAPACITY
from v7xsim.metrics.goals import Goal
from v7xsim.report.canvas import COLOURS, canvas, say_empty
from v7xsim.report.document import Plot
from v7xsim.report.plots.error_bars import error_bar
from v7xsim.report.plots.topology import link_damage, titled
from v7xsim.studies.compare.record import ComparedDesign, ComparisonRecord
from v7xsim.studies.plots import GREY, clipped, name_axis, spread_out
from v7xsim.studies.wording import metric_name

_PANELS_IN_A_ROW = 3
_LEAST_HARM_SCALE = 0.05  # so that a harm within noise never gets a dark colour
_MARKERS = "osD^vP*X"


def comparison_plots(comparison: ComparisonRecord) -> list[Plot]:
    changes = Plot(
        "changes", "Each change from the first design, with its 95% interval.", partial(_changes, comparison)
    )
    caption = "Each design's figures with 95% intervals, best first."
    if any(design.result and set(design.counts_for) != set(comparison.metrics) for design in comparison.designs):
        caption += " A hollow point is not valid, because its runs lose requests or are overloaded."
    designs = Plot("designs", caption, partial(_designs, comparison))
    if not comparison.goals:
        return [changes, designs, *_link_plots(comparison)]
    caption = (
        "Latency against load on the first seed. A large point marks the capacity, and the dashed line the target. "
        "A design that has no curve of its own has the latencies of the curve on which its point lies."
    )
    load = Plot("load", caption, partial(_load, comparison))
    cost = Plot("cost", "Capacity against cost, with 95% intervals.", partial(_cost, comparison))
    return [load, cost, designs, changes, *_link_plots(comparison)]


def _link_plots(comparison: ComparisonRecord) -> Iterator[Plot]:
    metric = metric_name(CAPACITY if comparison.goals else comparison.metrics[0])
    damage = (link for design in comparison.designs if design.failures for link in design.failures.links)
    most_harm = max([_LEAST_HARM_SCALE, *(each.harm for each in damage if not each.stops)])
    for number, design in enumerate(comparison.designs, 1):
        if design.result and design.failures and design.failures.links:
            harms = {each.link: None if each.stops else each.harm for each in design.failures.links}
            caption = (
                f"{design.name}: the darker a link, the worse the {metric} when it is cut. All designs share one scale."
            )
            if None in harms.values():
                caption += " Cutting a red link can stop the design."
            draw = partial(link_damage, design.result, harms, metric, most_harm)
            yield Plot(f"links-{number}", caption, partial(titled, design.name, draw))


def _styles(comparison: ComparisonRecord) -> Iterator[tuple[ComparedDesign, str, str]]:
    """Each design that ran, with the colour and the marker that it has in every plot."""
    for place, design in enumerate(comparison.designs):
        if design.result:
            yield design, _colour(comparison, design), _MARKERS[(place + place // len(COLOURS)) % len(_MARKERS)]


def _colour(comparison: ComparisonRecord, design: ComparedDesign) -> str:
    return COLOURS[([each.name for each in comparison.designs].index(design.name) - 1) % len(COLOURS)]


def _changes(comparison: ComparisonRecord) -> Figure:
    first, *others = comparison.designs
    ran = [design for design in others if design.changes]
    figure, (axes,) = canvas(height=1.4 + len(comparison.metrics) * (0.2 + 0.14 * len(ran)))
    if not ran:
        say_empty(axes, "The first design has no other to be compared with.")
        return figure
    for index, design in enumerate(ran):
        shift, colour = (index - (len(ran) - 1) / 2) * 0.75 / len(ran), _colour(comparison, design)
        axes.plot([], [], "o", color=colour, label=clipped(design.name))
        for row, change in enumerate(design.changes.values()):
            if (mean := change.relative.mean) is not None and change.verdict != "invalid":
                is_clear = change.verdict in ("better", "worse", "higher", "lower")
                margins = error_bar(change.relative)
                face = colour if is_clear else "white"
                axes.errorbar(mean, row + shift, xerr=margins, fmt="o", color=colour, mfc=face, capsize=3)
    axes.axvline(0, color=GREY, linewidth=1)
    axes.set_yticks(range(len(comparison.metrics)), [clipped(metric_name(name)) for name in comparison.metrics])
    axes.set_ylim(len(comparison.metrics) - 0.5, -0.5)
    axes.xaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{round(share * 100, 9):+g}%" if share else "0"))
    axes.set_xlabel(f"change from {clipped(first.name)} (hollow: no clear change)")
    figure.legend(loc="outside upper center", ncols=min(len(ran), 3), frameon=False)
    return figure


def _designs(comparison: ComparisonRecord) -> Figure:
    """Points on axes that do not start at 0, so that a difference of a few percent shows."""
    metrics, designs = comparison.metrics, comparison.ranked
    rows = -(-len(metrics) // _PANELS_IN_A_ROW)
    figure, panels = canvas(len(metrics), height=rows * (0.9 + 0.26 * len(designs)), rows=rows)
    for axes, metric in zip(panels, metrics, strict=True):
        for row, design in enumerate(designs):
            if (estimate := design.metrics.get(metric)) and estimate.mean is not None:
                colour = _colour(comparison, design)
                face = colour if metric in design.counts_for else "white"
                axes.errorbar(estimate.mean, row, xerr=error_bar(estimate), fmt="o", color=colour, mfc=face, capsize=3)
        axes.set_yticks(range(len(designs)), [clipped(each.name, 24) for each in designs])
        axes.tick_params(labelleft=(place := axes.get_subplotspec()) and place.is_first_col())
        axes.set_ylim(len(designs) - 0.5, -0.5)
        axes.locator_params("x", nbins=3)
        name_axis(axes.xaxis, metric)
    return figure


def _load(comparison: ComparisonRecord) -> Figure:
    goals = list(map(Goal.parse, comparison.goals))
    figure, panels = canvas(len(goals), height=4.0)
    if not any(design.result for design in comparison.designs):
        for axes in panels:
            say_empty(axes, "No design has a capacity.")
        return figure
    for axes, goal in zip(panels, goals, strict=True):
        values: list[float | None] = [goal.limit]
        for design, colour, marker in _styles(comparison):
            assert design.result
            points = {each.value: y for each in design.load_curve if (y := each.metrics[goal.metric]) is not None}
            axes.plot(
                list(points), list(points.values()), marker=marker, ms=3, color=colour, label=clipped(design.name)
            )
            if (capacity := design.result.capacity_per_s) in points:
                axes.plot([capacity], [points[capacity]], marker, ms=10, color=colour, mec="black", zorder=3)
            values += points.values()
        axes.axhline(goal.limit, color=GREY, linestyle="--", linewidth=1)
        spread_out(axes, "y", values)
        axes.set_xlabel("requests/s offered")
        name_axis(axes.yaxis, goal.metric)
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside upper center", ncols=3, frameon=False)
    return figure


def _cost(comparison: ComparisonRecord) -> Figure:
    figure, (axes,) = canvas(height=4.0)
    for design, colour, marker in _styles(comparison):
        assert design.result
        capacity = design.metrics.get(CAPACITY) or Estimate(mean=design.result.capacity_per_s)
        if design.result.cost and capacity.mean:
            price, name = design.result.cost.usd_per_hour, clipped(design.name)
            axes.errorbar(price, capacity.mean, error_bar(capacity), fmt=marker, color=colour, capsize=3, label=name)
    if not axes.containers:
        say_empty(axes, "No design has a capacity.")
        return figure
    name_axis(axes.xaxis, "cost.usd_per_hour")
    name_axis(axes.yaxis, CAPACITY)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure
