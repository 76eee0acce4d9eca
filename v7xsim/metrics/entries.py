"""Remembered sets of counters. A step's cost is a weighted sum of them, expanded only when needed."""

from collections.abc import Mapping, Sequence

import numpy as np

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

_COLUMN_OF_NAME = {name: SAMPLED_COLUMNS.start + index for index, name in enumerate(SAMPLED)} | {
    "stale_loads": CORRUPT_COLUMN,
    "garbage_loads": CORRUPT_COLUMN,
    "ecc_safe_values": FLAGGED_COLUMN,
}
_COLUMN_OF_CAUSE = {cause: index for index, cause in enumerate(CAUSES)}


class Entries:
    def __init__(self) -> None:
        self.counters: list[Mapping[Key, float]] = []
        self.columns: Floats = np.zeros((64, FLAGGED_COLUMN + 1))
        self._units: dict[Key, int] = {}

    def add(self, counters: Mapping[Key, float]) -> int:
        entry = len(self.counters)
        self.counters.append(counters)
        if entry == len(self.columns):
            self.columns = np.concatenate([self.columns, np.zeros_like(self.columns)])
        row = [0.0] * self.columns.shape[1]
        for key, value in counters.items():
            if isinstance(key, str):
                if key in _COLUMN_OF_NAME:
                    row[_COLUMN_OF_NAME[key]] += value
            elif key[0] == "time":
                row[_COLUMN_OF_CAUSE[key[2]]] += value
            elif key[0] == "bank":
                row[BANK_COLUMNS.start + key[1]] += value
        self.columns[entry] = row
        return entry

    def unit(self, key: Key) -> int:
        """The entry that counts 1 under `key`."""
        if key not in self._units:
            self._units[key] = self.add({key: 1.0})
        return self._units[key]

    def expand(self, entries: Sequence[int], weights: Sequence[float]) -> Counters:
        counters = new_counters()
        for entry, weight in zip(entries, weights, strict=True):
            if weight:
                add_into(counters, self.counters[entry], weight)
        return counters

    def bank_bytes(self, entries: Sequence[int], weights: Sequence[float]) -> Floats:
        sums: Floats = np.asarray(weights) @ self.columns[entries, BANK_COLUMNS]
        return sums


class Cost:
    """One step: its time, and its counters as weighted entries.

    What a step's prefill adds to its decodes is kept apart, which tells the two phases apart in results.
    """

    __slots__ = ("entries", "prefill", "time_ps", "weights")

    def __init__(self) -> None:
        self.time_ps = 0.0
        self.entries: list[int] = []
        self.weights: list[float] = []
        self.prefill: Cost | None = None

    @property
    def total_ps(self) -> float:
        return self.time_ps + self.prefill.time_ps if self.prefill else self.time_ps

    def count(self, entry: int, amount: float) -> None:
        self.entries.append(entry)
        self.weights.append(amount)

    def spend(self, entry: int, time_ps: float) -> None:
        self.time_ps += time_ps
        self.entries.append(entry)
        self.weights.append(time_ps)

    def include(self, other: "Cost", times: float = 1) -> None:
        self.time_ps += other.time_ps * times
        self.entries += other.entries
        self.weights += other.weights if times == 1 else [weight * times for weight in other.weights]

    def prefill_part(self) -> "Cost":
        if self.prefill is None:
            self.prefill = Cost()
        return self.prefill

    def whole(self) -> tuple[list[int], list[float]]:
        if self.prefill is None:
            return self.entries, self.weights
        return self.entries + self.prefill.entries, self.weights + self.prefill.weights
