"""Records the steps and tokens of one replica, and turns them into the run's statistics.

Recording only appends a row to a log. The statistics are computed later with NumPy, for many rows at once.
"""

from array import array

import numpy as np

from v7xsim import units
from v7xsim.metrics.cost import Cost
from v7xsim.metrics.counters import CAUSES
from v7xsim.metrics.distribution import Floats
from v7xsim.metrics.entries import ACTIVITY_COLUMNS, CORRUPT_COLUMN, FLAGGED_COLUMN, cause_shares
from v7xsim.metrics.statistics import Renamed, RunMetrics
from v7xsim.metrics.step_log import Rows, StepLog
from v7xsim.metrics.timeline import time_within

ROWS_HELD = 2048

_PREFILL, _QUEUEING, _FAULTS, _KV_COPIES = map(CAUSES.index, ("prefill", "queueing", "faults", "kv_copies"))
_NOISE = 1e-3


class StepRecorder:
    def __init__(self, metrics: RunMetrics, tensor: int, renamed: Renamed = ()) -> None:
        self._metrics = metrics
        self._tensor, self._renamed = tensor, renamed
        self._log = StepLog(metrics.entries)
        self._waits = array("d")
        self._first_tokens = array("d")
        # For each request that has no token yet, the row of the log at which it was admitted. If that row has been
        # flushed, this is a negative index into `_carried_causes`.
        self._admitted: dict[int, int] = {}
        self._carried_causes = np.zeros((0, len(CAUSES)))
        self._causes_so_far = np.zeros(len(CAUSES))
        self._last_end_ps = 0.0

    def step(
        self,
        start_ps: float,
        end_ps: float,
        decodes: int,
        tokens: int,
        cost: Cost,
        steps: int = 1,
        slope_ps: float = 0.0,
    ) -> None:
        """Records a step, or a fast-forwarded series of `steps` steps that each take `slope_ps` longer than the last.

        The step's time is the gap between two tokens of each of its decodes, unless `waited` adds to it.
        """
        if self._log.rows == ROWS_HELD:
            self.flush()
        self._log.write(
            units.as_float(start_ps), units.as_float(end_ps - start_ps), steps, slope_ps, decodes, tokens, cost
        )
        self._metrics.steps += steps

    def waited(self, decodes: int, wait_ps: float, cause: str, copy_ps: float = 0) -> None:
        """Records that `decodes` requests of the last step waited between their previous token and the step's start.

        `copy_ps` of the wait was for their KV to arrive from a prefill group, and `cause` explains the rest.
        """
        self._waits.fromlist([self._log.rows - 1, decodes, wait_ps, CAUSES.index(cause), 1, copy_ps])

    def resumed(self, gap_ps: float) -> None:
        """Records the gap between two tokens of a request that was preempted and then recomputed."""
        self._waits.fromlist([self._log.rows - 1, 1, gap_ps, CAUSES.index("preemption"), 0, 0])

    def admitted(self, request: int) -> None:
        self._admitted[request] = self._log.rows

    def first_token(self, request: int, latency_ps: float) -> None:
        self._first_tokens.fromlist([self._admitted.pop(request), self._log.rows, latency_ps])

    def forget(self, request: int) -> None:
        self._admitted.pop(request, None)

    def flush_counters(self) -> None:
        """Updates only the counters. That is all that the power model needs, and far less work than `flush`."""
        metrics, uses = self._metrics, self._log.tally()
        metrics.statistics.use(uses, self._tensor, self._renamed)
        metrics.activity += (uses[0] + uses[1]) @ metrics.entries.columns[: uses.shape[1], ACTIVITY_COLUMNS]

    def flush(self) -> None:
        """Brings all the statistics up to date."""
        self.flush_counters()
        if self._log.rows:
            rows, *parts = self._log.read()
            self._flush_first_tokens(self._flush_rows(rows, *parts), rows.start_ps + rows.length_ps)
        else:
            self._flush_first_tokens(np.zeros((0, len(CAUSES))), np.zeros(0))

    def _flush_rows(self, rows: Rows, decode: Floats, prefill: Floats, setup: Floats) -> Floats:
        """Adds the rows to the statistics, and returns each row's time by cause.

        `decode`, `prefill` and `setup` hold the counter columns of those three parts of each row's cost.
        """
        metrics = self._metrics
        sums = decode * rows.steps[:, None] + prefill + setup
        tokens = rows.tokens * rows.steps
        amounts = np.column_stack([sums[:, ACTIVITY_COLUMNS], tokens, rows.length_ps])
        metrics.timeline.spread(rows.start_ps, rows.start_ps + rows.length_ps, amounts)
        metrics.statistics.output_tokens += round(tokens.sum())
        metrics.tokens_corrupted += round(tokens[sums[:, CORRUPT_COLUMN] > _NOISE].sum())
        metrics.tokens_flagged += round(tokens[sums[:, FLAGGED_COLUMN] > _NOISE].sum())

        self._flush_first_gaps(rows, cause_shares(decode + setup))
        if (repeated := np.flatnonzero(rows.steps > 1)).size:
            self._flush_later_gaps(Rows._make(field[repeated] for field in rows), cause_shares(decode[repeated]))
        causes: Floats = cause_shares(sums) * rows.length_ps[:, None]
        return causes

    def _flush_first_gaps(self, rows: Rows, shares: Floats) -> None:
        """Records the gaps between tokens that end with the first step of each row."""
        waits, self._waits = np.frombuffer(self._waits).reshape(-1, 6).T, array("d")
        at_once = rows.decodes - np.bincount(waits[0].astype(np.int64), waits[1] * waits[4], len(rows.decodes))
        usual = np.flatnonzero(at_once)
        nothing = np.zeros(len(usual))
        without_wait = [usual, at_once[usual], nothing, nothing, nothing + 1, nothing]
        places, count, wait_ps, cause, with_step, copy_ps = np.hstack((without_wait, waits))
        row = places.astype(np.int64)
        first_ps = (rows.length_ps - (rows.steps - 1) * (rows.middle_ps + rows.slope_ps / 2))[row] * with_step
        prefill_ps = np.maximum(rows.prefill_ps[row], 0) * with_step
        causes = shares.take(row, axis=0) * (first_ps - prefill_ps)[:, None]
        causes[:, _PREFILL] += prefill_ps
        causes[np.arange(len(row)), cause.astype(np.int64)] += wait_ps - copy_ps
        causes[:, _KV_COPIES] += copy_ps
        self._metrics.statistics.latencies["itl"].add(first_ps + wait_ps, count.copy())
        self._metrics.statistics.token_causes.add(causes, count)

    def _flush_later_gaps(self, rows: Rows, shares: Floats) -> None:
        """Records the gaps between tokens within each fast-forwarded series."""
        later = (rows.steps - 1).astype(np.int64)
        row = np.repeat(np.arange(len(later)), later)
        index = np.arange(len(row)) - (np.cumsum(later) - later)[row] + 1
        gaps_ps = rows.middle_ps[row] + rows.slope_ps[row] * (index - later[row] / 2)
        mean_ps = rows.middle_ps + rows.slope_ps / 2
        self._metrics.statistics.latencies["itl"].add(gaps_ps, rows.decodes[row])
        self._metrics.statistics.token_causes.add(shares * mean_ps[:, None], rows.decodes * later)

    def _flush_first_tokens(self, causes: Floats, ends_ps: Floats) -> None:
        """Divides each time to first token among its causes.

        The steps since the request's admission bring their own causes. The rest of the time is outage or queueing.
        """
        so_far = np.vstack([self._causes_so_far, causes, self._carried_causes])
        running = so_far[: len(causes) + 1]
        self._causes_so_far = np.cumsum(running, axis=0, out=running)[-1]
        ends_ps = np.append(self._last_end_ps, ends_ps)  # A rank's token may be recorded after its step was flushed.
        self._last_end_ps = ends_ps[-1]
        if self._first_tokens:
            admitted, ended, latency_ps = np.frombuffer(self._first_tokens).reshape(-1, 3).T
            served = np.maximum(so_far[ended.astype(np.int64)] - so_far[admitted.astype(np.int64)], 0)
            # The steps of a pipeline overlap, so they can add up to more than the latency.
            served *= np.minimum(latency_ps / np.maximum(served.sum(axis=1), 1), 1)[:, None]
            waited_ps = np.maximum(latency_ps - served.sum(axis=1), 0)
            token_ps = ends_ps[ended.astype(np.int64)]
            down_ps = time_within(self._metrics.outages_ps, token_ps - latency_ps, token_ps)
            held_ps = np.clip(down_ps - served[:, _FAULTS], 0, waited_ps)
            served[:, _FAULTS] += held_ps
            served[:, _QUEUEING] += waited_ps - held_ps
            self._metrics.statistics.first_token_causes.add(served, np.ones(len(served)))
        self._carried_causes = so_far[list(self._admitted.values())]
        self._admitted = dict(zip(self._admitted, range(-len(self._admitted), 0), strict=True))
        self._first_tokens = array("d")
