"""Percentiles of a stream of weighted samples, in bounded memory."""

import math

import numpy as np
from numpy.typing import NDArray

from v7xsim.metrics.record import Latency
from v7xsim.units import MS

Floats = NDArray[np.float64]

EXACT_SAMPLES = 1_000_000
BIN_RATIO = 1.001  # a bin's centre is within 0.05% of all that it holds
_SMALL_PART = 512  # Smaller parts are joined, because each part costs time when the percentiles are found.
CURVE_PERCENTILES = (0, 1, 5, 10, 20, 30, 40, 50, 60, 70, 80, 85, 90, 93, 95, 97, 98, 99, 99.5, 99.9, 100)


class Distribution:
    """Exact up to `EXACT_SAMPLES` distinct (value, count) pairs, and logarithmic bins from there."""

    def __init__(self) -> None:
        self._parts: list[tuple[Floats, Floats]] = []
        self._held = 0
        self._count = self._mean = self._squares = self._largest = 0.0

    def add(self, values_ps: Floats, counts: Floats | None = None) -> None:
        counts = np.ones(len(values_ps)) if counts is None else counts
        count = float(counts.sum())
        if not count:
            return
        # Chan's update keeps the deviation accurate when it is tiny beside the mean.
        mean = float((values_ps * counts).sum()) / count
        shift = mean - self._mean
        self._squares += float(((values_ps - mean) ** 2 * counts).sum())
        self._squares += shift**2 * self._count * count / (self._count + count)
        self._count += count
        self._mean += shift * count / self._count
        self._largest = max(self._largest, float(values_ps.max()))
        self._held += len(values_ps)
        if self._parts and len(self._parts[-1][0]) < _SMALL_PART:
            values_ps, counts = map(np.concatenate, zip(self._parts.pop(), (values_ps, counts), strict=True))
        self._parts.append((values_ps, counts))
        if self._held > EXACT_SAMPLES:
            self._parts = [_centres(self._counts_by_bin())]
            self._held = len(self._parts[0][0])

    def summary(self) -> Latency:
        if not self._count:
            return Latency(count=0)
        ranks = np.array(CURVE_PERCENTILES) / 100 * (self._count - 1)
        below, above = self._values_at(np.array([np.floor(ranks), np.ceil(ranks)]))
        curve_ms = np.minimum(below + (above - below) * (ranks % 1), self._largest) / MS
        at = dict(zip(CURVE_PERCENTILES, curve_ms.tolist(), strict=True))
        return Latency(
            count=round(self._count),
            mean=self._mean / MS,
            std=math.sqrt(self._squares / self._count) / MS,
            p50=at[50],
            p90=at[90],
            p95=at[95],
            p99=at[99],
            max=self._largest / MS,
            curve=list(at.items()),
        )

    def _values_at(self, ranks: Floats) -> Floats:
        """Returns the samples with these ranks. To save memory, it sorts only the bins that hold them."""
        by_bin = self._counts_by_bin()
        is_needed = np.zeros(len(by_bin), bool)
        is_needed[np.searchsorted(np.cumsum(by_bin), ranks, "right")] = True
        parts = [_centres(by_bin * ~is_needed)]
        for values, counts in self._parts:
            needed = is_needed[_bins_of(values)]
            parts.append((values[needed], counts[needed]))
        values, counts = map(np.concatenate, zip(*parts, strict=True))
        order = np.argsort(values)
        return values[order[np.searchsorted(np.cumsum(counts[order]), ranks, "right")]]

    def _counts_by_bin(self) -> Floats:
        by_bin = np.zeros(_bins_of(np.array(self._largest)) + 1)
        for values, counts in self._parts:
            np.add.at(by_bin, _bins_of(values), counts)
        return by_bin


def _bins_of(values_ps: Floats) -> NDArray[np.int64]:
    return np.rint(np.log1p(np.maximum(values_ps, 0)) / math.log(BIN_RATIO)).astype(np.int64)


def _centres(by_bin: Floats) -> tuple[Floats, Floats]:
    """Returns the centre and the count of each bin that is not empty."""
    used = np.flatnonzero(by_bin)
    return np.expm1(used * math.log(BIN_RATIO)), by_bin[used]
