"""Counters sampled at a fixed interval, which doubles whenever the run outgrows the samples."""

import numpy as np

from v7xsim.metrics.distribution import Floats


class Timeline:
    def __init__(self, interval_ps: float, max_samples: int, columns: int) -> None:
        self.interval_ps = interval_ps
        self._sums = np.zeros((max_samples // 2 * 2, columns))

    def spread(self, starts_ps: Floats, ends_ps: Floats, amounts: Floats, first_column: int = 0) -> None:
        """Spreads each row of amounts evenly over its span. Spans are in order and do not overlap."""
        self._reach(ends_ps[-1])
        first = min(int(starts_ps[0] // self.interval_ps), len(self._sums) - 1)
        last = min(int(ends_ps[-1] // self.interval_ps) + 1, len(self._sums))
        edges_ps = np.arange(first + 1, last) * self.interval_ps
        row = np.minimum(np.searchsorted(ends_ps, edges_ps), len(ends_ps) - 1)
        left = np.clip((ends_ps[row] - edges_ps) / np.maximum(ends_ps[row] - starts_ps[row], 1), 0, 1)
        running = np.cumsum(amounts, axis=0)
        at_edges = running[row] - amounts[row] * left[:, None]
        columns = slice(first_column, first_column + amounts.shape[1])
        self._sums[first:last, columns] += np.diff(at_edges, axis=0, prepend=0.0, append=running[-1:])

    def samples(self, duration_ps: float) -> tuple[Floats, Floats]:
        """The length of each interval, of which the last may be short, and its sums."""
        self._reach(duration_ps)
        count = max(1, int(np.ceil(duration_ps / self.interval_ps)))
        lengths_ps = np.minimum(self.interval_ps, duration_ps - np.arange(count) * self.interval_ps)
        return np.maximum(lengths_ps, 1), np.maximum(self._sums[:count], 0)

    def _reach(self, time_ps: float) -> None:
        while time_ps > self.interval_ps * len(self._sums):
            halved = self._sums[0::2] + self._sums[1::2]
            self._sums = np.concatenate([halved, np.zeros_like(halved)])
            self.interval_ps *= 2
