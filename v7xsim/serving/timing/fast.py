"""The fast resolution: a step's cost is put together from probes of the event-level node."""

from collections.abc import Callable, Sequence
from functools import cache, cached_property

from v7xsim.hardware.fabric.links import Planner
from v7xsim.hardware.simulation import Condition
from v7xsim.metrics.counters import Counters, new_counters, total
from v7xsim.metrics.entries import Cost, Entries
from v7xsim.runtime.plan import KvTokens, StepPlan
from v7xsim.runtime.program import Program, Special
from v7xsim.serving.timing.layer_tables import FIRST_SIZES, LayerTables
from v7xsim.serving.timing.probe import Prober
from v7xsim.serving.timing.table import Table


class BySize(dict[int, tuple[int, float]]):
    """For each size that comes up, a part of a step as one entry, with its time."""

    def __init__(self, entries: Entries, fill: Callable[[Cost, int], None]) -> None:
        self._entries = entries
        self._fill = fill

    def __missing__(self, size: int) -> tuple[int, float]:
        self._fill(cost := Cost(), size)
        self[size] = self._entries.blend(cost.entries, cost.weights), cost.time_ps
        return self[size]

    def add_to(self, cost: Cost, size: int, times: float = 1.0) -> None:
        entry, time_ps = self[size]
        cost.count(entry, times)
        cost.time_ps += time_ps * times


class Tables:
    """All the probes of one stage, under one condition and one choice of kernels."""

    def __init__(self, prober: Prober, entries: Entries, special: Special) -> None:
        self._prober = prober
        self._program = program = prober.program
        self._entries = entries
        self._special = special
        self.layers = [LayerTables(prober, entries, kind, count, special) for kind, count in program.stage.layers]
        self._head = Table(self._probe_head, entries, 1, FIRST_SIZES)
        self.tokens = BySize(entries, self._fill_tokens)
        self.head = BySize(entries, self._fill_head)
        self.decodes = BySize(entries, self._fill_decodes)
        self.beside_decodes = BySize(entries, self._fill_beside_decodes)

    def _fill_tokens(self, cost: Cost, tokens: int) -> None:
        """The token-sized work of all layers, padding included."""
        padding = self._program.padding(tokens)
        for layer in self.layers:
            cost.time_ps += layer.tokens.charge(cost.entries, cost.weights, tokens + padding)
            cost.count(layer.flops_per_token, -padding)

    def _fill_head(self, cost: Cost, rows: int) -> None:
        if rows and self._program.stage.is_last:
            cost.time_ps += self._head.charge(cost.entries, cost.weights, rows)

    def _fill_decodes(self, cost: Cost, batch: int) -> None:
        """All of a decode step but its stream of KV."""
        self._add(cost, self._lead)
        self.head.add_to(cost, batch)
        for layer in self.layers:
            cost.time_ps += layer.decodes.charge(cost.entries, cost.weights, batch)
        if self._program.padding(batch):
            self.tokens.add_to(cost, batch)
            for layer in self.layers:
                unpadded: list[float] = []
                cost.time_ps -= layer.tokens.charge(cost.entries, unpadded, batch)
                cost.weights += [-weight for weight in unpadded]

    def _fill_beside_decodes(self, cost: Cost, batch: int) -> None:
        """Prefill's own launch, less the part of `decodes` that the step does for all its tokens together."""
        self._add(cost, self._prefill_launch)
        if batch:
            self.tokens.add_to(cost, batch, -1)
            self.head.add_to(cost, batch, -1)
        else:
            self._add(cost, self._lead)

    @staticmethod
    def _add(cost: Cost, measured: list[tuple[int, float]]) -> None:
        for entry, time_ps in measured:
            cost.count(entry, 1)
            cost.time_ps += time_ps

    def _remember(self, *probes: Counters) -> list[tuple[int, float]]:
        return [(self._entries.add(counters), total(counters, "time")) for counters in probes]

    @cached_property
    def _lead(self) -> list[tuple[int, float]]:
        return self._remember(self._prober.lead())

    @cached_property
    def _prefill_launch(self) -> list[tuple[int, float]]:
        return self._remember(*(layer.prefill_launch() for layer in self.layers))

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

    def cost(
        self, decodes: int, kv_tokens: KvTokens, chunks: Sequence[tuple[int, int]], logit_rows: int, routing: float
    ) -> Cost:
        """The arguments are the fields of a `StepPlan`."""
        tokens = decodes
        for new, _ in chunks:
            tokens += new
        tables = self._only_tables or self._tables_for(tokens)
        cost = Cost()
        entries, weights, time_ps = cost.entries, cost.weights, 0.0
        if decodes:
            entry, time_ps = tables.decodes[decodes]
            entries.append(entry)
            weights.append(1.0)
            for layer in tables.layers:
                time_ps += layer.charge_stream(entries, weights, kv_tokens[layer.window_index])
        decode_ps = time_ps
        if chunks:
            beside, body, head = tables.beside_decodes[decodes], tables.tokens[tokens], tables.head[logit_rows]
            cost.prefill_entries = entries = [beside[0], body[0], head[0]]
            cost.prefill_weights = weights = [1.0, 1.0, 1.0]
            time_ps += beside[1] + body[1] + head[1]
            for layer in tables.layers:
                time_ps += layer.charge_chunks(entries, weights, chunks, decodes > 0)
        if routing:
            for layer in tables.layers:
                time_ps += layer.charge_routing(entries, weights, tokens + self._program.padding(tokens), routing)
        cost.time_ps = time_ps
        if chunks:
            cost.prefill_ps = time_ps - decode_ps
        if self._host_may_lag:
            # The host runs ahead, so it shows only when it cannot send the layers as fast as they execute.
            least_ps = self._dispatch_ps[bool(decodes and chunks)] + tables.head[logit_rows][1]
            if least_ps > time_ps and decodes:
                cost.spend(self._waiting_for_host, least_ps - time_ps)
            elif least_ps > time_ps:
                cost.add_prefill([self._waiting_for_host], [least_ps - time_ps], least_ps - time_ps)
        return cost

    def decode_ps(self, decodes: int, kv_tokens: KvTokens) -> float:
        """The time alone, of a step with no prefill and the usual routing."""
        tables = self._only_tables or self._tables_for(decodes)
        time_ps = tables.decodes[decodes][1]
        for layer in tables.layers:
            time_ps += layer.stream_ps(kv_tokens[layer.window_index])
        return max(time_ps, self._dispatch_ps[0] + tables.head[decodes][1]) if self._host_may_lag else time_ps

    def _tables_for(self, tokens: int) -> Tables:
        return self._tables_with(self._program.special(tokens + self._program.padding(tokens)))

    def _probe_dispatch(self, mixed: bool) -> float:
        program = self._program
        kv_tokens = ((1.0,) * len(program.pools),) * len(program.windows)
        return self.prober.dispatch_ps(StepPlan(1, kv_tokens, ((1, 0),) * mixed, 1))
