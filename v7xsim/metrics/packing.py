"""Numbers as bytes, which are quick to join and which NumPy reads at a stroke."""

import operator
import struct
from array import array
from collections.abc import Callable

import numpy as np

TERM = np.dtype([("entry", np.int64), ("weight", np.float64)])
ROW_FIELDS = 11

term = struct.Struct("qd").pack
pairs = struct.Struct("qd").iter_unpack
four_terms = struct.Struct("qd" * 4).pack
join: Callable[[bytes, bytes], bytes] = operator.add
four_numbers = struct.Struct("4d").pack
pack_row = struct.Struct(f"{ROW_FIELDS}d").pack


def scaled(terms: bytes, factor: float) -> bytes:
    return b"".join([term(entry, weight * factor) for entry, weight in pairs(terms)])


def weighted_sum(terms: bytes, values: list[float]) -> float:
    """Adds up the terms' weights, each multiplied by the value of its entry. Raises IndexError if one has none."""
    result = 0.0
    for entry, weight in pairs(terms):
        result += weight * values[entry]
    return result


def add_weights(totals: "array[float]", terms: bytes, factor: float) -> None:
    """Adds each term's weight, times `factor`, to the total of its entry. `totals` grows if it is too short."""
    for entry, weight in pairs(terms):
        if entry >= len(totals):
            totals.extend([0.0] * (entry + 1 - len(totals)))
        totals[entry] += weight * factor
