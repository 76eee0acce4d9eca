"""Turns one engine's log of steps into the run's statistics, many steps at a time."""

import numpy as np

from v7xsim.metrics.counters import CAUSES
from v7xsim.metrics.distribution import Floats
from v7xsim.metrics.entries import ACTIVITY_COLUMNS, CAUSE_COLUMNS, CORRUPT_COLUMN, FLAGGED_COLUMN
from v7xsim.metrics.statistics import Books
from v7xsim.metrics.step_log import KvMeter, Rows, StepLog

ROWS_HELD = 2048
PREFILL = CAUSES.index("prefill")

_QUEUEING = CAUSES.index("queueing")
_NOISE = 1e-3


class Ledger:
    def __init__(self, books: Books, meter: KvMeter) -> None:
        self._books = books
        self.log = StepLog(books.entries, meter)
        self._odd_gaps: list[float] = []
        self._first_tokens: list[float] = []
        # The row at which each request without a token was admitted; below 0, its place in the carried causes.
        self._admitted: dict[int, int] = {}
        self._carried_causes = np.zeros((0, len(CAUSES)))
        self._causes_so_far = np.zeros(len(CAUSES))

    def odd_gap(self, count: int, waited_ps: float, cause: int, with_step: bool = True) -> None:
        """Token gaps that are a wait for that cause and then, unless told otherwise, the last row's first step."""
        self._odd_gaps += (self.log.rows - 1, count, waited_ps, cause, with_step)

    def admitted(self, request: int) -> None:
        self._admitted[request] = self.log.rows

    def first_token(self, request: int, latency_ps: float) -> None:
        """A latency of 0 forgets a request that ended without a token."""
        self._first_tokens += (self._admitted.pop(request), self.log.rows, latency_ps)

    def count(self) -> None:
        """Brings the counters up to date. That is all that the power model needs, and far less work than settling."""
        books, uses = self._books, self.log.tally()
        books.statistics.use(uses)
        books.activity += (uses[0] + uses[1]) @ books.entries.columns[: uses.shape[1], ACTIVITY_COLUMNS]

    def settle(self) -> None:
        """Brings all the statistics up to date."""
        self.count()
        causes = self._settle_rows(*self.log.read()) if self.log.rows else np.zeros((0, len(CAUSES)))
        self._settle_first_tokens(causes)

    def _settle_rows(self, rows: Rows, decode_columns: Floats, prefill_columns: Floats) -> Floats:
        """Returns each row's time by cause."""
        books = self._books
        sums = (decode_columns + prefill_columns) * rows.steps[:, None]
        tokens = rows.tokens * rows.steps
        gauges = [tokens, rows.queued_ps, rows.running * rows.length_ps, rows.length_ps]
        amounts = np.column_stack([sums[:, ACTIVITY_COLUMNS], *gauges])
        books.timeline.spread(rows.start_ps, rows.start_ps + rows.length_ps, amounts)
        books.statistics.output_tokens += round(tokens.sum())
        books.tokens_corrupted += round(tokens[sums[:, CORRUPT_COLUMN] > _NOISE].sum())
        books.tokens_flagged += round(tokens[sums[:, FLAGGED_COLUMN] > _NOISE].sum())

        shares = _shares(decode_columns[:, CAUSE_COLUMNS])
        self._settle_first_gaps(rows, shares)
        if (stretches := np.flatnonzero(rows.steps > 1)).size:
            self._settle_later_gaps(Rows._make(field[stretches] for field in rows), shares[stretches])
        causes: Floats = _shares(sums[:, CAUSE_COLUMNS]) * rows.length_ps[:, None]
        return causes

    def _settle_first_gaps(self, rows: Rows, shares: Floats) -> None:
        usual = np.flatnonzero(rows.in_step)
        nothing = np.zeros(len(usual))
        gaps = [usual, rows.in_step[usual], nothing, nothing, nothing + 1], np.reshape(self._odd_gaps, (-1, 5)).T
        self._odd_gaps = []
        places, count, waited_ps, cause, with_step = np.hstack(gaps)
        row = places.astype(np.int64)
        first_ps = (rows.length_ps - (rows.steps - 1) * (rows.middle_ps + rows.slope_ps / 2))[row] * with_step
        prefill_ps = np.maximum(rows.prefill_ps[row], 0) * with_step
        causes = shares.take(row, axis=0) * (first_ps - prefill_ps)[:, None]
        causes[:, PREFILL] += prefill_ps
        causes[np.arange(len(row)), cause.astype(np.int64)] += waited_ps
        self._books.statistics.latencies["itl"].add(first_ps + waited_ps, count.copy())
        self._books.statistics.token_causes.add(causes, count)

    def _settle_later_gaps(self, rows: Rows, shares: Floats) -> None:
        later = (rows.steps - 1).astype(np.int64)
        row = np.repeat(np.arange(len(later)), later)
        index = np.arange(len(row)) - (np.cumsum(later) - later)[row] + 1
        gaps_ps = rows.middle_ps[row] + rows.slope_ps[row] * (index - later[row] / 2)
        mean_ps = rows.middle_ps + rows.slope_ps / 2
        self._books.statistics.latencies["itl"].add(gaps_ps, rows.decodes[row])
        self._books.statistics.token_causes.add(shares * mean_ps[:, None], rows.decodes * later)

    def _settle_first_tokens(self, causes: Floats) -> None:
        so_far = np.vstack([self._causes_so_far, causes, self._carried_causes])
        running = so_far[: len(causes) + 1]
        self._causes_so_far = np.cumsum(running, axis=0, out=running)[-1]
        if self._first_tokens:
            admitted, ended, latency_ps = np.array(self._first_tokens, float).reshape(-1, 3).T
            served = so_far[ended.astype(np.int64)] - so_far[admitted.astype(np.int64)]
            served[:, _QUEUEING] += np.maximum(latency_ps - served.sum(axis=1), 0)
            self._books.statistics.first_token_causes.add(np.maximum(served, 0), np.sign(latency_ps))
        self._carried_causes = so_far[list(self._admitted.values())]
        self._admitted = dict(zip(self._admitted, range(-len(self._admitted), 0), strict=True))
        self._first_tokens = []


def _shares(causes_ps: Floats) -> Floats:
    # A difference of two probes can leave a cause a hair below zero.
    kept = np.maximum(causes_ps, 0)
    shares: Floats = kept / np.maximum(kept @ np.ones((len(CAUSES), 1)), 1e-9)
    return shares
