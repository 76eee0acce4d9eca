"""A step's cost: its time, and its counters as *terms*, each a remembered entry and a weight.

Terms are packed into bytes, so a part of a step that recurs is built once, and NumPy reads many steps at a stroke.
"""

import struct
from collections.abc import Iterator

import numpy as np

Terms = bytes
Part = tuple[Terms, float]  # of a step, with its time in ps
# A place in a table: the first of four entries, and the x and y that weigh them by 1, x, y and x·y.
Place = tuple[float, float, float]

TERM = np.dtype([("entry", np.int64), ("weight", np.float64)])
_TERM, _FOUR_TERMS = struct.Struct("qd"), struct.Struct("qd" * 4)

term = _TERM.pack


def terms_at(entry: float, x: float, y: float) -> Terms:
    first = int(entry)
    return _FOUR_TERMS.pack(first, 1.0, first + 1, x, first + 2, y, first + 3, x * y)


def pairs(terms: Terms) -> Iterator[tuple[int, float]]:
    return _TERM.iter_unpack(terms)


def negated(part: Part) -> Part:
    return b"".join(term(entry, -weight) for entry, weight in pairs(part[0])), -part[1]


class Cost:
    """What a step's prefill adds to its decodes is kept apart, which tells the two phases apart in results."""

    __slots__ = ("prefill_ps", "prefill_terms", "streams", "terms", "time_ps")

    def __init__(self) -> None:
        self.terms = self.prefill_terms = b""
        self.time_ps = self.prefill_ps = 0.0  # the whole, and the prefill's part of it
        # If the terms leave the decodes' KV to the step log: the step's number, and a place for each kind of layer.
        self.streams: tuple[float, ...] = ()

    def count(self, entry: int, amount: float) -> None:
        self.terms += term(entry, amount)

    def spend(self, entry: int, time_ps: float) -> None:
        self.time_ps += time_ps
        self.terms += term(entry, time_ps)

    def add(self, terms: Terms, time_ps: float) -> None:
        self.time_ps += time_ps
        self.terms += terms

    def add_prefill(self, terms: Terms, time_ps: float) -> None:
        self.time_ps += time_ps
        self.prefill_ps += time_ps
        self.prefill_terms += terms

    def include(self, other: "Cost") -> None:
        self.add(other.terms, other.time_ps - other.prefill_ps)
        self.add_prefill(other.prefill_terms, other.prefill_ps)

    def whole(self) -> Terms:
        return self.terms + self.prefill_terms
