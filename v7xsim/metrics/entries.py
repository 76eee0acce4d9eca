"""Remembered sets of counters. A step's cost is a weighted sum of them, expanded only when needed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from v7xsim.metrics.counters import CAUSES, Counters, Key, add_into, new_counters
from v7xsim.metrics.distribution import Floats

MAX_BANKS = 8
SAMPLED = (
    "CAR_COUNTER_TENSORCORE_ACTIVE_CYCLES",
    "CAR_COUNTER_MXU_ACTIVE_CYCLES",
    "CAR_COUNTER_DISPATCH_REJECT",
    "CAR_COUNTER_ARBITRATION_STALL",
    "EXECUTION_STALL_CYCLES",
)

# The few counters that are wanted for each step, and not only in total, have a column each.
CAUSE_COLUMNS = slice(0, len(CAUSES))
SAMPLED_COLUMNS = slice(CAUSE_COLUMNS.stop, CAUSE_COLUMNS.stop + len(SAMPLED))
BANK_COLUMNS = slice(SAMPLED_COLUMNS.stop, SAMPLED_COLUMNS.stop + MAX_BANKS)
CORRUPT_COLUMN = BANK_COLUMNS.stop
FLAGGED_COLUMN = CORRUPT_COLUMN + 1

_SUMS_IN_CACHE = 128
_COLUMN_OF_NAME = {name: SAMPLED_COLUMNS.start + index for index, name in enumerate(SAMPLED)} | {
    "stale_loads": CORRUPT_COLUMN,
    "garbage_loads": CORRUPT_COLUMN,
    "ecc_safe_values": FLAGGED_COLUMN,
}
_COLUMN_OF_CAUSE = {cause: index for index, cause in enumerate(CAUSES)}


class Entries:
    def __init__(self) -> None:
        self.columns: Floats = np.zeros((64, FLAGGED_COLUMN + 1))
        self._counters: list[Mapping[Key, float]] = []
        self._blends: dict[int, list[tuple[int, float]]] = {}
        self._units: dict[Key, int] = {}

    def __len__(self) -> int:
        return len(self._counters)

    def add(self, counters: Mapping[Key, float]) -> int:
        row = [0.0] * self.columns.shape[1]
        for key, value in counters.items():
            if isinstance(key, str):
                if key in _COLUMN_OF_NAME:
                    row[_COLUMN_OF_NAME[key]] += value
            elif key[0] == "time":
                row[_COLUMN_OF_CAUSE[key[2]]] += value
            elif key[0] == "bank":
                row[BANK_COLUMNS.start + key[1]] += value
        return self._append(counters, np.array(row))

    def blend(self, entries: Sequence[int], weights: Sequence[float]) -> int:
        """One entry for a weighted sum of earlier ones."""
        self._blends[len(self)] = list(zip(entries, weights, strict=True))
        return self._append({}, np.asarray(weights, float) @ self.columns[list(entries)])

    def unit(self, key: Key) -> int:
        """The entry that counts 1 under `key`."""
        if key not in self._units:
            self._units[key] = self.add({key: 1.0})
        return self._units[key]

    def expand(self, entries: Iterable[int], weights: Iterable[float]) -> Counters:
        uses: dict[int, float] = defaultdict(float)
        terms = [term for term in zip(entries, weights, strict=True) if term[1]]
        while terms:
            entry, weight = terms.pop()
            if entry in self._blends:
                terms += [(part, share * weight) for part, share in self._blends[entry]]
            else:
                uses[entry] += weight
        counters = new_counters()
        for entry, weight in uses.items():
            add_into(counters, self._counters[entry], weight)
        return counters

    def sums(self, entries: NDArray[np.int64], weights: Floats, lengths: NDArray[np.int64]) -> Floats:
        """The columns of many weighted sums, whose terms lie end to end. Sums of one length are one product."""
        sums, starts = np.zeros((len(lengths), self.columns.shape[1])), np.cumsum(lengths) - lengths
        for length in np.flatnonzero(np.bincount(lengths)):
            alike = np.flatnonzero(lengths == length)
            for first in range(0, len(alike) if length else 0, _SUMS_IN_CACHE):
                block = alike[first : first + _SUMS_IN_CACHE]
                terms = starts[block, None] + np.arange(length)
                sums[block] = (weights[terms][:, None] @ self.columns.take(entries[terms], axis=0))[:, 0]
        return sums

    def bank_bytes(self, entries: Sequence[int], weights: Sequence[float]) -> Floats:
        sums: Floats = np.asarray(weights) @ self.columns[entries, BANK_COLUMNS]
        return sums

    def _append(self, counters: Mapping[Key, float], row: Floats) -> int:
        entry = len(self)
        if entry == len(self.columns):
            self.columns = np.concatenate([self.columns, np.zeros_like(self.columns)])
        self.columns[entry] = row
        self._counters.append(counters)
        return entry


class Cost:
    """One step: its time, and its counters as weighted entries.

    What a step's prefill adds to its decodes is kept apart, which tells the two phases apart in results.
    """

    __slots__ = ("entries", "prefill_entries", "prefill_ps", "prefill_weights", "time_ps", "weights")

    def __init__(self) -> None:
        self.time_ps = self.prefill_ps = 0.0  # the whole, and the prefill's part of it
        self.entries: list[int] = []
        self.weights: list[float] = []
        self.prefill_entries: list[int] = []
        self.prefill_weights: list[float] = []

    def count(self, entry: int, amount: float) -> None:
        self.entries.append(entry)
        self.weights.append(amount)

    def spend(self, entry: int, time_ps: float) -> None:
        self.time_ps += time_ps
        self.entries.append(entry)
        self.weights.append(time_ps)

    def add_prefill(self, entries: Iterable[int], weights: Iterable[float], time_ps: float) -> None:
        self.time_ps += time_ps
        self.prefill_ps += time_ps
        self.prefill_entries += entries
        self.prefill_weights += weights

    def include(self, other: "Cost") -> None:
        self.time_ps += other.time_ps - other.prefill_ps
        self.entries += other.entries
        self.weights += other.weights
        self.add_prefill(other.prefill_entries, other.prefill_weights, other.prefill_ps)

    def whole(self) -> tuple[list[int], list[float]]:
        return [*self.entries, *self.prefill_entries], [*self.weights, *self.prefill_weights]
