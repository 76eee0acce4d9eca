"""The tables of one kind of layer.

The cost of attention is measured as a difference: a layer with attention, minus the same layer without it.
"""

from functools import cache, partial

from v7xsim.metrics import packing
from v7xsim.metrics.cost import Part
from v7xsim.metrics.counters import Counters, Key, add_into, family, new_counters, total
from v7xsim.metrics.entries import Entries
from v7xsim.models.blocks import NO_MLP
from v7xsim.models.caches import Cache, prompt_pieces
from v7xsim.models.exchange import CONTEXT_EXCHANGE
from v7xsim.models.layer_input import Attended, LayerInput
from v7xsim.models.operators import Operator, Spread
from v7xsim.models.shape import LayerKind
from v7xsim.runtime.program import Special
from v7xsim.timing.fast.kv_read_table import KvReadTable
from v7xsim.timing.fast.overlap import OverlapTables
from v7xsim.timing.fast.prefetch import probe_prefetch_gain
from v7xsim.timing.fast.probe import Prober
from v7xsim.timing.fast.probe_table import ProbeTable

_WARMUP_TOLERANCE = 5e-4
# The kernels whose work depends on the sequences in a step, and not only on its tokens.
_PER_SEQUENCE = ("attention", "indexer", "recurrence", CONTEXT_EXCHANGE)
# A step's expert routing is given in standard deviations from the typical one. Tables need whole numbers, so the range
# is divided into steps.
MAX_DEVIATIONS = 4
STEPS_PER_DEVIATION = 8


