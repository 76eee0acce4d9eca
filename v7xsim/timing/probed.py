"""The fast resolution: a step's cost is put together from probes of the event-level node."""

from functools import cache

from v7xsim.hardware.fabric.planner import Planner
from v7xsim.hardware.simulation import Condition
from v7xsim.metrics.cost import Cost, term
from v7xsim.metrics.counters import CAUSES
from v7xsim.metrics.entries import Entries
from v7xsim.runtime.batch_shape import BatchShape, KvTokens
from v7xsim.runtime.program import Program
from v7xsim.timing.host_lag import HostLag
from v7xsim.timing.overlap import apply_overlap
from v7xsim.timing.probe import Prober
from v7xsim.timing.stage_tables import StageTables
from v7xsim.timing.table import TOLERANCE

_USUAL_CHUNKS = 2  # steps with more seldom recur


class ProbedCost:
    def __init__(self, program: Program, planner: Planner, condition: Condition, entries: Entries) -> None:
        self.prober = Prober(program, planner, condition, overlaps=False)
        self._program = program
        self._entries = entries
        self._tables_with = cache(lambda special: StageTables(self.prober, entries, special))
        self._only_tables = None if program.software.kernels else self._tables_with(())
        self._waiting_for_host = entries.unit(("time", "launch", "dispatch"))
        self._host_lag = HostLag(self.prober.with_overlap()) if self._host_may_lag() else None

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
        if tables.overlaps:
            self._hide_collectives(cost, shape, tables)
        if self._host_lag and (lag_ps := self._host_lag.lag_ps(shape, cost.time_ps - tables.lead()[1])) > 0:
            (cost.add if decodes else cost.add_prefill)(term(self._waiting_for_host, lag_ps), lag_ps)
        return cost

    def decode_ps(self, decodes: int, kv_tokens: KvTokens) -> float:
        """The time in `cost` for a step with no prefill and the usual routing, but quicker."""
        tables = self._only_tables or self._tables_for(decodes)
        if tables.overlaps or self._host_lag:
            return self.cost(BatchShape(decodes, kv_tokens, (), decodes)).time_ps
        time_ps = tables.decodes[decodes][1]
        for layer in tables.layers:
            time_ps += layer.stream(kv_tokens)[1]
        return time_ps

    def _hide_collectives(self, cost: Cost, shape: BatchShape, tables: StageTables) -> None:
        tokens, (head, head_ps) = shape.tokens, tables.head[shape.logit_rows]
        attention_ps = max(cost.time_ps - tables.tokens[tokens][1] - head_ps - tables.lead()[1], 0.0)
        kernels_ps = head_ps - self._entries.sum(head)[CAUSES.index("collectives")]
        padded = tokens + self._program.padding(tokens)
        apply_overlap(cost, tables.overlaps, self._entries, padded, attention_ps, kernels_ps)

    def _tables_for(self, tokens: int) -> StageTables:
        return self._tables_with(self._program.special(tokens + self._program.padding(tokens)))

    def _host_may_lag(self) -> bool:
        """Whether even the smallest step could wait for it by more than the tables' own error."""
        program, step_ps = self._program, self._tables_for(1).tokens[1][1]
        kv_tokens = ((1.0,) * len(program.pools),) * len(program.windows)
        dispatch_ps = self.prober.dispatch_ps(BatchShape(1, kv_tokens, ((1, 0),), 1))
        layers = sum(count for _, count in program.stage.layers)
        return dispatch_ps > step_ps / 2 or dispatch_ps / layers > TOLERANCE * step_ps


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
