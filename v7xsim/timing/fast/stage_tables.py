"""The tables of one pipeline stage: those of its kinds of layer, and that of the model's output head."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache

from v7xsim.memo import Memo
from v7xsim.metrics import packing
from v7xsim.metrics.cost import Part, negated
from v7xsim.metrics.counters import Counters, new_counters, total
from v7xsim.metrics.entries import Entries
from v7xsim.runtime.batch_shape import Chunks
from v7xsim.runtime.program import Special
from v7xsim.timing.fast.layer_tables import LayerTables
from v7xsim.timing.fast.probe import Prober
from v7xsim.timing.fast.probe_table import ProbeTable


class StageTables:
    """Gives the parts of a step's cost for one stage, one condition and one choice of special kernels.

    Each of these is indexed by a size, covers all layers, and is computed when it is first needed:

    - `tokens[n]` is the work that depends only on the number of tokens, which is everything but attention and the head.
    - `head[n]` is the output head for n rows of logits.
    - `decodes[n]` is a whole step of n decodes, except for reading their KV, which is in `kv_reads`.
    - `experts[n]` is the experts' work for n tokens from all data-parallel ranks.
    """

    def __init__(self, prober: Prober, entries: Entries, special: Special, exact: bool) -> None:
        self._prober = prober
        self._program = program = prober.program
        self._entries = entries
        self._special = special
        self.layers = [LayerTables(prober, entries, *layers, special, exact) for layers in program.stage.layers]
        self.kv_reads = [reads for layer in self.layers for reads in layer.kv_reads]
        self.overlaps = [layer.overlap for layer in self.layers if layer.overlap]
        self._head = ProbeTable(self._probe_head, entries, exact)
        self.launch_latency = cache(lambda: self._remember(prober.launch_latency()))
        self.without_launch_latency = cache(lambda: negated(self.launch_latency()))
        self._prefill_launches = cache(lambda: [self._remember(layer.prefill_launch()) for layer in self.layers])
        self.tokens = self._by_size(self._token_parts)
        self.head = self._by_size(self._head_parts)
        self.decodes = self._by_size(self._decode_parts)
        self._beside_decodes = self._by_size(self._parts_beside_decodes)
        self.experts = self._by_size(lambda group_tokens: (layer.experts(group_tokens) for layer in self.layers))
        self.idle = cache(lambda: self._by_size(self._idle_parts)[0])
        self.with_drafts = Memo(self._drafts)

    def _by_size(self, parts_of: Callable[[int], Iterable[Part]]) -> Memo[int, Part]:
        """Returns a lookup that adds up the parts for a size once, and remembers their sum as one entry."""

        def blended(size: int) -> Part:
            parts = list(parts_of(size))
            entry = self._entries.blend(pair for terms, _ in parts for pair in packing.pairs(terms))
            return packing.term(entry, 1), sum((time_ps for _, time_ps in parts), 0.0)

        return Memo(blended, limit=math.inf)

    def prefill(self, decodes: int, chunks: Chunks, logit_rows: int) -> Part:
        """Returns what the prompt chunks add to a step of that many decodes."""
        tokens = decodes
        for new, _ in chunks:
            tokens += new
        terms, time_ps = self._beside_decodes[decodes]
        for more, more_ps in (self.tokens[tokens], self.head[logit_rows]):
            terms = packing.join(terms, more)
            time_ps += more_ps
        for layer in self.layers:
            after_attention = decodes > 0
            for new, past in chunks:
                more, more_ps = layer.chunk(new, past, after_attention)
                terms = packing.join(terms, more)
                time_ps += more_ps
                after_attention = True
        return terms, time_ps

    def _drafts(self, step: tuple[int, int, int]) -> Part:
        """Returns what draft tokens add to a step, except in attention. `step` is (decodes, drafts, logit rows)."""
        decodes, drafts, rows = step
        tokens = decodes + drafts
        parts = self.tokens[tokens], self.head[rows], negated(self.tokens[decodes]), negated(self.head[decodes])
        return b"".join(terms for terms, _ in parts), sum(time_ps for _, time_ps in parts)

    def _token_parts(self, tokens: int) -> Iterator[Part]:
        """Yields the token-sized work of all layers. Padding takes time, but its FLOPs are not counted as useful."""
        padding = self._program.padding(tokens)
        for layer in self.layers:
            yield layer.tokens.at(tokens + padding)
            yield packing.term(layer.flops_per_token, -padding), 0.0

    def _idle_parts(self, _: int) -> Iterator[Part]:
        """Yields the cost of a rank without work. It runs a dummy token, so that its experts can serve other ranks."""
        yield from (self.launch_latency(), self.tokens[1])
        yield from ((packing.term(layer.flops_per_token, -1), 0.0) for layer in self.layers)

    def _head_parts(self, rows: int) -> Iterator[Part]:
        if rows and self._program.stage.is_last:
            yield self._head.at(rows)

    def _decode_parts(self, batch: int) -> Iterator[Part]:
        """Yields all parts of a decode step except the reading of KV."""
        yield self.launch_latency()
        yield self.head[batch]
        yield from (layer.decodes.at(batch) for layer in self.layers)
        if self._program.padding(batch):
            yield self.tokens[batch]
            yield from (negated(layer.tokens.at(batch)) for layer in self.layers)

    def _parts_beside_decodes(self, batch: int) -> Iterator[Part]:
        """Yields the launch of the prefill kernels, and removes the decodes' token-sized work and head.

        `prefill` then adds those two again, for all the tokens of the step together.
        """
        yield from self._prefill_launches()
        if batch:
            yield negated(self.tokens[batch])
            yield negated(self.head[batch])
        else:
            yield self.launch_latency()

    def _remember(self, counters: Counters) -> Part:
        return packing.term(self._entries.add(counters), 1), total(counters, "time")

    def _probe_head(self, rows: int, _: int) -> Counters:
        operators = self._program.head(rows, self._special)
        return self._prober.measure(operators, steady=False) if operators else new_counters()
