"""One engine's recent steps. Writing one is a few appends; they are read back together, as columns."""

import struct
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from v7xsim.metrics.cost import TERM, Cost, Terms
from v7xsim.metrics.distribution import Floats
from v7xsim.metrics.entries import Entries


class KvMeter(NamedTuple):
    """How the log counts the KV traffic that a step's terms leave out."""

    copy_entries: list[int]  # for each row's `resizes` and `copied`
    layer_kinds: int  # each has a place in a cost's `streams`
    read_entries: list[int]
    read_bases: list[float]  # kept up to date by the KV cache: a step reads base + rate × its number
    read_rates: list[float]


class Rows(NamedTuple):
    """Each row is a stretch of like steps. The engine gives the fields up to `in_step`, and the cost the others."""

    start_ps: Floats
    length_ps: Floats
    steps: Floats
    slope_ps: Floats  # what each step takes more than the last
    decodes: Floats
    tokens: Floats  # that each step yields
    queued_ps: Floats  # summed over the requests that waited
    running: Floats
    in_step: Floats  # the decodes whose last token came just as the stretch began
    middle_ps: Floats  # the time of the middle step
    prefill_ps: Floats


class _Block(NamedTuple):
    """Some rows as arrays, each with the rows along its last axis."""

    fields: Floats
    metered: Floats  # the weights of the meter's entries
    stream_entries: NDArray[np.int64]
    stream_weights: Floats
    lengths: NDArray[np.int64]  # each row's count of decode terms, and then of prefill terms
    entries: NDArray[np.int64]
    weights: Floats


class StepLog:
    def __init__(self, entries: Entries, meter: KvMeter) -> None:
        self._entries = entries
        self._metered_entries = meter.copy_entries + meter.read_entries
        self._bases, self._rates = meter.read_bases, meter.read_rates
        self._no_streams = (0.0,) * (1 + 3 * meter.layer_kinds)
        reads = len(meter.read_entries)
        ends = list(accumulate([len(Rows._fields), len(meter.copy_entries), 1, 3 * meter.layer_kinds, reads, reads]))
        self._sections = list(map(slice, [0, *ends], ends))  # of a row's numbers, in the order of `write`
        self._pack = struct.Struct(f"{ends[-1]}d").pack
        self.rows = 0  # since the last `read`
        self._numbers: list[bytes] = []
        self._terms: list[Terms] = []
        self._blocks: list[_Block] = []

    def write(self, row: tuple[float, ...], cost: Cost, resizes: float, copied: list[float]) -> None:
        self._terms += (cost.terms, cost.prefill_terms)
        streams = cost.streams or self._no_streams
        self._numbers.append(
            self._pack(*row, cost.time_ps, cost.prefill_ps, resizes, *copied, *streams, *self._bases, *self._rates)
        )
        self.rows += 1

    def tally(self) -> Floats:
        """How much the rows since the last tally use each entry: in their decodes, and in their prefill."""
        known = len(self._entries)
        if not self._numbers:
            return np.zeros((2, known))
        self._blocks.append(block := self._new_block())
        steps = Rows(*block.fields).steps
        part = np.repeat(np.arange(len(block.lengths)), block.lengths)
        places, amounts = block.entries + known * (part & 1), block.weights * steps[part >> 1]
        uses = np.bincount(places, amounts, 2 * known).astype(np.float64).reshape(2, known)
        uses[0] += np.bincount(block.stream_entries.ravel(), (block.stream_weights * steps).ravel(), known)
        uses[0, self._metered_entries] += block.metered @ steps
        return uses

    def read(self) -> tuple[Rows, Floats, Floats]:
        """Takes out all rows, which must be tallied. With them come the columns of their decodes and their prefill."""
        block = _Block._make(np.concatenate(arrays, axis=-1) for arrays in zip(*self._blocks, strict=True))
        self.rows, self._blocks = 0, []
        parts = self._entries.sums(block.entries, block.weights, block.lengths)
        decodes = block.metered.T @ self._entries.columns[self._metered_entries]
        decodes += self._entries.row_sums(block.stream_entries.T, block.stream_weights.T)
        decodes += parts[0::2]
        return Rows(*block.fields), decodes, parts[1::2]

    def _new_block(self) -> _Block:
        numbers = np.frombuffer(b"".join(self._numbers)).reshape(len(self._numbers), -1).T.copy()
        fields, copied, step, places, bases, rates = (numbers[section] for section in self._sections)
        entry, x, y = places[0::3].astype(np.int64), places[1::3], places[2::3]
        has_stream = np.sign(places[0::3])
        terms = np.frombuffer(b"".join(self._terms), TERM)
        lengths = np.fromiter(map(len, self._terms), np.int64) // TERM.itemsize
        self._numbers, self._terms = [], []
        return _Block(
            fields,
            np.concatenate([copied / Rows(*fields).steps, (bases + rates * step) * has_stream[0]]),
            np.concatenate([entry, entry + 1, entry + 2, entry + 3]),
            np.concatenate([has_stream, x, y, x * y]),
            lengths,
            terms["entry"],
            terms["weight"],
        )
