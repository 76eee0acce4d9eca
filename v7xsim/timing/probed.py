"""The fast resolution: a step's cost is put together from probes of the event-level node."""

from functools import cache

from v7xsim.hardware.fabric.planner import Planner
from v7xsim.hardware.simulation import Condition
from v7xsim.metrics.cost import Cost, term
from v7xsim.metrics.entries import Entries
from v7xsim.runtime.batch_shape import BatchShape, KvTokens
from v7xsim.runtime.program import Program
from v7xsim.timing.probe import Prober
from v7xsim.timing.stage_tables import StageTables

_USUAL_CHUNKS = 2  # steps with more seldom recur


class ProbedCost:
    def __init__(self, program: Program, planner: Planner, condition: Condition, entries: Entries) -> None:
        self.prober = Prober(program, planner, condition)
        self._program = program
        self._tables_with = cache(lambda special: StageTables(self.prober, entries, special))
        self._only_tables = None if program.software.kernels else self._tables_with(())
        self._waiting_for_host = entries.unit(("time", "launch", "dispatch"))
        # For a step with one attention kernel a layer, and for one with both.
        self._dispatch_ps = self._probe_dispatch(mixed=False), self._probe_dispatch(mixed=True)
        self._host_may_lag = not self._only_tables or self._dispatch_ps[1] > self._only_tables.tokens[1][1] / 2

    def cost(self, shape: BatchShape) -> Cost:
        decodes, chunks, logit_rows = shape.decodes, shape.chunks, shape.logit_rows
        tables = self._only_tables or self._tables_for(shape.tokens)
        terms, time_ps = b"", 0.0
        if decodes:
            terms, time_ps = tables.decodes[decodes]
            for layer in tables.layers:
                more, more_ps = layer.stream(shape.kv_tokens)
                terms += more
                time_ps += more_ps
        cost = Cost(terms, time_ps)
        if chunks:
            sizes = decodes, chunks, logit_rows
            terms, time_ps = tables.usual_prefill[sizes] if len(chunks) <= _USUAL_CHUNKS else tables.prefill(sizes)
            cost.add_prefill(terms, time_ps)
        if shape.routing:
            tokens = shape.tokens + self._program.padding(shape.tokens)
            for layer in tables.layers:
                (cost.add_prefill if chunks else cost.add)(*layer.routing(tokens, shape.routing))
        if self._host_may_lag:
            # The host runs ahead, so it shows only when it cannot send the layers as fast as they execute.
            lag_ps = self._dispatch_ps[bool(decodes and chunks)] + tables.head[logit_rows][1] - cost.time_ps
            if lag_ps > 0:
                (cost.add if decodes else cost.add_prefill)(term(self._waiting_for_host, lag_ps), lag_ps)
        return cost

    def decode_ps(self, decodes: int, kv_tokens: KvTokens) -> float:
        """The time in `cost`, for a step with no prefill and the usual routing."""
        tables = self._only_tables or self._tables_for(decodes)
        time_ps = tables.decodes[decodes][1]
        for layer in tables.layers:
            time_ps += layer.stream(kv_tokens)[1]
        return max(time_ps, self._dispatch_ps[0] + tables.head[decodes][1]) if self._host_may_lag else time_ps

    def _tables_for(self, tokens: int) -> StageTables:
        return self._tables_with(self._program.special(tokens + self._program.padding(tokens)))

    def _probe_dispatch(self, mixed: bool) -> float:
        program = self._program
        kv_tokens = ((1.0,) * len(program.pools),) * len(program.windows)
        return self.prober.dispatch_ps(BatchShape(1, kv_tokens, ((1, 0),) * mixed, 1))


class ProbedCosts:
    """Those of a run. Stages of one chip use no links, so those with the same layers share their probes."""

    def __init__(self, planner: Planner, entries: Entries) -> None:
        self._planner = planner
        self._entries = entries
        self._made: dict[object, ProbedCost] = {}

    @property
    def peak_queue_depth(self) -> int:
        return max(each.prober.peak_queue_depth for each in self._made.values())

    def of(self, program: Program, condition: Condition) -> ProbedCost:
        stage = program.stage
        uses_links = len(stage.chips) > 1 or program.hardware.kv.mirror
        key = stage.chips if uses_links else (), stage.layers, stage.is_last, condition
        if key not in self._made:
            self._made[key] = ProbedCost(program, self._planner, condition, self._entries)
        return self._made[key]
