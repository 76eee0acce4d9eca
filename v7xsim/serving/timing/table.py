"""A function of one or two sizes, probed where it is needed and interpolated between."""

from collections.abc import Callable

from v7xsim.metrics.counters import Counters, total
from v7xsim.metrics.entries import Cost, Entries

TOLERANCE = 0.002
GROWTH = 8


class Cell:
    """A rectangle whose corners are probed. If its edges' midpoints disagree with them, it is halved."""

    __slots__ = (
        "entries",
        "halves",
        "height",
        "split_x",
        "split_y",
        "times",
        "width",
        "x0",
        "x1",
        "y0",
        "y1",
    )

    def __init__(self, x0: int, x1: int, y0: int, y1: int) -> None:
        self.x0, self.x1, self.y0, self.y1 = x0, x1, y0, y1
        self.width, self.height = x1 - x0, y1 - y0
        self.entries: tuple[int, ...] = ()
        self.times: tuple[float, ...] = ()
        self.halves: tuple[Cell, Cell] | None = None
        self.split_x = self.split_y = float("inf")


class Table:
    def __init__(
        self,
        probe: Callable[[int, int], Counters],
        entries: Entries,
        x_range: tuple[int, int],
        y_top: int = 0,
        beside_ps: float = 0.0,
    ) -> None:
        """`x_range` and 0..`y_top` bound the first cell; later ones grow. With no `y_top` there is one size.

        Errors are judged against the probed time plus `beside_ps`, the rest of the layer.
        """
        self._probe = probe
        self._entries = entries
        self._x_range = x_range
        self._y_top = y_top
        self._beside_ps = beside_ps
        self._probed: dict[tuple[int, int], tuple[int, float]] = {}
        self._roots: dict[tuple[int, int], Cell] = {}
        self._last = Cell(0, 0, 0, 0)

    def time_ps(self, x: float, y: float = 0) -> float:
        cell = self._last
        if not (cell.x0 < x <= cell.x1 and (cell.y0 < y <= cell.y1 or y == 0 == cell.y0)):
            cell = self._find(x, y)
        u = (x - cell.x0) / cell.width
        if not cell.height:
            return cell.times[0] + u * (cell.times[1] - cell.times[0])
        a, b, c, d = cell.times
        low = a + u * (b - a)
        return low + (y - cell.y0) / cell.height * (c + u * (d - c) - low)

    def charge(self, cost: Cost, times: float, x: float, y: float = 0) -> None:
        """Adds the value at (x, y) to a cost, `times` over."""
        cell = self._last
        if not (cell.x0 < x <= cell.x1 and (cell.y0 < y <= cell.y1 or y == 0 == cell.y0)):
            cell = self._find(x, y)
        right = (x - cell.x0) / cell.width * times
        left = times - right
        cost.entries += cell.entries
        if not cell.height:
            cost.weights += (left, right)
            cost.time_ps += left * cell.times[0] + right * cell.times[1]
            return
        v = (y - cell.y0) / cell.height
        a, b, c, d = cell.times
        upper_left, upper_right = left * v, right * v
        left -= upper_left
        right -= upper_right
        cost.weights += (left, right, upper_left, upper_right)
        cost.time_ps += left * a + right * b + upper_left * c + upper_right * d

    def _find(self, x: float, y: float) -> Cell:
        (x0, x1), y0, y1 = self._x_range, 0, self._y_top
        while x > x1:
            x0, x1 = x1, x1 * GROWTH
        while y > y1:
            y0, y1 = y1, y1 * GROWTH
        cell = self._roots.get((x0, y0)) or self._roots.setdefault((x0, y0), Cell(x0, x1, y0, y1))
        while not cell.entries:
            if cell.halves:
                cell = cell.halves[x > cell.split_x or y > cell.split_y]
            else:
                self._examine(cell)
        self._last = cell
        return cell

    def _examine(self, cell: Cell) -> None:
        x0, x1, y0, y1 = cell.x0, cell.x1, cell.y0, cell.y1
        xm, ym = (x0 + x1) // 2, (y0 + y1) // 2
        if xm > x0 and not all(self._is_straight((x0, y), (xm, y), (x1, y)) for y in (y0, y1)):
            cell.halves, cell.split_x = (Cell(x0, xm, y0, y1), Cell(xm, x1, y0, y1)), xm
        elif ym > y0 and not all(self._is_straight((x, y0), (x, ym), (x, y1)) for x in (x1, x0)):
            cell.halves, cell.split_y = (Cell(x0, x1, y0, ym), Cell(x0, x1, ym, y1)), ym
        else:
            corners = [self._at(x, y) for y in dict.fromkeys((y0, y1)) for x in (x0, x1)]
            cell.entries, cell.times = zip(*corners, strict=True)

    def _is_straight(self, first: tuple[int, int], middle: tuple[int, int], last: tuple[int, int]) -> bool:
        first_ps, middle_ps, last_ps = (self._at(*point)[1] for point in (first, middle, last))
        along = (sum(middle) - sum(first)) / (sum(last) - sum(first))
        return abs(first_ps + along * (last_ps - first_ps) - middle_ps) <= TOLERANCE * (
            abs(middle_ps) + self._beside_ps
        )

    def _at(self, x: int, y: int) -> tuple[int, float]:
        if (x, y) not in self._probed:
            counters = self._probe(x, y)
            self._probed[x, y] = self._entries.add(counters), total(counters, "time")
        return self._probed[x, y]
