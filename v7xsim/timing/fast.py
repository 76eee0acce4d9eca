"""The fast resolution: a step's cost is put together from probes of the event-level node."""

from functools import cache
from itertools import chain

from v7xsim.hardware.fabric.planner import Planner
from v7xsim.hardware.simulation import Condition
from v7xsim.metrics.cost import Cost, term, terms_at
from v7xsim.metrics.entries import Entries
from v7xsim.runtime.kv.attended import AttendedTokens
from v7xsim.runtime.plan import Chunks, KvTokens, StepPlan
from v7xsim.runtime.program import Program
from v7xsim.timing.probe import Prober
from v7xsim.timing.stage_tables import StageTables

_USUAL_CHUNKS = 2  # steps with more seldom recur


class FastTimer:
    """Times the steps of one stage under one condition."""

    def __init__(self, program: Program, planner: Planner, condition: Condition, entries: Entries) -> None:
        self.prober = Prober(program, planner, condition)
        self._program = program
        self._tables_with = cache(lambda special: StageTables(self.prober, entries, special))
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
        if not chunks:
            cost.prefill_terms, cost.prefill_ps = b"", 0.0
        elif len(chunks) <= _USUAL_CHUNKS:
            cost.prefill_terms, cost.prefill_ps = tables.usual_prefill[decodes, chunks, logit_rows]
        else:
            cost.prefill_terms, cost.prefill_ps = tables.prefill((decodes, chunks, logit_rows))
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

    def _tables_for(self, tokens: int) -> StageTables:
        return self._tables_with(self._program.special(tokens + self._program.padding(tokens)))

    def _probe_dispatch(self, mixed: bool) -> float:
        program = self._program
        kv_tokens = ((1.0,) * len(program.pools),) * len(program.windows)
        return self.prober.dispatch_ps(StepPlan(1, kv_tokens, ((1, 0),) * mixed, 1))
