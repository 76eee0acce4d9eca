"""A table of cost against one or two sizes. It probes where it is asked, and interpolates between its probes."""

import math
from collections.abc import Callable

import numpy as np

from v7xsim.metrics import packing
from v7xsim.metrics.cost import Part
from v7xsim.metrics.counters import Counters, total
from v7xsim.metrics.distribution import Floats
from v7xsim.metrics.entries import Entries

TOLERANCE = 0.003  # the relative error of interpolation that a cell may have
GROWTH = 8


class Cell:
    """A rectangle of sizes whose corners are probed. It is halved if interpolation misses the midpoint of an edge.

    Inside the cell the value is a + b·x + c·y + d·x·y. The four coefficients are numbers for the time, and consecutive
    entries for the counters.
    """

    __slots__ = ("a", "b", "c", "d", "entry", "halves", "split_x", "split_y", "x0", "x1", "y0", "y1")

    def __init__(self, x0: float, x1: float, y0: float, y1: float) -> None:
        self.x0, self.x1, self.y0, self.y1 = float(x0), float(x1), float(y0), float(y1)
        self.a = self.b = self.c = self.d = 0.0
        self.entry = 0  # the first of the four entries, or 0 until the cell has been examined
        self.halves: tuple[Cell, Cell] | None = None
        self.split_x = self.split_y = float("inf")

    def holds(self, x: float, y: float) -> bool:
        return self.x0 < x <= self.x1 and y <= self.y1 and (y > self.y0 or y == self.y0 == 0.0)


class ProbeTable:
    def __init__(
        self,
        probe: Callable[[int, int], Counters],
        entries: Entries,
        exact: bool,
        times: int = 1,
        x_range: tuple[int, int] = (1, 8),
        y_top: int = 0,
        rest_of_layer_ps: float = 0.0,
    ) -> None:
        """The table's values are those of `probe`, multiplied by `times`. If `y_top` is 0, only x varies.

        `x_range` and 0 to `y_top` bound the first cell, and each later cell is `GROWTH` times as large. The error of
        interpolation is judged against the probed time plus `rest_of_layer_ps`.

        An `exact` table probes the very sizes that it is asked for, or the whole numbers next to them. That takes
        fewer probes if only one step is timed.
        """
        self._probe = probe
        self._exact = exact
        self._entries = entries
        self._times = times
        self._x_range = x_range
        self._y_top = y_top
        self._rest_of_layer_ps = rest_of_layer_ps
        self._probed: dict[tuple[int, int], tuple[int, float]] = {}
        self._roots: dict[tuple[int, int], Cell] = {}
        self._last = self._before_last = Cell(0, 0, 0, 0)

    def at(self, x: float, y: float = 0.0) -> Part:
        """Returns the counters and the time at these sizes."""
        cell = self._cell(x, y)
        first, time_ps = cell.entry, cell.a + cell.b * x + (cell.c + cell.d * x) * y
        return packing.four_terms(first, 1.0, first + 1, x, first + 2, y, first + 3, x * y), time_ps

    def time_ps(self, x: float, y: float) -> float:
        cell = self._cell(x, y)
        return cell.a + cell.b * x + (cell.c + cell.d * x) * y

    def _cell(self, x: float, y: float) -> Cell:
        # Two cells are remembered, because the chunks of a prompt often alternate between two.
        if not self._last.holds(x, y):
            cell = self._before_last if self._before_last.holds(x, y) else self._find(x, y)
            self._before_last, self._last = self._last, cell
        return self._last

    def _find(self, x: float, y: float) -> Cell:
        if self._exact:
            cell = Cell(math.floor(x), math.ceil(x), math.floor(y), math.ceil(y))
            self._examine(cell)
            return cell
        (x0, x1), y0, y1 = self._x_range, 0, self._y_top
        while x > x1:
            x0, x1 = x1, x1 * GROWTH
        while y > y1:
            y0, y1 = y1, y1 * GROWTH
        cell = self._roots.get((x0, y0)) or self._roots.setdefault((x0, y0), Cell(x0, x1, y0, y1))
        while not cell.entry:
            if cell.halves:
                cell = cell.halves[x > cell.split_x or y > cell.split_y]
            else:
                self._examine(cell)
        return cell

    def _examine(self, cell: Cell) -> None:
        """Probes the cell, and then either halves it or computes its coefficients."""
        x0, x1, y0, y1 = int(cell.x0), int(cell.x1), int(cell.y0), int(cell.y1)
        xm, ym = (x0 + x1) // 2, (y0 + y1) // 2
        if xm > x0 and not all(self._is_straight((x0, y), (xm, y), (x1, y)) for y in (y0, y1)):
            cell.halves, cell.split_x = (Cell(x0, xm, y0, y1), Cell(xm, x1, y0, y1)), xm
        elif ym > y0 and not all(self._is_straight((x, y0), (x, ym), (x, y1)) for x in (x1, x0)):
            cell.halves, cell.split_y = (Cell(x0, x1, y0, ym), Cell(x0, x1, ym, y1)), ym
        else:
            corners, times_ps = zip(*(self._corner(x, y) for y in (y0, y1) for x in (x0, x1)), strict=True)
            weights = np.einsum("ik,jl->ijkl", _line_through(y0, y1), _line_through(x0, x1)).reshape(4, 4) * self._times
            blends = [self._entries.blend(zip(corners, row, strict=True)) for row in weights.tolist()]
            cell.entry = blends[0]
            cell.a, cell.b, cell.c, cell.d = (weights @ times_ps).tolist()

    def _is_straight(self, first: tuple[int, int], middle: tuple[int, int], last: tuple[int, int]) -> bool:
        first_ps, middle_ps, last_ps = (self._corner(*point)[1] for point in (first, middle, last))
        along = (sum(middle) - sum(first)) / (sum(last) - sum(first))
        return abs(first_ps + along * (last_ps - first_ps) - middle_ps) <= TOLERANCE * (
            abs(middle_ps) + self._rest_of_layer_ps
        )

    def _corner(self, x: int, y: int) -> tuple[int, float]:
        if (x, y) not in self._probed:
            counters = self._probe(x, y)
            self._probed[x, y] = self._entries.add(counters), total(counters, "time")
        return self._probed[x, y]


# `ProbeTable` with some of its arguments already given.
MakeTable = Callable[..., ProbeTable]


def _line_through(low: int, high: int) -> Floats:
    """Returns the matrix that turns the values at two points into the intercept and slope of the line through them."""
    return np.array([[high, -low], [-1, 1]]) / (high - low) if high > low else np.array([[1.0, 0], [0, 0]])
