"""The fast resolution: a step's cost is put together from probes of the event-level node."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import chain

from v7xsim.hardware.fabric.links import Planner
from v7xsim.hardware.simulation import Condition
from v7xsim.memo import Memo
from v7xsim.metrics.cost import Cost, Part, negated, pairs, term, terms_at
from v7xsim.metrics.counters import Counters, new_counters, total
from v7xsim.metrics.entries import Entries
from v7xsim.runtime.kv.attended import AttendedTokens
from v7xsim.runtime.plan import Chunks, KvTokens, StepPlan
from v7xsim.runtime.program import Program, Special
from v7xsim.serving.timing.layer_tables import FIRST_SIZES, LayerTables
from v7xsim.serving.timing.probe import Prober
from v7xsim.serving.timing.table import Table

_NOTHING: Part = b"", 0.0


class Tables:
    """All the probes of one stage, under one condition and one choice of kernels."""

    def __init__(self, prober: Prober, entries: Entries, special: Special) -> None:
        self._prober = prober
        self._program = program = prober.program
        self._entries = entries
        self._special = special
        self.layers = [LayerTables(prober, entries, kind, count, special) for kind, count in program.stage.layers]
        self._head = Table(self._probe_head, entries, 1, FIRST_SIZES)
        self._lead = cache(lambda: self._remember(prober.lead()))
        self._prefill_launches = cache(lambda: [self._remember(layer.prefill_launch()) for layer in self.layers])
        self.tokens = self._by_size(self._token_parts)
        self.head = self._by_size(self._head_parts)
        self.decodes = self._by_size(self._decode_parts)
        self._beside_decodes = self._by_size(self._parts_beside_decodes)
        self.prefill = Memo(self._prefill_part)

    def _by_size(self, parts_of: Callable[[int], Iterable[Part]]) -> Memo[int, Part]:
        """For each size that comes up, its parts as one entry."""

        def blended(size: int) -> Part:
            parts = list(parts_of(size))
            entry = self._entries.blend(pair for terms, _ in parts for pair in pairs(terms))
            return term(entry, 1), sum((time_ps for _, time_ps in parts), 0.0)

        return Memo(blended, limit=math.inf)

    def _prefill_part(self, step: tuple[int, Chunks, int]) -> Part:
        """What the chunks add to the decodes."""
        decodes, chunks, logit_rows = step
        tokens = decodes
        for new, _ in chunks:
            tokens += new
        beside, body, head = self._beside_decodes[decodes], self.tokens[tokens], self.head[logit_rows]
        terms, time_ps = beside[0] + body[0] + head[0], beside[1] + body[1] + head[1]
        for layer in self.layers:
            after_attention = decodes > 0
            for new, past in chunks:
                more, more_ps = layer.chunk(new, past, after_attention)
                terms += more
                time_ps += more_ps
                after_attention = True
        return terms, time_ps

    def _token_parts(self, tokens: int) -> Iterator[Part]:
        """The token-sized work of all layers, padding included."""
        padding = self._program.padding(tokens)
        for layer in self.layers:
            yield layer.tokens.at(tokens + padding)
            yield term(layer.flops_per_token, -padding), 0.0

    def _head_parts(self, rows: int) -> Iterator[Part]:
        if rows and self._program.stage.is_last:
            yield self._head.at(rows)

    def _decode_parts(self, batch: int) -> Iterator[Part]:
        """All of a decode step but its stream of KV."""
        yield self._lead()
        yield self.head[batch]
        yield from (layer.decodes.at(batch) for layer in self.layers)
        if self._program.padding(batch):
            yield self.tokens[batch]
            yield from (negated(layer.tokens.at(batch)) for layer in self.layers)

    def _parts_beside_decodes(self, batch: int) -> Iterator[Part]:
        """Prefill's own launch, less the part of `decodes` that the step does for all its tokens together."""
        yield from self._prefill_launches()
        if batch:
            yield negated(self.tokens[batch])
            yield negated(self.head[batch])
        else:
            yield self._lead()

    def _remember(self, counters: Counters) -> Part:
        return term(self._entries.add(counters), 1), total(counters, "time")

    def _probe_head(self, rows: int, _: int) -> Counters:
        operators = self._program.head(rows, self._special)
        return self._prober.measure(operators, steady=False) if operators else new_counters()


