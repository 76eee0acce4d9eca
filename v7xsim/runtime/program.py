"""The operators that one pipeline stage runs for a step, and the memory that they need."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

from v7xsim.config.engine import EngineConfig
from v7xsim.config.hardware import Hardware
from v7xsim.config.parallel import Split
from v7xsim.config.scenario import Software, SpecialKernel
from v7xsim.hardware.hbm.stacks import Prices
from v7xsim.hardware.job import Job, price
from v7xsim.hardware.simulation import Condition
from v7xsim.models.caches import Window, prompt_pieces
from v7xsim.models.exchange import overlapped
from v7xsim.models.layer_input import Attended, LayerInput
from v7xsim.models.layers import Shard
from v7xsim.models.operators import Collective, Kernel, Operator, Spread, Work
from v7xsim.models.passes import apply_software, special_kernels
from v7xsim.models.shape import LayerKind, ModelShape
from v7xsim.randomness import Random
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.runtime.drafting import first_pass, later_pass
from v7xsim.runtime.expert_layout import ExpertLayout
from v7xsim.runtime.graphs import Graphs
from v7xsim.runtime.layout import Layout, even_spread
from v7xsim.runtime.router import ExpertRouter
from v7xsim.runtime.split import StageAssignment
from v7xsim.units import GB, GIB

Special = tuple[SpecialKernel, ...]
PoolBanks = tuple[tuple[int, ...], ...]


def windows(*shapes: ModelShape) -> list[Window | None]:
    """The distinct windows over which these models read or hold KV. None stands for the whole context."""
    caches = [cache for shape in shapes for cache in shape.caches("bf16")]
    return list(dict.fromkeys(each for cache in caches for each in (cache.window, cache.held_window)))


def kv_pools(policy: str, layout: Layout) -> PoolBanks:
    """The KV pools. A pool is a set of banks that KV fills evenly.

    The two-buffer policy has a pool for the prefill region and one for each decode bank. Other policies have one pool.
    """
    prefill, decode = layout.banks["kv_prefill"], layout.banks["kv_decode"]
    if policy != "two-buffer" or set(prefill) & set(decode):
        return (tuple(dict.fromkeys(prefill + decode)),)
    return (prefill, decode) if "kv_decode" in layout.interleaved else (prefill, *((bank,) for bank in decode))


def _on_hardware(shard: Shard, hardware: Hardware, split: Split) -> Shard:
    """Tells a shard about the chip's cores, and about the kernels that change its operators."""
    sorting_passes = hardware.kernel.sorting_passes if split.exchange in ("auto", "all-gather") else 0
    return shard._replace(
        cores=hardware.tensorcore.cores,
        head_dim_multiple=hardware.kernel.head_dim_multiple,
        sorting_passes=sorting_passes,
        gathers=shard.gathers or sorting_passes > 0,
    )


class Drafter(NamedTuple):
    """The programs that draft tokens. They run on the chips of a replica's last stage."""

    first: "Program"
    later: "Program"  # for the passes after the first, in which each decode has one query
    tokens: int
    copies: int  # how many are in memory: prediction layers take turns, and each has its own weights and KV


