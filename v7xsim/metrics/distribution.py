"""Percentiles of a stream of weighted samples, in bounded memory."""

import math

import numpy as np
from numpy.typing import NDArray

from v7xsim.metrics.record import Latency
from v7xsim.units import MS

Floats = NDArray[np.float64]

EXACT_SAMPLES = 1_000_000
BIN_RATIO = 1.001  # a bin's centre is within 0.05% of all that it holds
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
        self._parts.append((values_ps, counts))
        self._held += len(values_ps)
        if self._held > EXACT_SAMPLES:
            self._bin()

    def summary(self) -> Latency:
        if not self._count:
            return Latency(count=0)
        values, counts = self._joined()
        order = np.argsort(values)
        values, ends = values[order], np.cumsum(counts[order])
        ranks = np.array(CURVE_PERCENTILES) / 100 * (self._count - 1)
        below, above = (values[np.searchsorted(ends, edge(ranks), "right")] for edge in (np.floor, np.ceil))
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

    def _joined(self) -> tuple[Floats, Floats]:
        values, counts = zip(*self._parts, strict=True)
        return np.concatenate(values), np.concatenate(counts)

    def _bin(self) -> None:
        values, counts = self._joined()
        bins = np.rint(np.log1p(values) / math.log(BIN_RATIO)).astype(np.int64)
        sums = np.bincount(bins, counts).astype(np.float64)
        used = np.flatnonzero(sums)
        self._parts = [(np.expm1(used * math.log(BIN_RATIO)), sums[used])]
        self._held = len(used)