class FastTimer:
    """Times the steps of one stage under one condition."""

    def __init__(self, program: Program, planner: Planner, condition: Condition, entries: Entries) -> None:
        self.prober = Prober(program, planner, condition)
        self._program = program
        self._tables_with = cache(lambda special: Tables(self.prober, entries, special))
        self._only_tables = None if program.scenario.software.kernels else self._tables_with(())
        self._waiting_for_host = entries.unit(("time", "launch", "dispatch"))
        # For a step with one attention kernel a layer, and for one with both.
        self._dispatch_ps = self._probe_dispatch(mixed=False), self._probe_dispatch(mixed=True)
        self._host_may_lag = not self._only_tables or self._dispatch_ps[1] > self._only_tables.tokens[1][1] / 2
        # Reading one token of KV: for each window, in each pool.
        chips = len(program.stage.chips)
        self.kv_reads = [
            entries.add({("bank", bank, "kv_reads"): token_bytes * chips / len(banks) for bank in banks})
            for token_bytes in program.kv_read_bytes_per_token()
            for banks in program.pools
        ]

    def cost_of(self, plan: StepPlan) -> Cost:
        cost, attended = Cost(), AttendedTokens.holding(plan.kv_tokens)
        self.price(cost, plan.decodes, attended, 0.0, tuple(plan.chunks), plan.logit_rows, plan.routing)
        self.count_kv(cost, plan.kv_tokens)
        return cost

    def price(
        self,
        cost: Cost,
        decodes: int,
        attended: AttendedTokens,
        step: float,
        chunks: Chunks,
        logit_rows: int,
        routing: float,
    ) -> None:
        """Overwrites `cost`. The decodes' KV is timed, and its counters are left to the step log or `count_kv`."""
        tables = self._only_tables or self._tables_for(StepPlan(decodes, (), chunks).tokens)
        if decodes:
            cost.terms, time_ps = tables.decodes[decodes]
            streams: tuple[float, ...] = (step,)
            for layer in tables.layers:
                place, stream_ps = layer.stream(attended, step)
                streams += place
                time_ps += stream_ps
            cost.streams = streams
        else:
            cost.terms, cost.streams, time_ps = b"", (), 0.0
        cost.prefill_terms, cost.prefill_ps = tables.prefill[decodes, chunks, logit_rows] if chunks else _NOTHING
        cost.time_ps = time_ps + cost.prefill_ps
        if routing:
            tokens = StepPlan(decodes, (), chunks).tokens
            for layer in tables.layers:
                part = layer.routing(tokens + self._program.padding(tokens), routing)
                (cost.add_prefill if chunks else cost.add)(*part)
        if self._host_may_lag:
            # The host runs ahead, so it shows only when it cannot send the layers as fast as they execute.
            lag_ps = self._dispatch_ps[bool(decodes and chunks)] + tables.head[logit_rows][1] - cost.time_ps
            if lag_ps > 0:
                (cost.add if decodes else cost.add_prefill)(term(self._waiting_for_host, lag_ps), lag_ps)

    def count_kv(self, cost: Cost, kv_tokens: KvTokens) -> None:
        places = cost.streams[1:]
        cost.terms += b"".join(map(terms_at, places[0::3], places[1::3], places[2::3]))
        cost.terms += b"".join(map(term, self.kv_reads, chain.from_iterable(kv_tokens)))
        cost.streams = ()

    def decode_ps(self, decodes: int, attended: AttendedTokens, step: float) -> float:
        """The time alone, of a step with no prefill and the usual routing."""
        tables = self._only_tables or self._tables_for(decodes)
        time_ps = tables.decodes[decodes][1]
        for layer in tables.layers:
            time_ps += layer.stream(attended, step)[1]
        return max(time_ps, self._dispatch_ps[0] + tables.head[decodes][1]) if self._host_may_lag else time_ps

    def _tables_for(self, tokens: int) -> Tables:
        return self._tables_with(self._program.special(tokens + self._program.padding(tokens)))

    def _probe_dispatch(self, mixed: bool) -> float:
        program = self._program
        kv_tokens = ((1.0,) * len(program.pools),) * len(program.windows)
        return self.prober.dispatch_ps(StepPlan(1, kv_tokens, ((1, 0),) * mixed, 1))
