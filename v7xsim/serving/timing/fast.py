"""The fast resolution: a step's cost is put together from probes of the event-level node."""

from functools import cache, cached_property, lru_cache

from v7xsim.hardware.fabric.links import Planner
from v7xsim.hardware.simulation import Condition
from v7xsim.metrics.counters import Counters, new_counters, total
from v7xsim.metrics.entries import Cost, Entries
from v7xsim.runtime.plan import StepPlan
from v7xsim.runtime.program import Program, Special
from v7xsim.serving.timing.layer_tables import FIRST_SIZES, LayerTables
from v7xsim.serving.timing.probe import Prober
from v7xsim.serving.timing.table import Table

KvTokens = tuple[tuple[float, ...], ...]
_REMEMBERED_SIZES = 8192


class Tables:
    """All the probes of one stage, under one condition and one choice of kernels."""

    def __init__(self, prober: Prober, entries: Entries, special: Special) -> None:
        self._prober = prober
        self._entries = entries
        self._special = special
        program = prober.program
        self.layers = [LayerTables(prober, entries, kind, count, special) for kind, count in program.stage.layers]
        self._head = Table(self._probe_head, entries, FIRST_SIZES)
        self.tokens = lru_cache(_REMEMBERED_SIZES)(self._tokens)
        self.head = lru_cache(_REMEMBERED_SIZES)(self._head_for)
        self.decodes = lru_cache(_REMEMBERED_SIZES)(self._decodes)
        self.without_decodes = lru_cache(_REMEMBERED_SIZES)(self._without_decodes)

    def _tokens(self, tokens: int) -> Cost:
        """The token-sized work of all layers, padding included."""
        cost, padding = Cost(), self._prober.program.padding(tokens)
        for layer in self.layers:
            layer.tokens.charge(cost, layer.count, tokens + padding)
            if padding:
                cost.count(layer.flops_per_token, -padding * layer.count)
        return cost

    def _head_for(self, rows: int) -> Cost:
        cost = Cost()
        if rows and self._prober.program.stage.is_last:
            self._head.charge(cost, 1, rows)
        return cost

    def _decodes(self, batch: int) -> Cost:
        """All of a step but its prefill and its stream of KV, folded into one entry."""
        cost = Cost()
        cost.count(self._entries.add(self._lead), 1)
        cost.time_ps = total(self._lead, "time")
        if batch:
            for layer in self.layers:
                layer.decodes.charge(cost, layer.count, batch)
                if self._prober.program.padding(batch):
                    layer.tokens.charge(cost, -layer.count, batch)
            if self._prober.program.padding(batch):
                cost.include(self.tokens(batch))
            cost.include(self.head(batch))
        return self._folded(cost)

    def _without_decodes(self, batch: int) -> Cost:
        """Takes back the part of `decodes` that a step with prefill does for all its tokens together."""
        cost = Cost()
        cost.include(self.tokens(batch), -1)
        cost.include(self.head(batch), -1)
        return self._folded(cost)

    def _folded(self, cost: Cost) -> Cost:
        cost.entries, cost.weights = (
            [self._entries.add(self._entries.expand(cost.entries, cost.weights))],
            [1.0],
        )
        return cost

    @cached_property
    def _lead(self) -> Counters:
        return self._prober.lead()

    def _probe_head(self, rows: int, _: int) -> Counters:
        operators = self._prober.program.head(rows, self._special)
        return self._prober.measure(operators, steady=False) if operators else new_counters()


class FastTimer:
    """Times the steps of one stage under one condition."""

    def __init__(self, program: Program, planner: Planner, condition: Condition, entries: Entries) -> None:
        self.prober = Prober(program, planner, condition)
        self._program = program
        self._tables_with = cache(lambda special: Tables(self.prober, entries, special))
        self._tables_for = lru_cache(_REMEMBERED_SIZES)(
            lambda tokens: self._tables_with(program.special(tokens + program.padding(tokens)))
        )
        self._dispatch_ps = cache(self._probe_dispatch)
        self._waiting_for_host = entries.unit(("time", "launch", "dispatch"))

    def cost(self, plan: StepPlan) -> Cost:
        decodes, kv_tokens, chunks, logit_rows, routing = plan
        tokens = decodes
        for new, _ in chunks:
            tokens += new
        tables = self._tables_for(tokens)
        last = cost = Cost()
        if decodes:
            cost.include(tables.decodes(decodes))
            for layer in tables.layers:
                layer.charge_stream(cost, kv_tokens[layer.window_index])
        if chunks:
            last = cost.prefill = Cost()
            last.include(tables.without_decodes(decodes) if decodes else tables.decodes(0))
            last.include(tables.tokens(tokens))
            last.include(tables.head(logit_rows))
            for layer in tables.layers:
                layer.charge_chunks(last, chunks)
        if routing:
            for layer in tables.layers:
                layer.charge_routing(last, tokens + self._program.padding(tokens), routing)
        # The host runs ahead, so it shows only when it cannot send the layers as fast as they execute.
        dispatch_ps = self._dispatch_ps(bool(decodes), bool(chunks))
        if (late_ps := dispatch_ps + tables.head(logit_rows).time_ps - cost.total_ps) > 0:
            (cost if decodes else last).spend(self._waiting_for_host, late_ps)
        return cost

    def decode_ps(self, decodes: int, kv_tokens: KvTokens) -> float:
        """The time alone, of a step with no prefill and the usual routing."""
        tables = self._tables_for(decodes)
        time_ps = tables.decodes(decodes).time_ps
        for layer in tables.layers:
            time_ps += layer.stream_ps(kv_tokens[layer.window_index])
        return max(time_ps, self._dispatch_ps(True, False) + tables.head(decodes).time_ps)

    def _probe_dispatch(self, has_decodes: bool, has_prefill: bool) -> float:
        program = self._program
        kv_tokens = ((1.0,) * len(program.pools),) * len(program.windows)
        blocks = program.layers(StepPlan(int(has_decodes), kv_tokens, ((1, 0),) * has_prefill, 1))
        descriptors = sum(len(operators) * times for operators, times in blocks)
        sampled = min(descriptors, 4 * program.scenario.hardware.car.packing)
        return self.prober.dispatch_ps(sampled) * descriptors / sampled
