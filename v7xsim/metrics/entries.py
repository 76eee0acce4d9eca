"""Remembered sets of counters. A step's cost is a weighted sum of them, expanded only when needed."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from v7xsim.memo import Memo
from v7xsim.metrics.cost import Cost, Terms
from v7xsim.metrics.counters import CAUSES, Counters, Key, add_into, new_counters
from v7xsim.metrics.distribution import Floats
from v7xsim.metrics.packing import TERM

# Each column costs time in every step. So on a chip with more banks than this, bank 8 shares the column of bank 0, bank
# 9 that of bank 1, and so on. The totals of a run are still kept for every bank.
SAMPLED_BANKS = 8
_TERMS_AT_ONCE = 2048  # The columns of this many terms fit in a processor's cache.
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
BANK_COLUMNS = slice(SAMPLED_COLUMNS.stop, SAMPLED_COLUMNS.stop + SAMPLED_BANKS)
PORT_COLUMN = BANK_COLUMNS.stop
ENERGY_COLUMN = PORT_COLUMN + 1
ACTIVITY_COLUMNS = slice(SAMPLED_COLUMNS.start, ENERGY_COLUMN + 1)
CORRUPT_COLUMN = ACTIVITY_COLUMNS.stop
FLAGGED_COLUMN = CORRUPT_COLUMN + 1
LINKS_BUSY_COLUMN = FLAGGED_COLUMN + 1

_COLUMN_OF_NAME = {name: SAMPLED_COLUMNS.start + index for index, name in enumerate(SAMPLED)} | {
    "stale_loads": CORRUPT_COLUMN,
    "garbage_loads": CORRUPT_COLUMN,
    "ecc_safe_values": FLAGGED_COLUMN,
}
_COLUMN_OF_CAUSE = {cause: index for index, cause in enumerate(CAUSES)}
_COLUMN_OF_FAMILY = {"port_bytes": PORT_COLUMN, "energy": ENERGY_COLUMN, "links_busy": LINKS_BUSY_COLUMN}


def _column_of(key: Key) -> int | None:
    if isinstance(key, str):
        return _COLUMN_OF_NAME.get(key)
    if key[0] == "time":
        return _COLUMN_OF_CAUSE[key[2]]
    if key[0] == "bank":
        return BANK_COLUMNS.start + int(key[1]) % SAMPLED_BANKS
    return _COLUMN_OF_FAMILY.get(key[0])


_COLUMN_OF_KEY = Memo(_column_of)


class Entries:
    def __init__(self) -> None:
        self.columns: Floats = np.zeros((64, LINKS_BUSY_COLUMN + 1))
        self._counters: list[Mapping[Key, float]] = []
        self._blends: dict[int, list[tuple[int, float]]] = {}
        self._units: dict[Key, int] = {}

    def __len__(self) -> int:
        return len(self._counters)

    def add(self, counters: Mapping[Key, float]) -> int:
        row = [0.0] * self.columns.shape[1]
        for key, value in counters.items():
            if (column := _COLUMN_OF_KEY[key]) is not None:
                row[column] += value
        return self._append(counters, np.array(row))

    def blend(self, terms: Iterable[tuple[int, float]]) -> int:
        """One entry for a weighted sum of earlier ones."""
        self._blends[len(self)] = terms = list(terms)
        entries, weights = [entry for entry, _ in terms], np.array([weight for _, weight in terms], float)
        return self._append({}, weights @ self.columns.take(entries, axis=0))

    def unit(self, key: Key) -> int:
        """The entry that counts 1 under `key`."""
        if key not in self._units:
            self._units[key] = self.add({key: 1.0})
        return self._units[key]

    def contents(self, entry: int) -> tuple[Mapping[Key, float], list[tuple[int, float]]]:
        """Returns an entry's own counters, and the terms that it blends. One of the two is empty."""
        return self._counters[entry], self._blends.get(entry, [])

    def expand(self, terms: Iterable[tuple[int, float]]) -> Counters:
        uses: dict[int, float] = defaultdict(float)
        terms = [term for term in terms if term[1]]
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

    def table(self, keys: Sequence[Key]) -> Floats:
        """What each entry counts under each of the keys."""
        table = np.array([[counters.get(key, 0.0) for key in keys] for counters in self._counters])
        for entry, terms in self._blends.items():
            table[entry] = np.dot([weight for _, weight in terms], table.take([part for part, _ in terms], axis=0))
        return table

    def sums(self, entries: NDArray[np.int64], weights: Floats, lengths: NDArray[np.int64]) -> Floats:
        """The columns of many weighted sums, whose terms lie end to end. Sums of one length are one product."""
        sums, starts = np.zeros((len(lengths), self.columns.shape[1])), np.cumsum(lengths) - lengths
        for length in np.flatnonzero(np.bincount(lengths)[1:]) + 1:
            alike, at_once = np.flatnonzero(lengths == length), _TERMS_AT_ONCE // length + 1
            for first in range(0, len(alike), at_once):
                some = alike[first : first + at_once]
                terms = starts[some, None] + np.arange(length)
                parts = self.columns.take(entries.take(terms), axis=0)
                sums[some] = np.matmul(weights.take(terms)[:, None], parts)[:, 0]
        return sums

    def sum(self, terms: Terms) -> Floats:
        """The columns of one weighted sum."""
        table = np.frombuffer(terms, TERM)
        columns: Floats = table["weight"] @ self.columns.take(table["entry"], axis=0)
        return columns

    def links_busy_ps(self, cost: Cost) -> float:
        """The time for which a step with this cost keeps its links busy."""
        return float(self.sum(cost.whole())[LINKS_BUSY_COLUMN])

    def _append(self, counters: Mapping[Key, float], row: Floats) -> int:
        entry = len(self)
        if entry == len(self.columns):
            self.columns = np.concatenate([self.columns, np.zeros_like(self.columns)])
        self.columns[entry] = row
        self._counters.append(counters)
        return entry


def cause_shares(columns: Floats) -> Floats:
    """Each cause's share of the time, for each row. A difference of two probes can leave one a hair below zero."""
    kept = np.maximum(columns[..., CAUSE_COLUMNS], 0)
    shares: Floats = kept / np.maximum(kept @ np.ones((len(CAUSES), 1)), 1e-9)
    return shares
