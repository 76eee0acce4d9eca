"""A plan for a transfer of KV. It is slow to work out, and so is scaled to serve transfers of other sizes too."""

from collections.abc import Mapping

from v7xsim.metrics.counters import Counters
from v7xsim.metrics.statistics import RunMetrics, bank_column
from v7xsim.timing.sharing import PlannedLoad


class TransferPlan:
    def __init__(
        self,
        load: PlannedLoad,
        latency_ps: float,
        bank_bytes: Mapping[int, float],
        counters: Counters,
        metrics: RunMetrics,
    ) -> None:
        """`bank_bytes` holds what each bank reads or writes. Finished transfers are counted in `metrics`."""
        self.load, self.latency_ps, self.moved_bytes = load, latency_ps, sum(bank_bytes.values())
        self._bank_bytes, self._counters = bank_bytes, counters
        self._columns = [(bank_column(bank), size_bytes) for bank, size_bytes in bank_bytes.items()]
        self._metrics, self._timeline = metrics, metrics.timeline
        self._uncounted = 0.0  # the sum of the scales of the transfers that are not yet in the counters

    def count(self, start_ps: float, end_ps: float, scale: float) -> None:
        """Records a finished transfer that was `scale` times as large as the planned one."""
        if not self._uncounted:
            self._metrics.put_off.append(self._add_to_counters)
        self._uncounted += scale
        for column, size_bytes in self._columns:
            self._timeline.add(column, start_ps, end_ps, size_bytes * scale)

    def _add_to_counters(self) -> None:
        scale, self._uncounted = self._uncounted, 0.0
        self._metrics.count_transfers(self._counters, self._bank_bytes, scale)
