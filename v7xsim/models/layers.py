"""Turns a model's layers into operators for one chip of a tensor-parallel group."""

from collections.abc import Iterable
from math import ceil
from typing import NamedTuple

from v7xsim.config.model import DTYPE_BYTES, Model
from v7xsim.models import exchange, matrices
from v7xsim.models.attention import AttentionKernels
from v7xsim.models.blocks import Attention, Recurrence
from v7xsim.models.caches import Cache, as_stored, caches_of, one_part
from v7xsim.models.layer_input import LayerInput
from v7xsim.models.matrices import UNQUANTISED, Linear, Matrix
from v7xsim.models.operators import (
    ACTIVATION_BYTES,
    Collective,
    Gemm,
    Kernel,
    MemoryTraffic,
    Operator,
    Route,
    Work,
    activations,
    elementwise,
)
from v7xsim.models.recurrence import recurrence_kernels
from v7xsim.models.shape import LayerKind, ModelShape

# Vector operations for each value: square, add, scale and so on.
NORM_FLOPS, ROPE_FLOPS, ACTIVATION_FLOPS, POOLING_FLOPS = 5, 3, 5, 7
MASK_BYTES = 1 / 8


class Shard(NamedTuple):
    """The part of a model that one chip of a group runs. It builds that chip's operators."""

    shape: ModelShape
    options: Model
    tensor: int
    expert: int = 1
    queries: int = 1  # tokens of each decode (its own and its drafts); kernels are padded to this number
    # A group can hold several sets of `tensor` chips. Each set has its own tokens, and a copy of all the weights except
    # those of the experts.
    context: int = 1  # sets that each hold a part of every request's context (context parallelism)
    ranks: int = 1  # sets that each hold their own requests (data-parallel attention)
    gathers: bool = False  # every chip's experts see all tokens, and their results are summed
    # These three are the hardware's keys of the same names. The operators are those of all the chip's cores together.
    cores: int = 1
    head_dim_multiple: int = 1
    sorting_passes: int = 0

    @property
    def chips(self) -> int:
        return self.tensor * self.context * self.ranks

    def layer(self, kind: LayerKind, step: LayerInput) -> list[Operator]:
        step = self._own_part(step)
        operators = self._prediction_input(step) if kind.predicts else []
        if width := kind.hidden_state_width:
            operators += self._gemms(kind, [matrices.hidden_state_linear(width, self.shape.hidden, self.tensor)], step)
        if kind.attention:
            operators += self._block(step, self._attention(kind, kind.attention, step))
        if kind.recurrence:
            operators += self._block(step, self._recurrence(kind, kind.recurrence, step))
        if kind.mlp.width:
            body = self._experts(kind, step) if kind.mlp.experts else []
            for block, width in kind.dense_mlps:
                body += self._mlp(kind, block, width, step)
            # With whole experts on each chip and nothing beside them, there are no partial sums.
            is_summed = self.gathers and self.chips == self.tensor
            operators += self._block(
                step, body, is_whole=self.expert == self.chips and not (kind.dense_mlps or is_summed)
            )
        return operators

    def head(self, rows: float) -> list[Operator]:
        """The operators that compute the logits of `rows` tokens."""
        shape, step = self.shape, self._own_part(LayerInput(rows))
        logits = self.linear("logits", step, shape.hidden, shape.head_vocabulary / self.tensor, self.head_dtype)
        gather = Collective("all_gather", "all_gather", step.rows * shape.head_vocabulary * ACTIVATION_BYTES)
        return [self._norm(step.rows), logits, gather] if self._is_split else [self._norm(step.rows), logits]

    @property
    def attention_dtype(self) -> str:
        return self._dtype(self.shape.attention_dtype)

    @property
    def mlp_dtype(self) -> str:
        return self._dtype(self.shape.mlp_dtype)

    @property
    def head_dtype(self) -> str:
        return self._dtype(self.shape.head_dtype)

    @property
    def kv_dtype(self) -> str:
        return self.shape.kv_dtype if self.options.kv_dtype == "auto" else self.options.kv_dtype

    @property
    def weight_dtypes(self) -> set[str]:
        quantised = (dtype for kind, _ in self.shape.layers for _, dtype in kind.quantised)
        return set(map(self._dtype, (self.shape.dtype, self.shape.head_dtype, *quantised)))

    def arithmetic(self, dtype: str) -> str:
        """The dtype in which weights that are stored as `dtype` are multiplied.

        If the scenario sets `model.weight_dtype`, the activations are quantised to it too.
        """
        return dict(self.shape.arithmetic).get(dtype, dtype) if self.options.weight_dtype == "auto" else dtype

    def weight_bytes(self, weights: float, dtype: str) -> float:
        sparsity = self.options.sparsity
        return weights * (DTYPE_BYTES[dtype] * (1 - sparsity) + (MASK_BYTES if sparsity else 0))

    def caches(self, kind: LayerKind) -> tuple[Cache, ...]:
        return self._caches(kind.attention)

    @property
    def snapshot_tokens(self) -> int:
        """The number of tokens between two saved copies of a recurrent state in the prefix cache.

        As in vLLM, it is the number of tokens whose KV, in one layer, is as large as one layer's state.
        """
        kinds = [kind for kind, _ in self.shape.layers]
        state_bytes = max(kind.recurrence.state_bytes(self.tensor) if kind.recurrence else 0 for kind in kinds)
        return ceil(state_bytes / max(cache.entry_bytes for kind in kinds for cache in self.caches(kind)))

    def attention_kernels(self, attention: Attention) -> AttentionKernels:
        return AttentionKernels(attention, self._caches(attention), self.tensor, self.queries)

    def expert_bytes(self, kind: LayerKind) -> float:
        """The bytes of one expert of one layer, on one of the chips that hold it."""
        return sum(
            self.weight_bytes(fused.weights, dtype)
            for linear in self._expert_linears(kind)
            for dtype, fused in self._by_dtype(kind, linear)
        )

    def linear(
        self,
        name: str,
        step: LayerInput,
        inner: float,
        columns: float,
        dtype: str,
        useful: float = 1.0,
        groups: float = 1,
    ) -> Kernel:
        rows, weights = step.rows, groups * inner * columns
        work = Work(
            reads=(MemoryTraffic("weights", self.weight_bytes(weights, dtype)), activations(groups * rows * inner)),
            writes=(activations(groups * rows * columns),),
            gemms=(Gemm(rows, inner, columns, groups, dtype, arithmetic=self.arithmetic(dtype)),),
            flops=2 * step.tokens * weights * useful,
            repacked_weights=weights * self._is_repacked(dtype),
        )
        return Kernel(name, "gemm", (work,))

    @property
    def _is_split(self) -> bool:
        """Whether the matrices are split over chips or cores, so that collectives must join their results."""
        return self.tensor * self.cores > 1

    def _caches(self, attention: Attention | None) -> tuple[Cache, ...]:
        caches = as_stored(caches_of(attention, self.tensor, self.kv_dtype), self.cores, self.head_dim_multiple)
        return one_part(caches, self.context)

    def _own_part(self, step: LayerInput) -> LayerInput:
        if self.context == 1:
            return step
        tokens, rows = step.tokens / self.context, max(step.rows / self.context, 1)
        return step._replace(tokens=tokens, padding=rows - tokens, group_rows=step.rows)

    def _dtype(self, stored: str) -> str:
        return stored if self.options.weight_dtype == "auto" else self.options.weight_dtype

    def _is_repacked(self, dtype: str) -> bool:
        return DTYPE_BYTES[dtype] < 2 or self.options.sparsity > 0

    def _by_dtype(self, kind: LayerKind, linear: Linear) -> list[tuple[str, Linear]]:
        quantised = dict(kind.quantised)
        fused: dict[str, list[Matrix]] = {}
        for matrix in linear.matrices:
            stored = quantised.get(matrix.module, self.shape.dtype)
            fused.setdefault(stored if matrix.module == UNQUANTISED else self._dtype(stored), []).append(matrix)
        if len(fused) == 1:
            return [(next(iter(fused)), linear)]
        return [(dtype, linear._replace(matrices=tuple(together))) for dtype, together in fused.items()]

    def _gemms(self, kind: LayerKind, linears: Iterable[Linear], step: LayerInput) -> list[Operator]:
        kernels: list[Operator] = []
        for dtype, fused in (each for linear in linears for each in self._by_dtype(kind, linear)):
            columns = sum(matrix.columns for matrix in fused.matrices)
            useful = sum(matrix.columns / matrix.holders for matrix in fused.matrices) / columns
            kernels.append(self.linear(fused.operator, step, fused.inner, columns, dtype, useful, fused.groups))
        return kernels

    def _block(self, step: LayerInput, body: list[Operator], is_whole: bool = False) -> list[Operator]:
        """Puts a norm before a block's operators, and after them the collective that gives every chip the result."""
        size_bytes = step.rows * self.shape.hidden * ACTIVATION_BYTES
        gather, reduce = (
            Collective("all_gather", "all_gather", size_bytes),
            Collective("all_reduce", "all_reduce", size_bytes),
        )
        collectives = [gather if is_whole else reduce] if self._is_split else []
        return [*self._residual_mix(step), self._norm(step.rows), *body, *collectives]

    def _norm(self, rows: float) -> Kernel:
        # Each core norms its own copy. The residual is also read and written, which doubles the traffic.
        values = rows * self.shape.hidden * self.cores
        return elementwise("norm", 2 * values, 2 * values, NORM_FLOPS * values)

    def _prediction_input(self, step: LayerInput) -> list[Operator]:
        """The projection at the start of a prediction layer. Every chip runs all of it."""
        hidden = self.shape.hidden
        joined = self.linear("prediction_input", step, 2 * hidden, hidden, self.head_dtype, useful=1 / self.tensor)
        return [self._norm(step.rows), joined]

    def _residual_mix(self, step: LayerInput) -> list[Operator]:
        """The operators that mix the residual streams before a block, in a model that has several.

        They add the previous block's result to the streams, and compute this block's input from them.
        """
        streams, values = self.shape.residual_streams, step.rows * self.shape.hidden
        if streams == 1:
            return []
        name, inner, ((_, columns, _),), _ = matrices.mixing_linear(streams, self.shape.hidden, self.tensor)
        return [
            self.linear(name, step, inner, columns, self.shape.dtype, useful=1 / self.tensor),
            elementwise(name, (streams + 1) * values, (streams + 1) * values, 2 * columns * values),
        ]

    def _attention(self, kind: LayerKind, attention: Attention, step: LayerInput) -> list[Operator]:
        hidden, rows, kernels = self.shape.hidden, step.rows, self.attention_kernels(attention)
        queries, cache = attention.heads / self.tensor * attention.head_dim, kernels.caches[-1]
        rotated = rows * (queries + (0 if cache.is_borrowed else cache.entry_bytes / DTYPE_BYTES[cache.dtype]))
        operators = self._gemms(kind, kind.attention_inputs(hidden, self.tensor), step)
        if pooled := rows * matrices.pooled_width(attention):
            entries = pooled / attention.pooled_tokens
            operators.append(elementwise("compress", 2 * pooled, entries, POOLING_FLOPS * pooled))
        operators += [elementwise("rope", rotated, rows * queries, ROPE_FLOPS * rotated)]
        attending = kernels.of(step)
        operators += exchange.around_attention(kernels.caches, step, attending) if self.context > 1 else attending
        if attention.output_gate:
            operators.append(_gate(rows * queries))
        return operators + self._gemms(kind, matrices.attention_outputs(attention, hidden, self.tensor), step)

    def _recurrence(self, kind: LayerKind, recurrence: Recurrence, step: LayerInput) -> list[Operator]:
        inward, outward = matrices.recurrence_linears(recurrence, self.shape.hidden, self.tensor)
        values = step.rows * recurrence.channels(self.tensor)
        return [
            *self._gemms(kind, [inward], step),
            elementwise("convolution", values, values, (2 * recurrence.convolution + ACTIVATION_FLOPS) * values),
            *recurrence_kernels(recurrence, self.tensor, step, self.queries),
            _gate(step.rows * outward.inner),
            *self._gemms(kind, [outward], step),
        ]

    def _mlp(self, kind: LayerKind, block: str, width: int, step: LayerInput) -> list[Operator]:
        up, down = matrices.mlp_linears(block, self.shape.hidden, width / self.tensor, kind.mlp.gated)
        return [*self._gemms(kind, [up], step), _activation(up, step.rows), *self._gemms(kind, [down], step)]

    def _expert_linears(self, kind: LayerKind) -> tuple[Linear, Linear]:
        return matrices.expert_linears(kind.mlp, self.shape.hidden, self.chips / self.expert)

    def _experts(self, kind: LayerKind, step: LayerInput) -> list[Operator]:
        mlp, load, hidden = kind.mlp, step.experts, self.shape.hidden
        assert load is not None
        rows = max(step.routed_rows * mlp.active_experts * load.pairs_share, load.hit)

        def grouped(dtype: str, linear: Linear) -> Kernel:
            inner, columns, weights = linear.inner, linear.weights / linear.inner, load.hit * linear.weights
            work = Work(
                reads=(
                    MemoryTraffic("experts", self.weight_bytes(weights, dtype), load.spread),
                    activations(rows * inner),
                ),
                writes=(activations(rows * columns),),
                gemms=(Gemm(rows / load.hit, inner, columns, load.hit, dtype, arithmetic=self.arithmetic(dtype)),),
                flops=2 * step.tokens * mlp.active_experts * linear.weights / self.expert * self.context * self.ranks,
                repacked_weights=weights * self._is_repacked(dtype),
                share=load.share,
            )
            return Kernel(linear.operator, "gemm", (work,))

        up, down = self._expert_linears(kind)
        latent = matrices.latent_linears(mlp, hidden, self.tensor)
        there_and_back = self._exchange(kind, up, step)
        score_bytes = step.rows * mlp.experts * ACTIVATION_BYTES
        return [
            *self._gemms(kind, [matrices.router_linear(mlp, hidden, self.tensor), *latent[:1]], step),
            Route("route", mlp.experts, score_bytes, load.experts, load.hit, load.hit * self.expert_bytes(kind)),
            *there_and_back[:1],
            *self._sorting(step.routed_rows * mlp.active_experts * up.inner),
            *(grouped(*each) for each in self._by_dtype(kind, up)),
            _activation(up, rows),
            *(grouped(*each) for each in self._by_dtype(kind, down)),
            *there_and_back[1:],
            *self._gemms(kind, latent[1:], step),
        ]

    def _sorting(self, values: float) -> list[Kernel]:
        """The kernel that sorts the tokens by expert and back again. Every core moves all the `values`."""
        moved = self.sorting_passes * self.cores * values
        return [elementwise("experts_sort", moved / 2, moved / 2, self.cores * values)] if moved else []

    def _exchange(self, kind: LayerKind, up: Linear, step: LayerInput) -> tuple[Collective, ...]:
        picks = kind.mlp.active_experts
        if self.chips == self.tensor:
            routed_bytes = step.rows * picks * up.inner * ACTIVATION_BYTES / self.expert
            if self.expert == 1 or self.gathers:
                return ()
            return (Collective("all_to_all", "all_to_all", routed_bytes, "experts"),) * 2
        if self.gathers or self.expert < self.chips:
            return exchange.gather_and_scatter(step.rows * self.context * self.ranks, up.inner)
        dtype = self.arithmetic(self._by_dtype(kind, up)[0][0])
        return exchange.dispatch_and_combine(step.rows / self.tensor, up.inner, dtype, min(picks, self.chips))


def _activation(up: Linear, rows: float) -> Kernel:
    values = rows * up.matrices[0].columns
    return elementwise("activation", len(up.matrices) * values, values, ACTIVATION_FLOPS * values)


def _gate(values: float) -> Kernel:
    return elementwise("gate", 2 * values, values, ACTIVATION_FLOPS * values)