class Program:
    """Builds the operators of one pipeline stage for any batch, and counts the memory that the stage needs."""

    def __init__(
        self,
        hardware: Hardware,
        software: Software,
        engine: EngineConfig,
        shard: Shard,
        stage: StageAssignment,
        layout: Layout,
        *,
        split: Split,
        expert_skew: float,
        shares_banks: bool,
    ) -> None:
        """`shares_banks` says that KV is copied to or from these chips while they run steps."""
        self.hardware = hardware
        self.software = software
        self.shares_banks = shares_banks
        self.engine = engine
        self.split = split
        self.shard = shard = _on_hardware(shard, hardware, split)
        self.stage = stage
        self.layout = layout
        self.pools = kv_pools(hardware.kv.policy, layout)
        self.windows = windows(shard.shape)
        self.drafter: Drafter | None = None
        self.prices = Prices(hardware.hbm)
        self.job = lru_cache(maxsize=512)(self._job)
        self.graphs = Graphs(engine, software.graph_capture, shard.queries)
        self.padding = self.graphs.padding
        self.expert_layout: ExpertLayout | None = None
        self.router: ExpertRouter | None = None
        if routed := [(kind, count) for kind, count in stage.layers if kind.mlp.experts]:
            mlp, size_bytes = routed[0][0].mlp, sum(shard.expert_bytes(kind) * count for kind, count in routed)
            own_layers = sum(count for _, count in routed)
            slots = mlp.experts + split.redundant_experts * (shard.expert > 1)
            self.expert_layout = ExpertLayout(hardware, layout, slots // shard.expert, size_bytes, own_layers)
            layers = sum(count for kind, count in shard.shape.layers if kind.mlp.experts)
            self.router = ExpertRouter(mlp, expert_skew, shard.expert, self.expert_layout, layers)

    def special(self, tokens: int) -> Special:
        return special_kernels(self.software, self.hardware.preset, self.shard.mlp_dtype, tokens)

    def layer(self, kind: LayerKind, step: LayerInput, special: Special) -> list[Operator]:
        if kind.recurrence:
            step = step._replace(state_spread=even_spread(self.pools[0]))
        operators = self.shard.layer(kind, step)
        if self.hardware.kv.mirror and (written := sum(each.held_bytes_per_token for each in self.shard.caches(kind))):
            operators.append(Collective("kv_mirror", "mirror", step.rows * written))
        return apply_software(operators, self.software, special)

    def head(self, rows: float, special: Special) -> list[Operator]:
        if not rows or not self.stage.is_last:
            return []
        return apply_software(self.shard.head(rows), self.software, special)

    def layers(
        self, batch: BatchShape, condition: Condition | None = None, random: Random | None = None
    ) -> list[tuple[list[Operator], int]]:
        """The operators of a step, drafting included, as (operators of a layer, number of such layers).

        With `random`, the experts of each layer are drawn separately. Without it, every layer gets the typical routing.
        """
        blocks = self.own_layers(batch, condition, random)
        for program, shape, passes in self.draft_passes(batch):
            blocks += [block for _ in range(passes) for block in program.layers(shape, condition, random)]
        return blocks

    def draft_passes(self, batch: BatchShape) -> list[tuple["Program", BatchShape, int]]:
        """The drafter's passes after the model's own, as (program, batch shape, number of passes)."""
        if not (drafter := self.drafter):
            return []
        passes = [(drafter.first, first_pass(batch), 1)]
        if batch.yielding and drafter.tokens > 1:
            passes.append((drafter.later, later_pass(batch, self.windows, len(self.pools)), drafter.tokens - 1))
        return passes

    def own_layers(
        self, batch: BatchShape, condition: Condition | None = None, random: Random | None = None
    ) -> list[tuple[list[Operator], int]]:
        if not (halves := self.halves(batch)):
            return self._one_pass(batch, condition, random)
        first, second = (self._one_pass(half, condition, random) for half in halves)
        return [(overlapped(a, b), times) for (a, times), (b, _) in zip(first, second, strict=True)]

    def halves(self, batch: BatchShape) -> tuple[BatchShape, ...]:
        return batch.halves() if self.split.two_batch_overlap and self.router else ()

    def _one_pass(
        self, batch: BatchShape, condition: Condition | None, random: Random | None
    ) -> list[tuple[list[Operator], int]]:
        padding, routed_rows = self.padding(batch.tokens), self.graphs.routed_rows(batch, self.shard.ranks)
        special = self.special(batch.tokens + padding)
        blocks: list[tuple[list[Operator], int]] = []
        for kind, count in self.stage.layers:
            step = self._input(kind, batch, padding)._replace(group_rows=routed_rows)
            if not (kind.mlp.experts and self.router):
                blocks.append((self.layer(kind, step, special), count))
            elif random:
                loads = self.router.draw(routed_rows, count, random)
                blocks += [(self.layer(kind, step._replace(experts=load), special), 1) for load in loads]
            else:
                load = self.router.typical(routed_rows, batch.routing, self.bank_rates(condition))
                blocks.append((self.layer(kind, step._replace(experts=load), special), count))
        return [*blocks, (self.head(batch.logit_rows, special), 1)]

    def communicator_chips(self, collective: Collective) -> tuple[tuple[int, ...], ...]:
        """The sets of chips that each run this collective.

        The chips that share a matrix are adjacent in the stage, because they communicate most.
        """
        chips, shard = self.stage.chips, self.shard
        if collective.among == "tensor":
            return tuple(chips[first : first + shard.tensor] for first in range(0, len(chips), shard.tensor))
        count = {"context": shard.tensor, "experts": len(chips) // shard.expert, "group": 1}[collective.among]
        return tuple(chips[first::count] for first in range(count))

    def bank_rates(self, condition: Condition | None) -> list[float]:
        """The share of its usual rate that each bank has, on the slowest of the stage's chips."""
        banks = range(self.hardware.hbm.banks)
        return [condition.slowest_rate(self.stage.chips, bank) for bank in banks] if condition else []

    def kv_bytes_per_token(self) -> list[float]:
        """The KV bytes that one token takes on one chip, for each of `self.windows`."""
        sizes = [0.0] * len(self.windows)
        for kind, count in self.stage.layers:
            for cache in self.shard.caches(kind):
                sizes[self.windows.index(cache.held_window)] += cache.held_bytes_per_token * count
        sizes = [size * (1 + self.hardware.kv.mirror) for size in sizes]
        if drafter := self.drafter:
            return [a + b * drafter.copies for a, b in zip(sizes, drafter.first.kv_bytes_per_token(), strict=True)]
        return sizes

    def state_bytes(self) -> float:
        """The bytes of recurrent state that one request takes on one chip, whatever its length."""
        layers, tensor = self.stage.layers, self.shard.tensor
        size_bytes = sum(kind.recurrence.state_bytes(tensor) * count for kind, count in layers if kind.recurrence)
        return size_bytes + (self.drafter.first.state_bytes() if self.drafter else 0.0)

    def resident_bytes(self) -> dict[str, dict[int, float]]:
        """The bytes that each region takes in each bank before any request arrives."""
        resident = self._own_resident_bytes()
        if drafter := self.drafter:
            drafts = drafter.first._own_resident_bytes()
            for region in ("weights", "experts"):
                for bank, size_bytes in drafts[region].items():
                    resident[region][bank] = resident[region].get(bank, 0.0) + size_bytes * drafter.copies
        return resident

    def _own_resident_bytes(self) -> dict[str, dict[int, float]]:
        shard, shape = self.shard, self.shard.shape
        has_own_head = not self.stage.layers[0][0].predicts
        weights_bytes = sum(
            traffic.size_bytes * times
            for operators, times in self.own_layers(BatchShape(chunks=((1, 0),), logit_rows=int(has_own_head)))
            for operator in operators
            if isinstance(operator, Kernel)
            for traffic in operator.parts[0].reads
            if traffic.region == "weights"
        )
        if self.stage.is_first and not (shape.tied_embeddings and self.stage.is_last):
            weights_bytes += shard.weight_bytes(shape.vocabulary * shape.hidden / shard.tensor, shard.head_dtype)
        if self.stage.is_first:
            weights_bytes += shard.weight_bytes(shape.per_layer_embeddings / shard.tensor, shard.head_dtype)
        sizes = {"weights": weights_bytes, "activations": self.hardware.hbm.workspace_gb * GB}
        resident = {
            region: dict.fromkeys(self.layout.banks[region], size / len(self.layout.banks[region]))
            for region, size in sizes.items()
        }
        return resident | {"experts": dict(self.expert_layout.bytes_by_bank()) if self.expert_layout else {}}

    @property
    def reserved_bytes(self) -> float:
        """The memory on each chip that the engine keeps back, in addition to what its `memory_share` leaves."""
        engine = self.engine
        reserved_gib = engine.reserved_gib + engine.reserved_gib_per_chip * len(self.stage.chips) * self.split.pipeline
        if self.shard.queries > 1:
            reserved_gib += engine.reserved_gib_with_drafts
        if self.shard.ranks > 1:
            reserved_gib += engine.reserved_gib_with_ranks
        return reserved_gib * GIB

    @property
    def usable_bank_bytes(self) -> float:
        """The bytes of each bank that the engine may fill with weights, workspace and KV."""
        hbm = self.hardware.hbm
        return hbm.bank_capacity_gb * GB * self.engine.memory_share - self.reserved_bytes / hbm.banks

    def free_bytes(self) -> dict[int, float]:
        free: dict[int, float] = defaultdict(lambda: self.usable_bank_bytes)
        for by_bank in self.resident_bytes().values():
            for bank, size_bytes in by_bank.items():
                free[bank] -= size_bytes
        return free

    def _job(self, name: str, work: Work, banks: tuple[int, int], speedup: float) -> Job:
        """Prices a piece of work. `banks` are those of the descriptor's source and destination."""
        unaligned_experts = self.expert_layout.unaligned_share if self.expert_layout else 0.0
        return price(
            self.hardware, self.prices, name, work, self.layout.accesses(work, banks, unaligned_experts), speedup
        )

    def _input(self, kind: LayerKind, batch: BatchShape, padding: int) -> LayerInput:
        caches = self.shard.caches(kind) if batch.decodes else ()
        in_pools = (batch.kv_tokens[self.windows.index(cache.window)] for cache in caches)
        attended = tuple(Attended(sum(tokens), self._kv_spread(tokens)) for tokens in in_pools)
        chunks = tuple(piece for chunk in batch.chunks for piece in prompt_pieces(kind.attention, *chunk))
        return LayerInput(batch.tokens, padding, batch.decodes, attended, chunks)

    def _kv_spread(self, in_pools: Sequence[float]) -> Spread:
        tokens = sum(in_pools)
        return tuple(
            (bank, count / tokens / len(banks))
            for banks, count in zip(self.pools, in_pools, strict=False)
            for bank in banks
            if count
        )
