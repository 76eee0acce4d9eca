"""A log of one engine's steps. Writing costs a few appends; the sums are done in bulk."""

import numpy as np

from v7xsim.metrics.counters import CAUSES
from v7xsim.metrics.distribution import Floats
from v7xsim.metrics.entries import (
    BANK_COLUMNS,
    CAUSE_COLUMNS,
    CORRUPT_COLUMN,
    FLAGGED_COLUMN,
    SAMPLED_COLUMNS,
    Cost,
)
from v7xsim.metrics.statistics import Books

ROWS_HELD = 2048
_ROW_FIELDS = 12
_QUEUEING = CAUSES.index("queueing")
_NOTHING = Cost()
_NOTHING.count(0, 0.0)


class Ledger:
    def __init__(self, books: Books) -> None:
        self._books = books
        books.entries.unit("descriptors")  # so that entry 0 exists
        self.rows = 0
        self._first_row = 0
        self._entries: list[int] = []
        self._weights: list[float] = []
        self._fields: list[float] = []
        self._gaps: list[float] = []
        self._admitted: list[tuple[int, int]] = []
        self._first_tokens: list[tuple[int, int, float]] = []
        self._causes_at_admission: dict[int, Floats] = {}
        self._causes_so_far = np.zeros(len(CAUSES))
        self._metered = (0, 0)
        self._activity = np.zeros(BANK_COLUMNS.stop - SAMPLED_COLUMNS.start)

    def steps(
        self,
        start_ps: int,
        end_ps: int,
        cost: Cost,
        steps: int,
        slope_ps: float,
        decodes: int,
        tokens: int,
        waiting: int,
        running: int,
    ) -> None:
        """A stretch of like steps: `cost` is the middle one's, and each takes `slope_ps` more than the last."""
        prefill = cost.prefill or _NOTHING
        own = cost if cost.entries else _NOTHING
        self._entries += own.entries
        self._entries += prefill.entries
        self._weights += own.weights
        self._weights += prefill.weights
        self._fields += (
            start_ps,
            end_ps,
            steps,
            cost.time_ps,
            slope_ps,
            decodes,
            tokens,
            waiting,
            running,
            len(own.entries),
            len(prefill.entries),
            prefill.time_ps,
        )
        self.rows += 1

    def gap(self, gap_ps: float, count: int, other_ps: float, other_cause: int) -> None:
        """Token gaps that ended with the first step of the last stretch, `other_ps` not due to its decodes."""
        self._gaps += (self.rows - 1 - self._first_row, gap_ps, count, other_ps, other_cause)

    def admitted(self, request: int) -> None:
        self._admitted.append((request, self.rows - self._first_row))

    def first_token(self, request: int, latency_ps: float) -> None:
        """A latency of 0 forgets a request that ended without a token."""
        self._first_tokens.append((request, self.rows - self._first_row, latency_ps))

    @property
    def is_full(self) -> bool:
        return self.rows - self._first_row >= ROWS_HELD

    def take_activity(self) -> Floats:
        """The sampled counters and bank bytes since the last call, for the power model."""
        self._meter()
        activity, self._activity = self._activity, np.zeros_like(self._activity)
        return activity

    def _meter(self) -> None:
        first_entry, first_field = self._metered
        if first_field < len(self._fields):
            fields = np.array(self._fields[first_field:], float).reshape(-1, _ROW_FIELDS)
            times = np.repeat(fields[:, 2], (fields[:, 9] + fields[:, 10]).astype(np.int64))
            uses = np.bincount(self._entries[first_entry:], times * self._weights[first_entry:])
            self._activity += uses @ self._books.entries.columns[: len(uses), SAMPLED_COLUMNS.start : BANK_COLUMNS.stop]
            self._metered = (len(self._entries), len(self._fields))

    def settle(self) -> None:
        """Moves the log into the run's statistics."""
        self._meter()
        causes = self._settle_steps() if self._fields else np.zeros((0, len(CAUSES)))
        self._settle_first_tokens(causes)
        self._entries, self._weights, self._fields, self._gaps = [], [], [], []
        self._first_row, self._metered = self.rows, (0, 0)

    def _settle_steps(self) -> Floats:
        books = self._books
        fields = np.array(self._fields, float).reshape(-1, _ROW_FIELDS)
        start, end, steps, time_ps, slope_ps, decodes, tokens, waiting, running = fields[:, :9].T
        lengths = fields[:, 9:11].astype(np.int64).ravel()
        entries, weights = np.array(self._entries), np.array(self._weights, float)

        # Parts alternate: a stretch's decodes, then what its prefill added.
        part = np.repeat(np.arange(len(lengths)), lengths)
        known = len(books.entries.counters)
        uses = np.bincount(entries + known * (part % 2), weights * steps[part // 2], 2 * known)
        books.statistics.use(uses.reshape(2, known).astype(np.float64))
        terms = books.entries.columns[entries]
        terms *= weights[:, None]
        parts = np.add.reduceat(terms, np.cumsum(lengths) - lengths)
        sums = (parts[0::2] + parts[1::2]) * steps[:, None]

        tokens = tokens * steps
        gauges = [tokens, waiting * (end - start), running * (end - start), end - start]
        books.timeline.spread(
            start, end, np.column_stack([sums[:, SAMPLED_COLUMNS.start : BANK_COLUMNS.stop], *gauges])
        )
        books.statistics.output_tokens += round(tokens.sum())
        books.tokens_corrupted += round(tokens[sums[:, CORRUPT_COLUMN] > 1e-6].sum())
        books.tokens_flagged += round(tokens[sums[:, FLAGGED_COLUMN] > 1e-6].sum())
        shares = _shares(parts[0::2, CAUSE_COLUMNS])
        self._settle_first_gaps(shares)
        self._settle_later_gaps(shares, steps, time_ps, slope_ps, decodes)
        causes: Floats = _shares(sums[:, CAUSE_COLUMNS]) * (end - start)[:, None]
        return causes

    def _settle_first_gaps(self, shares: Floats) -> None:
        row, gap_ps, count, other_ps, other_cause = np.array(self._gaps, float).reshape(-1, 5).T
        other_ps = np.clip(other_ps, 0, gap_ps)
        causes = shares[row.astype(np.int64)] * (gap_ps - other_ps)[:, None]
        causes[np.arange(len(row)), other_cause.astype(np.int64)] += other_ps
        self._books.statistics.latencies["itl"].add(gap_ps.copy(), count.copy())
        self._books.statistics.token_causes.add(causes, count)

    def _settle_later_gaps(
        self, shares: Floats, steps: Floats, time_ps: Floats, slope_ps: Floats, decodes: Floats
    ) -> None:
        later = (steps - 1).astype(np.int64)
        row = np.repeat(np.arange(len(later)), later)
        index = np.arange(len(row)) - (np.cumsum(later) - later)[row] + 1
        gaps_ps = time_ps[row] + slope_ps[row] * (index - later[row] / 2)
        self._books.statistics.latencies["itl"].add(gaps_ps, decodes[row])
        self._books.statistics.token_causes.add(shares * (time_ps + slope_ps / 2)[:, None], decodes * later)

    def _settle_first_tokens(self, causes: Floats) -> None:
        so_far = np.cumsum(np.vstack([self._causes_so_far, causes]), axis=0)
        self._causes_so_far = so_far[-1]
        self._causes_at_admission.update((request, so_far[row]) for request, row in self._admitted)
        if self._first_tokens:
            requests, rows, latencies = zip(*self._first_tokens, strict=True)
            served = so_far[list(rows)] - np.array([self._causes_at_admission.pop(request) for request in requests])
            latency_ps = np.array(latencies, float)
            served[:, _QUEUEING] += np.maximum(latency_ps - served.sum(axis=1), 0)
            self._books.statistics.first_token_causes.add(np.maximum(served, 0), np.sign(latency_ps))
        self._admitted, self._first_tokens = [], []


def _shares(causes_ps: Floats) -> Floats:
    # A difference of two probes can leave a cause a hair below zero.
    kept = np.maximum(causes_ps, 0)
    shares: Floats = kept / np.maximum(kept.sum(axis=1, keepdims=True), 1e-9)
    return shares
