"""Draws the chips and switches as a graph, with each link coloured by its utilisation or by the harm of a cut."""

import cmath
import math
import textwrap
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from typing import NamedTuple

import numpy as np
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from v7xsim.metrics.distribution import Floats
from v7xsim.metrics.record import Fabric, RunRecord
from v7xsim.report.canvas import COLOURS, fixed_canvas, label, say_empty

Endpoint = int | str
_IDLE, _FATAL = "#c9ced6", "#d7191c"
_MOST_SWITCHES_NAMED = 16
_MOST_CHIPS_NAMED = 64
_MOST_LINKS_DRAWN = 4000
_MOST_LINKS_AS_VECTORS = 500


class _ColourScale(NamedTuple):
    meaning: str
    top: float  # the least value for the darkest colour, in percent
    grey_means: str


def topology(run: RunRecord, most_use: float = 0.0) -> Figure:
    """The scale of colours reaches at least the utilisation `most_use`, so that several drawings can share one."""
    return link_use(run.fabric, {chip for group in run.groups for chip in group.chips}, most_use)


def link_use(fabric: Fabric, used: Collection[int], most_use: float = 0.0) -> Figure:
    use: dict[frozenset[Endpoint], float] = defaultdict(float)
    for link in fabric.links:
        ends = frozenset((link.source, link.target))
        use[ends] = max(use[ends], 100 * link.utilization)
    scale = _ColourScale("link use in the busier direction (%)", 100 * most_use, "not used")
    return _draw(fabric, used, {ends: share or math.nan for ends, share in use.items()}, scale)


def link_damage(
    run: RunRecord, harms: Mapping[tuple[Endpoint, Endpoint], float | None], metric: str, most_harm: float
) -> Figure:
    """Colours each link by the share by which cutting it makes the metric worse. None means that the design stops.

    The scale of colours reaches at least `most_harm`. A link that is not in `harms` is drawn as not tried.
    """
    values = {frozenset((link.source, link.target)): math.nan for link in run.fabric.links}
    values |= {frozenset(link): math.inf if harm is None else 100 * harm for link, harm in harms.items()}
    used = {chip for group in run.groups for chip in group.chips}
    scale = _ColourScale(label(f"{metric}: worse when the link is cut (%)"), 100 * most_harm, "not tried")
    return _draw(run.fabric, used, values, scale)


def _draw(fabric: Fabric, used: Collection[int], use: dict[frozenset[Endpoint], float], scale: _ColourScale) -> Figure:
    """`use` gives each link's colour: grey for NaN, red for infinity, and otherwise a colour of the scale."""
    is_large = fabric.chips > 16
    figure, (axes,) = fixed_canvas(6.0 if is_large else 3.8, left=0.2, right=0.7, bottom=0.25)
    if not fabric.links:
        say_empty(axes, "one chip, and no links")
        return figure
    places = _places(fabric)
    rates_gb_s = {frozenset((link.source, link.target)): link.bandwidth_gb_s for link in fabric.links}
    widest = (4.0 if len(use) < 100 else 1.0) / max(rates_gb_s.values()) ** 0.5

    if len(use) > _MOST_LINKS_DRAWN:
        axes.set_title(f"{_MOST_LINKS_DRAWN:,} of the {len(use):,} links, at random", y=0.96, size=9)
        listed = list(use.items())
        use = dict(listed[at] for at in np.random.default_rng(0).choice(len(listed), _MOST_LINKS_DRAWN, replace=False))

    def lines(links: list[frozenset[Endpoint]]) -> LineCollection:
        segments = [_path(places[min(ends, key=str)], places[max(ends, key=str)], is_large) for ends in links]
        drawn = LineCollection(segments, linewidths=[max(widest * rates_gb_s[ends] ** 0.5, 0.6) for ends in links])
        drawn.set_rasterized(len(links) > _MOST_LINKS_AS_VECTORS)
        axes.add_collection(drawn)
        return drawn

    grey, fatal = ([ends for ends in use if test(use[ends])] for test in (math.isnan, math.isinf))
    if grey:
        lines(grey).set(color=_IDLE, zorder=0.5, alpha=min(200 / len(use), 1), label=scale.grey_means)
    if fatal:
        lines(fatal).set(color=_FATAL, label="cutting it stops the design")
    if grey or fatal:
        axes.legend(loc="upper center", bbox_to_anchor=(0.5, 0.04), ncols=2, frameon=False, fontsize=9)
    if scaled := sorted((ends for ends in use if math.isfinite(use[ends])), key=use.__getitem__):
        drawn = lines(scaled)
        drawn.set(array=[use[ends] for ends in scaled], cmap="viridis_r", clim=(0, max(use[scaled[-1]], scale.top)))
        figure.colorbar(drawn, label=scale.meaning, shrink=0.85, fraction=0.05)

    names_switches = len(places) - fabric.chips <= _MOST_SWITCHES_NAMED
    if fabric.chips > _MOST_CHIPS_NAMED:
        dots = np.array([place for node, place in places.items() if isinstance(node, int) or not names_switches])
        axes.scatter(dots.real, dots.imag, s=4, color=COLOURS[-1], zorder=3)
        places = {node: place for node, place in places.items() if isinstance(node, str) and names_switches}
    for node, place in places.items():
        is_chip = isinstance(node, int)
        fill = "#eef1f5" if not is_chip else COLOURS[5] if node in used else "white"
        name = str(node) if is_chip else _switch_name(str(node)) if names_switches else " "
        box = {"boxstyle": "circle" if is_chip else "round", "facecolor": fill, "edgecolor": COLOURS[-1]}
        axes.text(place.real, place.imag, name, ha="center", va="center", size=7 if is_large else 10, bbox=box)
    axes.set(xlim=(-1.15, 1.15), ylim=(-1.15, 1.15), aspect=0.75 if not is_large else 1)
    axes.set_axis_off()
    return figure


