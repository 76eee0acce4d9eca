"""A log of one replica's recent steps. Rows are appended as packed bytes, and read back together as NumPy columns."""

from array import array
from typing import NamedTuple

import numpy as np

from v7xsim.metrics import packing
from v7xsim.metrics.cost import Cost
from v7xsim.metrics.distribution import Floats
from v7xsim.metrics.entries import Entries

_PARTS = 3  # the parts of a cost: decode, prefill and set-up


class Rows(NamedTuple):
    """The columns of the log. Each row is one step, or a fast-forwarded series of steps."""

    start_ps: Floats
    length_ps: Floats
    steps: Floats
    slope_ps: Floats  # how much longer each step takes than the one before
    decodes: Floats
    tokens: Floats  # the tokens that each step yields
    middle_ps: Floats  # the time of the middle step, without set-up
    prefill_ps: Floats


class StepLog:
    def __init__(self, entries: Entries) -> None:
        self._entries = entries
        self.rows = 0  # since the last `read`
        self._fields, self._terms = bytearray(), bytearray()
        self._decode_uses, self._prefill_uses = array("d"), array("d")  # by entry, since the last `tally`

    def write(
        self, start_ps: float, length_ps: float, steps: int, slope_ps: float, decodes: int, tokens: int, cost: Cost
    ) -> None:
        """Appends a row: the fields of `Rows`, followed by the size of each part of the cost."""
        row = packing.pack_row(
            start_ps,
            length_ps,
            steps,
            slope_ps,
            decodes,
            tokens,
            cost.time_ps,
            cost.prefill_ps,
            len(cost.terms),
            len(cost.prefill_terms),
            len(cost.setup_terms),
        )
        self._fields.extend(row)
        self._terms.extend(cost.terms)
        self._terms.extend(cost.prefill_terms)
        self._terms.extend(cost.setup_terms)
        packing.add_weights(self._decode_uses, cost.terms, steps)
        packing.add_weights(self._prefill_uses, cost.prefill_terms, 1.0)
        packing.add_weights(self._decode_uses, cost.setup_terms, 1.0)
        self.rows += 1

    def tally(self) -> Floats:
        """Returns the total weight of each entry in the rows since the last tally.

        The first line of the result is for decode and set-up, and the second for prefill.
        """
        totals = np.zeros((2, len(self._entries)))
        for line, uses in zip(totals, (self._decode_uses, self._prefill_uses), strict=True):
            counted = np.frombuffer(uses)
            line[: len(counted)], counted[:] = counted, 0.0
        return totals

    def read(self) -> tuple[Rows, Floats, Floats, Floats]:
        """Removes and returns all rows, with the counter columns of each part of their cost."""
        rows = np.frombuffer(self._fields).reshape(-1, packing.ROW_FIELDS)
        terms = np.frombuffer(self._terms, packing.TERM)
        self.rows, self._fields, self._terms = 0, bytearray(), bytearray()
        lengths = (rows[:, -_PARTS:] / packing.TERM.itemsize).astype(np.int64).ravel()
        parts = self._entries.sums(terms["entry"].copy(), terms["weight"].copy(), lengths)
        return Rows(*rows[:, :-_PARTS].T.copy()), parts[0::_PARTS], parts[1::_PARTS], parts[2::_PARTS]
