"""Why the slowest samples were slow, beside why the median ones took as long as they did."""

import math

import numpy as np

from v7xsim.metrics.counters import CAUSES
from v7xsim.metrics.distribution import Floats
from v7xsim.metrics.record import Attribution, Tail
from v7xsim.units import MS

BIN_RATIO = 1.005
BINS = 10_000  # reaches past a century


class TailCauses:
    """Sums the causes of the samples in each narrow band of latency."""

    def __init__(self) -> None:
        self._counts = np.zeros(BINS)
        self._causes_ps = np.zeros((len(CAUSES), BINS))

    def add(self, causes_ps: Floats, counts: Floats) -> None:
        """One row for each sample, whose latency is the row's sum."""
        bins = np.minimum(np.log1p(causes_ps @ np.ones(len(CAUSES))) / math.log(BIN_RATIO), BINS - 1).astype(np.int64)
        if not len(bins):
            return
        lowest = bins.min()
        bins -= lowest
        span = slice(lowest, lowest + bins.max() + 1)
        self._counts[span] += np.bincount(bins, counts)
        for cause in np.flatnonzero(counts @ causes_ps):
            self._causes_ps[cause, span] += np.bincount(bins, causes_ps[:, cause] * counts)

    def summary(self) -> Tail | None:
        if not self._counts.any():
            return None
        return Tail(slowest=self._band(0.99, 1.0), median=self._band(0.495, 0.505))

    def _band(self, low: float, high: float) -> Attribution:
        bins = np.flatnonzero(self._counts)
        counts = self._counts[bins]
        ends = np.cumsum(counts)
        taken = np.clip(np.minimum(ends, high * ends[-1]) - np.maximum(ends - counts, low * ends[-1]), 0, None)
        causes_ms = (self._causes_ps[:, bins] * (taken / np.maximum(counts, 1))).sum(axis=1) / taken.sum() / MS
        return Attribution(
            latency_ms=float(causes_ms.sum()), causes_ms=dict(zip(CAUSES, causes_ms.tolist(), strict=True))
        )
