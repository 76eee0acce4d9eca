"""A log of one engine's steps. Writing costs a few appends; the sums are done in bulk."""

import struct
from array import array

import numpy as np
from numpy.typing import NDArray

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
ACTIVITY_COLUMNS = slice(SAMPLED_COLUMNS.start, BANK_COLUMNS.stop)
PREFILL = CAUSES.index("prefill")

_ROW = struct.Struct("14d")
_QUEUEING = CAUSES.index("queueing")
_NOISE = 1e-3


class Ledger:
    def __init__(self, books: Books) -> None:
        self._books = books
        self._rows: list[bytes] = []
        self._entries, self._weights = array("q"), array("d")
        self._odd_gaps: list[float] = []
        self._admitted: list[tuple[int, int]] = []
        self._first_tokens: list[tuple[int, int, float]] = []
        self._causes_at_admission: dict[int, Floats] = {}
        self._causes_so_far = np.zeros(len(CAUSES))

    def steps(
        self,
        start_ps: float,
        end_ps: float,
        cost: Cost,
        steps: int,
        slope_ps: float,
        decodes: int,
        tokens: int,
        queued_ps: float,
        running: int,
        in_step: int,
        last_token_ps: float,
    ) -> None:
        """A stretch of like steps: `cost` is the middle one's, and each takes `slope_ps` more than the last.

        `in_step` of the decodes had their last token together, at `last_token_ps`. The others get an `odd_gap`.
        """
        if len(self._rows) == ROWS_HELD:
            self.settle()
        self._entries.fromlist(cost.entries)
        self._weights.fromlist(cost.weights)
        if cost.prefill_entries:
            self._entries.fromlist(cost.prefill_entries)
            self._weights.fromlist(cost.prefill_weights)
        self._rows.append(
            _ROW.pack(
                start_ps,
                end_ps - start_ps,
                steps,
                cost.time_ps,
                cost.prefill_ps,
                slope_ps,
                decodes,
                tokens,
                queued_ps,
                running,
                in_step,
                start_ps - last_token_ps,
                len(cost.entries),
                len(cost.prefill_entries),
            )
        )

    def odd_gap(self, count: int, waited_ps: float, cause: int, with_step: bool = True) -> None:
        """Token gaps that are a wait for that cause and then, unless told otherwise, the last stretch's first step."""
        self._odd_gaps += (len(self._rows) - 1, count, waited_ps, cause, with_step)

    def admitted(self, request: int) -> None:
        self._admitted.append((request, len(self._rows)))

    def first_token(self, request: int, latency_ps: float) -> None:
        """A latency of 0 forgets a request that ended without a token."""
        self._first_tokens.append((request, len(self._rows), latency_ps))

    def settle(self) -> None:
        """Moves the log into the run's statistics."""
        causes = self._settle_steps() if self._rows else np.zeros((0, len(CAUSES)))
        if self._rows or self._admitted or self._first_tokens:
            self._settle_first_tokens(causes)
        self._rows, self._entries, self._weights, self._odd_gaps = [], array("q"), array("d"), []

    def _settle_steps(self) -> Floats:
        books = self._books
        fields = np.frombuffer(b"".join(self._rows)).reshape(len(self._rows), -1).T
        start, length, steps, time_ps, prefill_ps, slope_ps, decodes, tokens, queued_ps, running = fields[:10]
        decode_part, prefill_part = self._expand(fields[12:].T.astype(np.int64).ravel(), steps)
        sums = (decode_part + prefill_part) * steps[:, None]

        tokens = tokens * steps
        gauges = [tokens, queued_ps, running * length, length]
        books.timeline.spread(start, start + length, np.column_stack([sums[:, ACTIVITY_COLUMNS], *gauges]))
        books.activity += sums[:, ACTIVITY_COLUMNS].sum(axis=0)
        books.statistics.output_tokens += round(tokens.sum())
        books.tokens_corrupted += round(tokens[sums[:, CORRUPT_COLUMN] > _NOISE].sum())
        books.tokens_flagged += round(tokens[sums[:, FLAGGED_COLUMN] > _NOISE].sum())

        shares = _shares(decode_part[:, CAUSE_COLUMNS])
        first_ps = length - (steps - 1) * (time_ps + slope_ps / 2)
        self._settle_first_gaps(shares, first_ps, prefill_ps, *fields[10:12])
        if (stretches := np.flatnonzero(steps > 1)).size:
            self._settle_later_gaps(*(each[stretches] for each in (shares, steps, time_ps, slope_ps, decodes)))
        causes: Floats = _shares(sums[:, CAUSE_COLUMNS]) * length[:, None]
        return causes

    def _expand(self, lengths: NDArray[np.int64], steps: Floats) -> tuple[Floats, Floats]:
        """The columns of each row's two parts. Parts alternate: a row's decodes, then what its prefill added."""
        entries, weights = np.array(self._entries), np.array(self._weights)
        known = len(self._books.entries)
        part = np.repeat(np.arange(len(lengths)), lengths)
        uses = np.bincount(entries + known * (part & 1), weights * steps[part >> 1], 2 * known)
        self._books.statistics.use(uses.reshape(2, known).astype(np.float64))
        parts = self._books.entries.sums(entries, weights, lengths)
        return parts[0::2], parts[1::2]

    def _settle_first_gaps(
        self, shares: Floats, first_ps: Floats, prefill_ps: Floats, in_step: Floats, waited_ps: Floats
    ) -> None:
        """Decodes that are in step wait only while prefill has the chips."""
        rows = np.flatnonzero(in_step)
        usual = np.array([rows, in_step[rows], waited_ps[rows], np.full(len(rows), PREFILL), np.ones(len(rows))])
        row, count, waited_ps, cause, with_step = np.hstack([usual, np.array(self._odd_gaps).reshape(-1, 5).T])
        rows = row.astype(np.int64)
        prefill_ps = np.maximum(prefill_ps[rows], 0) * with_step
        causes = shares[rows] * (first_ps[rows] * with_step - prefill_ps)[:, None]
        causes[:, PREFILL] += prefill_ps
        causes[np.arange(len(rows)), cause.astype(np.int64)] += waited_ps
        self._books.statistics.latencies["itl"].add(first_ps[rows] * with_step + waited_ps, count.copy())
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