class LayerTables:
    """Holds the tables for all `count` layers of one kind in a stage."""

    def __init__(
        self, prober: Prober, entries: Entries, kind: LayerKind, count: int, special: Special, exact: bool
    ) -> None:
        self._prober = prober
        self._kind = kind
        self._special = special
        self._count = count
        program = prober.program
        self._caches = program.shard.caches(kind)
        self._mixes_tokens = bool(kind.attention or kind.recurrence)
        self._router = program.router if kind.mlp.experts else None
        # With data-parallel attention the experts also get other ranks' tokens. They then have a table of their own,
        # and the other tables are probed with one token at the experts.
        self._has_ranks = program.shard.ranks > 1
        self._bank_rates = program.bank_rates(prober.condition)
        self._operators = cache(self._build_operators)
        self._measure = cache(self._measure_layer)
        self._measure_attention = cache(self._measure_around_attention)

        # If a layer takes as long on idle banks as it does after another layer, probes need no warm-up pass.
        operators = self._operators(LayerInput(1), 0.0)[0]
        bare = prober.measure(operators)
        rest_of_layer_ps = total(bare, "time")
        rested_ps = total(prober.measure(operators, steady=False), "time")
        self._needs_warmup = prober.prefetches or abs(rested_ps / rest_of_layer_ps - 1) > _WARMUP_TOLERANCE

        table = partial(ProbeTable, entries=entries, exact=exact, times=count)
        self.tokens = table(lambda tokens, _: self._measure(LayerInput(tokens)))
        self.decodes = table(lambda batch, _: self._measure(LayerInput(batch, decodes=batch)))
        # The other tables hold what something adds to the layer, so their errors are judged against the whole layer.
        added = partial(table, rest_of_layer_ps=rest_of_layer_ps)
        self.kv_reads = [
            KvReadTable(prober, entries, each, partial(self._probe_kv_reads, index), count, added)
            for index, each in enumerate(self._caches)
        ]
        self._first_chunk = added(self._probe_first_chunk, y_top=512)
        self._later_chunk = added(self._probe_chunk, y_top=512)
        self._routing = added(self._probe_routing, y_top=2 * MAX_DEVIATIONS * STEPS_PER_DEVIATION)
        self._experts = added(self._probe_experts)
        self.overlap: OverlapTables | None = None
        if program.hardware.collectives.overlap:
            self.overlap = OverlapTables(prober, self._without_attention, count, added)
        self.prefetch_gain = added(partial(probe_prefetch_gain, prober, self._without_attention))

        # The tables would only approximate the FLOPs, so those are counted exactly with these entries.
        layers, shard = len(program.stage.chips) * count, program.shard
        self.flops_per_token = entries.add(
            {("flops", *key): flops * count for key, flops in family(bare, "flops").items()}
        )
        self._flops_per_pair: list[tuple[Cache, int]] = []
        if kind.attention:
            kernels = shard.attention_kernels(kind.attention)
            self._flops_per_pair = [
                (each, entries.add({("flops", each.operator): kernels.prefill_flops_per_pair(each) * layers}))
                for each in self._caches
            ]

    def chunk(self, new: int, past: int, after_attention: bool) -> Part:
        """Returns the attention of a prompt chunk of `new` tokens that follow `past` earlier ones.

        `after_attention` says that the layer has already run attention for a decode or for another chunk.
        """
        terms, time_ps = b"", 0.0
        for tokens, earlier in prompt_pieces(self._kind.attention, new, past) if self._mixes_tokens else ():
            for each, entry in self._flops_per_pair:
                terms = packing.join(terms, packing.term(entry, each.pairs(tokens, earlier)))
            more, more_ps = (self._later_chunk if after_attention else self._first_chunk).at(
                1.0 * tokens, 1.0 * earlier
            )
            terms = packing.join(terms, more)
            time_ps += more_ps
            after_attention = True
        return terms, time_ps

    def routing(self, tokens: int, deviations: float) -> Part:
        """Returns what a routing adds to the cost if it lies that many standard deviations from the typical one."""
        if not self._router:
            return b"", 0.0
        return self._routing.at(tokens, (deviations + MAX_DEVIATIONS) * STEPS_PER_DEVIATION)

    def experts(self, group_tokens: int) -> Part:
        return self._experts.at(group_tokens) if self._router else (b"", 0.0)

    def prefill_launch(self) -> Counters:
        """Measures the fixed cost of the prefill attention kernel, which all the chunks of a step share."""
        return add_into(new_counters(), self._added(LayerInput(1, chunks=((0, 0),)), LayerInput(1)), self._count)

    def _probe_kv_reads(self, index: int, tokens: int, spread: Spread, decodes: int) -> Counters:
        one = LayerInput(1, decodes=decodes)
        attended = (*[Attended(0)] * index, Attended(tokens, spread))
        return self._added(one._replace(attended=attended) if tokens else one, one)

    def _probe_chunk(self, new: int, past: int) -> Counters:
        """Measures a chunk that is not the first attention of its layer.

        Idle banks catch up on refresh during attention, which speeds up the next operators. A layer gains that only
        once, so it is left out here.
        """
        counters = self._probe_first_chunk(new, past)
        counters["refresh_stall_ns"] = max(counters["refresh_stall_ns"], 0.0)
        counters.pop("refresh_hidden_ns", None)
        counters.pop("prefetched_bytes", None)
        return _without(counters, *(key for key in counters if key[0] == "time" and key[1] not in _PER_SEQUENCE))

    def _probe_first_chunk(self, new: int, past: int) -> Counters:
        added = self._added(LayerInput(1, chunks=((new, past),)), LayerInput(1, chunks=((0, 0),)))
        return _without(added, *(("flops", each.operator) for each in self._caches))

    def _probe_routing(self, tokens: int, step: int) -> Counters:
        routed = LayerInput(1, group_rows=tokens) if self._has_ranks else LayerInput(tokens)
        return self._difference(routed, step / STEPS_PER_DEVIATION - MAX_DEVIATIONS, routed)

    def _probe_experts(self, group_tokens: int, _: int) -> Counters:
        return self._difference(LayerInput(1, group_rows=group_tokens), 0.0, LayerInput(1))

    def _difference(self, step: LayerInput, deviations: float, baseline: LayerInput) -> Counters:
        """Measures what a layer costs more with `step` and its routing than with `baseline` and the typical one."""
        if self._prober.operators_interact:
            return add_into(self._measure(step, deviations).copy(), self._measure(baseline), -1)
        # The operators that are the same in both cost the same, so they need not run.
        layers = self._operators(step, deviations), self._operators(baseline, 0.0)
        differing = set(layers[0][0]).symmetric_difference(layers[1][0])
        if not (only := tuple({operator.name for operator in differing})):
            return new_counters()
        more, less = (
            self._with_expected_banks(self._prober.measure(each, only=only), routed) for each, routed in layers
        )
        return add_into(more, less, -1)

    def _added(self, step: LayerInput, baseline: LayerInput) -> Counters:
        """Measures what `step` costs more than `baseline`."""
        measure = self._measure if self._needs_warmup else self._measure_attention
        difference = add_into(measure(step).copy(), measure(baseline), -1)
        return add_into(new_counters(), {key: value for key, value in difference.items() if value})

    def _measure_around_attention(self, step: LayerInput) -> Counters:
        """Measures only the operators that attention can affect: itself, and if operators interact, the next GEMM."""
        if not self._mixes_tokens:
            return new_counters()
        operators = self._prober.program.layer(self._kind._replace(mlp=NO_MLP), step, self._special)
        if self._prober.operators_interact:
            last = [operator.name for operator in operators].index("attention_out")
            return self._prober.measure(operators[: last + 1], steady=False)
        return self._prober.measure(operators, only=_PER_SEQUENCE) if step.decodes or step.chunks else new_counters()

    def _without_attention(self, tokens: int) -> list[Operator]:
        return self._operators(LayerInput(tokens), 0.0)[0]

    def _build_operators(self, step: LayerInput, deviations: float) -> tuple[list[Operator], LayerInput]:
        if self._has_ranks:
            step = step._replace(group_rows=step.group_rows or 1)
        if self._router:
            step = step._replace(experts=self._router.typical(step.routed_rows, deviations, self._bank_rates))
        return self._prober.program.layer(self._kind, step, self._special), step

    def _measure_layer(self, step: LayerInput, deviations: float = 0.0) -> Counters:
        operators, step = self._operators(step, deviations)
        return self._with_expected_banks(self._prober.measure(operators, steady=self._needs_warmup), step)

    def _with_expected_banks(self, counters: Counters, step: LayerInput) -> Counters:
        """Replaces the experts' bytes in each bank by the expected ones.

        The typical routing always puts the most load on the same bank, but in real routings that bank varies.
        """
        if self._router and step.experts:
            shard = self._prober.program.shard
            expert_bytes = step.experts.hit * step.experts.share * shard.expert_bytes(self._kind) * shard.chips
            for spread, sign in ((step.experts.spread, -1), (self._router.bank_shares(step.routed_rows), 1)):
                for bank, share in spread:
                    counters["bank", bank, "weight_reads"] += sign * share * expert_bytes
        return counters


def _without(counters: Counters, *keys: Key) -> Counters:
    for key in keys:
        counters.pop(key, None)
    return counters
