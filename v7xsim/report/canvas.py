"""The look that all plots share. Figures are made without pyplot, so they need no display and are never leaked."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from v7xsim.report.terminal import printable

# Okabe and Ito's colours, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#d55e00", "#cc79a7", "#56b4e9", "#f0e442", "#555555")
_WIDTH = 8.5


class NotebookFigure(Figure):
    """A notebook shows a plain Figure only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        png = io.BytesIO()
        self.savefig(png, format="png")
        return png.getvalue()


def canvas(panels: int = 1, width: float = _WIDTH, height: float = 3.6) -> tuple[Figure, list[Axes]]:
    figure = NotebookFigure(figsize=(width, height), layout="constrained")
    return figure, [_styled(figure.add_subplot(1, panels, index + 1)) for index in range(panels)]


def fixed_canvas(
    height: float,
    rows: int = 1,
    columns: int = 1,
    *,
    left: float = 0.8,
    right: float = 0.15,
    bottom: float = 0.5,
    top: float = 0.1,
) -> tuple[Figure, list[Axes]]:
    """With margins in inches. It draws three times as fast as `canvas`, which measures every label to fit it."""
    figure = NotebookFigure(figsize=(_WIDTH, height))
    panel_width = (_WIDTH - right) / columns - left
    edges = {"left": left / _WIDTH, "right": 1 - right / _WIDTH, "bottom": bottom / height, "top": 1 - top / height}
    figure.add_gridspec(rows, columns, wspace=left / panel_width, hspace=0.12, **edges).subplots(sharex="col")
    return figure, [_styled(each) for each in figure.axes]


def label(text: str) -> str:
    """Keeps a user's text from being read as mathematics, hidden from a legend, or breaking an SVG file."""
    return printable(text).replace("$", r"\$").lstrip("_")


def say_empty(axes: Axes, text: str) -> None:
    axes.set_axis_off()
    axes.text(0.5, 0.5, text, ha="center", va="center", color=COLOURS[-1], transform=axes.transAxes)


def _styled(axes: Axes) -> Axes:
    axes.set_prop_cycle(color=COLOURS)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    axes.set_axisbelow(True)
    return axes
