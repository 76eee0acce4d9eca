"""The probes of one kind of layer. Attention is what it adds to a layer without it."""

from functools import cache
from operator import mul

from v7xsim.metrics.cost import Part, several_terms, term
from v7xsim.metrics.counters import Counters, Key, add_into, family, new_counters, total
from v7xsim.metrics.entries import Entries
from v7xsim.models.layers import LayerInput, causal_pairs
from v7xsim.models.operators import Operator
from v7xsim.models.shape import LayerKind
from v7xsim.runtime.batch_shape import KvTokens
from v7xsim.runtime.program import Special
from v7xsim.timing.overlap import OverlapTables
from v7xsim.timing.prefetch import gain_table
from v7xsim.timing.probe import Prober
from v7xsim.timing.table import Table

FIRST_SIZES = (1, 8)
_RESTED = 5e-4
# The busiest bank's share of a KV stream, and a routing's deviation, as whole numbers for a table.
SKEW_STEPS = 64
_MOST_SKEW = float(SKEW_STEPS)
MAX_DEVIATIONS = 4
STEPS_PER_DEVIATION = 8


class LayerTables:
    def __init__(self, prober: Prober, entries: Entries, kind: LayerKind, count: int, special: Special) -> None:
        self._prober = prober
        self._kind = kind
        self._special = special
        self._count = count
        program = prober.program
        self._window_index = program.windows.index(kind.attention.window)
        self._window = kind.attention.window
        self._router = program.router if kind.mlp.experts else None
        # A stream is probed with its busiest share on the slowest bank. Tokens elsewhere count as fewer on that one.
        self._bank_rates = program.bank_rates(prober.condition)
        rate = self._bank_rates.__getitem__
        self._banks = sorted((bank for banks in reversed(program.pools) for bank in banks), key=rate)
        slowest, quickest = rate(self._banks[0]), rate(self._banks[-1])
        self._bank_shares = [slowest / min(map(rate, banks)) / len(banks) for banks in program.pools]
        self._has_one_pool = len(program.pools) == 1
        self._least_share = 1 / len(self._banks) if self._has_one_pool or slowest == quickest else 0.0
        self._skew_scale = 0.0 if self._has_one_pool else SKEW_STEPS / (1 - self._least_share)
        self._measure = cache(self._measure_layer)
        self._measure_attention = cache(self._measure_around_attention)

        # If a layer takes as long on rested banks as after another layer, probes need no warm-up.
        operators = self._operators(LayerInput(1), 0.0)[0]
        bare = prober.measure(operators)
        beside_ps = total(bare, "time")
        rested_ps = total(prober.measure(operators, steady=False), "time")
        self._needs_warmup = prober.prefetches or abs(rested_ps / beside_ps - 1) > _RESTED
        self.tokens = Table(lambda tokens, _: self._measure(LayerInput(tokens)), entries, count, FIRST_SIZES)
        self.decodes = Table(
            lambda batch, _: self._measure(LayerInput(batch, decodes=batch)), entries, count, FIRST_SIZES
        )
        skew_top = SKEW_STEPS if len(program.pools) > 1 else 0
        self._stream = Table(self._probe_stream, entries, count, (0, 4096), skew_top, beside_ps)
        self._first_chunk = Table(self._probe_first_chunk, entries, count, FIRST_SIZES, 512, beside_ps)
        self._later_chunk = Table(self._probe_chunk, entries, count, FIRST_SIZES, 512, beside_ps)
        top = 2 * MAX_DEVIATIONS * STEPS_PER_DEVIATION
        self._routing = Table(self._probe_routing, entries, count, FIRST_SIZES, top, beside_ps)
        self.overlap: OverlapTables | None = None
        if program.hardware.collectives.overlap:
            self.overlap = OverlapTables(prober, entries, self._without_attention, count, beside_ps)
        self.prefetch_gain = gain_table(prober, entries, self._without_attention, count, beside_ps)

        # Counters that the tables would only approximate are charged exactly, from these.
        layers, shard = len(program.stage.chips) * count, program.shard
        self.flops_per_token = entries.add(
            {("flops", *key): flops * count for key, flops in family(bare, "flops").items()}
        )
        read_bytes, self._reads = shard.kv_bytes(kind.attention) * layers, list[float]()  # an entry and a weight a pool
        for banks in program.pools:
            self._reads += entries.add({("bank", bank, "kv_reads"): read_bytes / len(banks) for bank in banks}), 0.0
        self._pack_reads = several_terms(len(program.pools))
        self._flops_per_pair = entries.add(
            {("flops", "attention"): shard.prefill_flops_per_pair(kind.attention) * layers}
        )

    def stream(self, kv_tokens: KvTokens) -> Part:
        """Decode attention's stream of KV. It depends on the tokens, and on how unevenly the banks hold them."""
        in_pools = kv_tokens[self._window_index]
        if self._has_one_pool:
            return self._stream.at(in_pools[0], 0.0)
        tokens = sum(in_pools)
        # The prefill pool usually holds far more than half.
        busiest = in_pools[0] * self._bank_shares[0]
        if busiest < tokens - in_pools[0]:
            busiest = max(map(mul, in_pools, self._bank_shares))
        skew = (busiest / tokens - self._least_share) * self._skew_scale
        terms, time_ps = self._stream.at(tokens, 0.0 if skew < 0.0 else _MOST_SKEW if skew > _MOST_SKEW else skew)
        self._reads[1::2] = in_pools
        return terms + self._pack_reads(*self._reads), time_ps

    def chunk(self, new: int, past: int, after_attention: bool) -> Part:
        window = self._window
        if window and past >= window:
            past = window - 1
        terms, time_ps = (self._later_chunk if after_attention else self._first_chunk).at(1.0 * new, 1.0 * past)
        return term(self._flops_per_pair, causal_pairs(new, past, window)) + terms, time_ps

    def routing(self, tokens: int, deviations: float) -> Part:
        if not self._router:
            return b"", 0.0
        return self._routing.at(tokens, (deviations + MAX_DEVIATIONS) * STEPS_PER_DEVIATION)

    def prefill_launch(self) -> Counters:
        """All the chunks of a step are one kernel, which costs this however empty it is."""
        return add_into(new_counters(), self._added(LayerInput(1, chunks=((0, 0),)), LayerInput(1)), self._count)

    def _probe_stream(self, tokens: int, skew: int) -> Counters:
        busiest = self._least_share + (1 - self._least_share) * skew / SKEW_STEPS
        others = (1 - busiest) / max(len(self._banks) - 1, 1)
        spread = tuple((bank, others if index else busiest) for index, bank in enumerate(self._banks))
        one = LayerInput(1, decodes=1)
        added = self._added(one._replace(kv_tokens=tokens, kv_spread=spread) if tokens else one, one)
        return added if self._has_one_pool else _without(added, *(("bank", bank, "kv_reads") for bank in self._banks))

    def _probe_chunk(self, new: int, past: int) -> Counters:
        """Idle banks catch up on refresh during attention, which speeds what follows; but only once a layer."""
        counters = self._probe_first_chunk(new, past)
        counters["refresh_stall_ns"] = max(counters["refresh_stall_ns"], 0.0)
        counters.pop("refresh_hidden_ns", None)
        counters.pop("prefetched_bytes", None)
        return _without(counters, *(key for key in counters if key[0] == "time" and key[1] != "attention"))

    def _probe_first_chunk(self, new: int, past: int) -> Counters:
        return _without(
            self._added(LayerInput(1, chunks=((new, past),)), LayerInput(1, chunks=((0, 0),))), ("flops", "attention")
        )

    def _probe_routing(self, tokens: int, step: int) -> Counters:
        unusual = self._measure(LayerInput(tokens), step / STEPS_PER_DEVIATION - MAX_DEVIATIONS)
        return add_into(unusual.copy(), self._measure(LayerInput(tokens)), -1)

    def _added(self, step: LayerInput, baseline: LayerInput) -> Counters:
        measure = self._measure if self._needs_warmup else self._measure_attention
        difference = add_into(measure(step).copy(), measure(baseline), -1)
        return add_into(new_counters(), {key: value for key, value in difference.items() if value})

    def _measure_around_attention(self, step: LayerInput) -> Counters:
        """As far as attention can have an effect: to the next GEMM, or on nothing but itself."""
        operators = self._operators(step, 0.0)[0]
        if self._prober.operators_interact:
            last = [operator.name for operator in operators].index("attention_out")
            return self._prober.measure(operators[: last + 1], steady=False)
        return self._prober.measure(operators, only="attention") if step.decodes or step.chunks else new_counters()

    def _without_attention(self, tokens: int) -> list[Operator]:
        return self._operators(LayerInput(tokens), 0.0)[0]

    def _operators(self, step: LayerInput, deviations: float) -> tuple[list[Operator], LayerInput]:
        if self._router:
            step = step._replace(experts=self._router.typical(step.tokens, deviations, self._bank_rates))
        return self._prober.program.layer(self._kind, step, self._special), step

    def _measure_layer(self, step: LayerInput, deviations: float = 0.0) -> Counters:
        operators, step = self._operators(step, deviations)
        counters = self._prober.measure(operators, steady=self._needs_warmup)
        if self._router and step.experts:
            # The typical routing always loads the same bank most; real ones take turns.
            shard = self._prober.program.shard
            expert_bytes = step.experts.hit * step.experts.share * shard.expert_bytes(self._kind.mlp) * shard.tensor
            for spread, sign in ((step.experts.spread, -1), (self._router.bank_shares(step.tokens), 1)):
                for bank, share in spread:
                    counters["bank", bank, "weight_reads"] += sign * share * expert_bytes
        return counters


def _without(counters: Counters, *keys: Key) -> Counters:
    for key in keys:
        counters.pop(key, None)
    return counters
