"""A view of a run's metrics for some of its replicas, which have their own power and their own outages."""

from typing import Any

import numpy as np

from v7xsim.metrics.distribution import Floats
from v7xsim.metrics.statistics import RunMetrics


class _OfWholeRun:
    """An attribute that is read from, and written to, the metrics of the whole run."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, view: "ZoneMetrics", owner: type) -> Any:
        return getattr(view.whole, self._name)

    def __set__(self, view: "ZoneMetrics", value: Any) -> None:
        setattr(view.whole, self._name, value)


class ZoneMetrics(RunMetrics):
    """Passes everything on to the metrics of the whole run, apart from `activity` and `outages_ps`."""

    statistics: Any = _OfWholeRun()
    tokens_corrupted: Any = _OfWholeRun()
    tokens_flagged: Any = _OfWholeRun()

    def __init__(
        self,
        whole: RunMetrics,
        side: str,
        activity: Floats | None = None,
        outages_ps: list[tuple[float, float]] | None = None,
    ) -> None:
        """Without `activity`, the view counts its own. With it, the view adds to that array."""
        self.whole, self.side = whole, side
        self.entries, self.timeline, self.counters = whole.entries, whole.timeline, whole.counters
        self.put_off = whole.put_off
        self.activity = np.zeros_like(whole.activity) if activity is None else activity
        self.outages_ps = [] if outages_ps is None else outages_ps

    @property
    def steps(self) -> int:
        return self.whole.steps

    @steps.setter
    def steps(self, steps: int) -> None:
        self.whole.statistics.steps_by_side[self.side] += steps - self.whole.steps
        self.whole.steps = steps