def _path(start: complex, end: complex, bends: bool) -> Floats:
    """The points of a link's line. With many chips, straight links would hide near the rim, so they bend inwards."""
    along = np.linspace(0, 1, 12 if bends else 2)
    control = (start + end) / 2 * max(1 - 1.2 * abs(start - end), 0)
    points = (1 - along) ** 2 * start + 2 * along * (1 - along) * control + along**2 * end
    return np.column_stack((points.real, points.imag))


def _switch_name(name: str) -> str:
    lines = textwrap.wrap(name, 12) or [" "]
    return label("\n".join(lines[:2]) + ("…" if len(lines) > 2 else ""))


def _places(fabric: Fabric) -> dict[Endpoint, complex]:
    """Places the chips clockwise on a circle, and the switches on smaller circles in the order of their chips."""

    def on_circle(turns: float) -> complex:
        return cmath.rect(1, math.tau * (0.25 - turns))

    # A mixed deployment may skip some chip numbers. All its chips have a link to the cluster's network.
    linked = sorted({link.source for link in fabric.links if isinstance(link.source, int)})
    numbers = linked if fabric.node_kinds else range(fabric.chips)
    places: dict[Endpoint, complex] = {chip: on_circle((at + 0.5) / fabric.chips) for at, chip in enumerate(numbers)}
    chips_of: dict[str, list[int]] = {}
    for link in fabric.links:
        if isinstance(link.source, str):
            chips_of.setdefault(link.source, []).extend([link.target] if isinstance(link.target, int) else [])
    # The outer circle has the switches of adjacent chips, such as those of one node. The next has the other switches
    # that connect to chips, and the inner circle has those that connect only to switches.
    layers: list[list[str]] = [[], [], []]
    for name, chips in sorted(chips_of.items(), key=lambda item: min(item[1], default=0)):
        layers[2 if not chips else 0 if max(chips) - min(chips) < len(chips) < fabric.chips else 1].append(name)
    layers = [names for names in layers if names]
    for depth, names in enumerate(layers):
        radius = 0 if len(names) == 1 and names is layers[-1] else (0.72, 0.42, 0.15)[depth]
        places |= {name: radius * on_circle((index + 0.5) / len(names)) for index, name in enumerate(names)}
    return places


def titled(name: str, draw: Callable[[], Figure]) -> Figure:
    """Draws a graph with the name of its design, which tells the saved drawings of a study apart."""
    figure = draw()
    figure.axes[0].set_title(label(textwrap.shorten(name, 70)), loc="left", y=0.96, size=9, color=COLOURS[-1])
    return figure
