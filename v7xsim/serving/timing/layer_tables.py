"""The probes of one kind of layer. Each runs a whole layer; attention is what it adds to one without."""

from functools import cache

from v7xsim.metrics.counters import Counters, Key, add_into, family, new_counters, total
from v7xsim.metrics.entries import Cost, Entries
from v7xsim.runtime.program import Special
from v7xsim.serving.timing.probe import Prober
from v7xsim.serving.timing.table import Table
from v7xsim.workload.layers import LayerInput, causal_pairs
from v7xsim.workload.shape import LayerKind

FIRST_SIZES = (1, 8)
# The busiest bank's share of a KV stream, and a routing's deviation, as whole numbers for a table.
SKEW_STEPS = 64
MAX_DEVIATIONS = 4
STEPS_PER_DEVIATION = 8


class LayerTables:
    def __init__(self, prober: Prober, entries: Entries, kind: LayerKind, count: int, special: Special) -> None:
        self._prober = prober
        self._kind = kind
        self._special = special
        self.count = count
        program = prober.program
        self.window_index = program.windows.index(kind.attention.window)
        self._window = kind.attention.window
        self._router = program.router if kind.mlp.experts else None
        self._banks = [bank for banks in reversed(program.pools) for bank in banks]
        self._even_share = 1 / len(self._banks)
        self._bank_shares = [1 / len(banks) for banks in program.pools]
        self._measure = cache(self._measure_layer)

        bare = self._measure(LayerInput(1))
        beside_ps = total(bare, "time")
        self.tokens = Table(lambda tokens, _: self._measure(LayerInput(tokens)), entries, FIRST_SIZES)
        self.decodes = Table(lambda batch, _: self._measure(LayerInput(batch, decodes=batch)), entries, FIRST_SIZES)
        skew_top = SKEW_STEPS if len(program.pools) > 1 else 0
        self._stream = Table(self._probe_stream, entries, (0, 4096), skew_top, beside_ps)
        self._chunk = Table(self._probe_chunk, entries, FIRST_SIZES, 512, beside_ps)
        top = 2 * MAX_DEVIATIONS * STEPS_PER_DEVIATION
        self._routing = Table(self._probe_routing, entries, FIRST_SIZES, top, beside_ps)

        # Counters that the tables would only approximate are charged exactly, from these.
        chips, shard = len(program.stage.chips), program.shard
        self.flops_per_token = entries.add({("flops", *key): flops for key, flops in family(bare, "flops").items()})
        self._flops_per_pair = entries.add(
            {("flops", "attention"): shard.prefill_flops_per_pair(kind.attention) * chips}
        )
        token_bytes = shard.kv_bytes(kind.attention) * chips * count
        self._pool_reads = [
            entries.add({("bank", bank, "kv_reads"): token_bytes / len(banks) for bank in banks})
            for banks in program.pools
        ]
        launch = self._added(LayerInput(1, chunks=((0, 0),)), LayerInput(1))
        self._launch = Cost()
        self._launch.count(entries.add(launch), count)
        self._launch.time_ps = total(launch, "time") * count

    def stream_ps(self, in_pools: tuple[float, ...]) -> float:
        return self.count * self._stream.time_ps(*self._stream_point(in_pools))

    def charge_stream(self, cost: Cost, in_pools: tuple[float, ...]) -> None:
        tokens, skew = self._stream_point(in_pools)
        self._stream.charge(cost, self.count, tokens, skew)
        cost.entries += self._pool_reads
        cost.weights += in_pools

    def charge_chunks(self, cost: Cost, chunks: tuple[tuple[int, int], ...]) -> None:
        """All the chunks of a step are one kernel."""
        window, pairs = self._window, 0.0
        for new, past in chunks:
            if window and past >= window:
                past = window - 1
            self._chunk.charge(cost, self.count, new, past)
            pairs += causal_pairs(new, past, window)
        cost.count(self._flops_per_pair, pairs * self.count)
        cost.include(self._launch)

    def charge_routing(self, cost: Cost, tokens: int, deviations: float) -> None:
        if self._router:
            self._routing.charge(cost, self.count, tokens, (deviations + MAX_DEVIATIONS) * STEPS_PER_DEVIATION)

    def _stream_point(self, in_pools: tuple[float, ...]) -> tuple[float, float]:
        if len(in_pools) == 1:
            return in_pools[0], 0
        tokens = busiest = 0.0
        for count, share in zip(in_pools, self._bank_shares):  # noqa: B905 (hot)
            tokens += count
            if count * share > busiest:
                busiest = count * share
        skew = (busiest / tokens - self._even_share) / (1 - self._even_share) * SKEW_STEPS
        return tokens, 0 if skew < 0 else SKEW_STEPS if skew > SKEW_STEPS else skew

    def _probe_stream(self, tokens: int, skew: int) -> Counters:
        others = self._even_share * (1 - skew / SKEW_STEPS)
        busiest = 1 - others * (len(self._banks) - 1)
        spread = tuple((bank, others if index else busiest) for index, bank in enumerate(self._banks))
        one = LayerInput(1, decodes=1)
        added = self._added(one._replace(kv_tokens=tokens, kv_spread=spread) if tokens else one, one)
        return _without(added, "bank")

    def _probe_chunk(self, new: int, past: int) -> Counters:
        return _without(self._added(LayerInput(1, chunks=((new, past),)), LayerInput(1, chunks=((0, 0),))), "flops")

    def _probe_routing(self, tokens: int, step: int) -> Counters:
        unusual = self._measure(LayerInput(tokens), step / STEPS_PER_DEVIATION - MAX_DEVIATIONS)
        return add_into(unusual.copy(), self._measure(LayerInput(tokens)), -1)

    def _added(self, step: LayerInput, baseline: LayerInput) -> Counters:
        difference = add_into(self._measure(step).copy(), self._measure(baseline), -1)
        return add_into(new_counters(), {key: value for key, value in difference.items() if value})

    def _measure_layer(self, step: LayerInput, deviations: float = 0.0) -> Counters:
        if self._router:
            step = step._replace(experts=self._router.typical(step.tokens, deviations))
        counters = self._prober.measure(self._prober.program.layer(self._kind, step, self._special))
        if self._router and step.experts:
            # The typical routing always loads the same bank most; real ones take turns.
            shard = self._prober.program.shard
            expert_bytes = step.experts.hit * step.experts.share * shard.expert_bytes(self._kind.mlp) * shard.tensor
            for spread, sign in ((step.experts.spread, -1), (self._router.bank_shares(step.tokens), 1)):
                for bank, share in spread:
                    counters["bank", bank, "weight_reads"] += sign * share * expert_bytes
        return counters


def _without(counters: Counters, name: str) -> Counters:
    kept: dict[Key, float] = {key: value for key, value in counters.items() if key[0] != name}
    return add_into(new_counters(), kept)
