"""Counters sampled at a fixed interval, which doubles whenever the run outgrows the samples."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from v7xsim.metrics import packing
from v7xsim.metrics.distribution import Floats

_BYTES_HELD = 2**19


class Timeline:
    def __init__(self, interval_ps: float, max_samples: int, columns: int) -> None:
        self.interval_ps = interval_ps
        self._sums = np.zeros((max_samples // 2 * 2, columns))
        self._spans = bytearray()

    def add(self, column: int, start_ps: float, end_ps: float, amount: float) -> None:
        """One amount for `spread`. They are gathered, as NumPy is quick only with many."""
        self._spans.extend(packing.four_numbers(column, start_ps, end_ps, amount))
        if len(self._spans) > _BYTES_HELD:
            self._spread_gathered()

    def spread(self, starts_ps: Floats, ends_ps: Floats, amounts: Floats, first_column: int = 0) -> None:
        """Spreads each row of amounts evenly over its span."""
        self._reach(ends_ps.max())
        sums = self._sums[:, first_column : first_column + amounts.shape[1]]
        starts, ends = starts_ps / self.interval_ps, ends_ps / self.interval_ps
        first, last = (np.minimum(times, len(sums) - 1).astype(np.int64) for times in (starts, ends))
        sums += _by_sample(first, amounts, len(sums))
        if (long := np.flatnonzero(last > first)).size:
            first, last, starts, ends = first[long], last[long], starts[long], ends[long]
            rates = amounts[long] / (ends - starts)[:, None]
            sums -= _by_sample(first, rates * (ends - first - 1)[:, None], len(sums))
            sums += _by_sample(last, rates * (ends - last)[:, None], len(sums))
            rates[last == first + 1] = 0
            sums += np.cumsum(_by_sample(first + 1, rates, len(sums)) - _by_sample(last, rates, len(sums)), axis=0)

    def samples(self, duration_ps: float) -> tuple[Floats, Floats]:
        """The length of each interval, of which the last may be short, and its sums."""
        self._spread_gathered()
        self._reach(duration_ps)
        count = max(1, int(np.ceil(duration_ps / self.interval_ps)))
        lengths_ps = np.minimum(self.interval_ps, duration_ps - np.arange(count) * self.interval_ps)
        return np.maximum(lengths_ps, 1), np.maximum(self._sums[:count], 0)

    def _spread_gathered(self) -> None:
        columns, starts_ps, ends_ps, amounts = np.frombuffer(self._spans).reshape(-1, 4).T
        self._spans = bytearray()
        for column in np.flatnonzero(np.bincount(columns.astype(np.int64))).tolist():
            rows = columns == column
            self.spread(starts_ps[rows], ends_ps[rows], amounts[rows, None], column)

    def _reach(self, time_ps: float) -> None:
        while time_ps > self.interval_ps * len(self._sums):
            halved = self._sums[0::2] + self._sums[1::2]
            self._sums = np.concatenate([halved, np.zeros_like(halved)])
            self.interval_ps *= 2


def time_within(periods: Iterable[tuple[float, float]], starts: Floats, ends: Floats) -> Floats:
    """How much of each span lies in the periods, which do not overlap."""
    return sum((np.clip(ends, *period) - np.clip(starts, *period) for period in periods), np.zeros(len(starts)))


def _by_sample(samples: NDArray[np.int64], amounts: Floats, count: int) -> Floats:
    """Adds up the rows of `amounts` by their sample. Consecutive rows mostly have the same sample."""
    starts, width = np.flatnonzero(np.diff(samples, prepend=-1)), amounts.shape[1]
    places = samples[starts, None] * width + np.arange(width)
    sums = np.add.reduceat(amounts, starts)
    return np.bincount(places.ravel(), sums.ravel(), count * width).astype(np.float64).reshape(count, width)
