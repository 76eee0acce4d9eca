"""Turns a model's layers into operators for one chip of a tensor-parallel group."""

from dataclasses import dataclass
from typing import NamedTuple

from v7xsim.config.model import DTYPE_BYTES, Model
from v7xsim.models.operators import (
    ACTIVATION_BYTES,
    Collective,
    ExpertLoad,
    Gemm,
    Kernel,
    Operator,
    Route,
    Spread,
    Traffic,
    Work,
    activations,
    elementwise,
)
from v7xsim.models.shape import Attention, LayerKind, Mlp, ModelShape

# Vector operations for each value: square, add, scale and so on.
NORM_FLOPS, ROPE_FLOPS, SOFTMAX_FLOPS, ACTIVATION_FLOPS = 5, 3, 5, 5
MASK_BYTES = 1 / 8


class LayerInput(NamedTuple):
    tokens: float
    padding: float = 0
    decodes: float = 0
    kv_tokens: float = 0  # that all the decodes attend to
    kv_spread: Spread = ()
    chunks: tuple[tuple[float, float], ...] = ()  # prefill: new tokens, and earlier ones inside the window
    experts: ExpertLoad | None = None


def causal_pairs(new: float, past: float, window: int | None) -> float:
    """The (query, key) pairs of `new` tokens that follow `past` ones."""
    if window is None:
        return new * (2 * past + new + 1) / 2
    growing = min(new, max(window - past, 0))
    return causal_pairs(growing, past, None) + (new - growing) * window


@dataclass(frozen=True)
class Shard:
    """A model as one chip of a group sees it."""

    shape: ModelShape
    options: Model
    tensor: int
    expert: int = 1

    def layer(self, kind: LayerKind, step: LayerInput) -> list[Operator]:
        rows, hidden = step.tokens + step.padding, self.shape.hidden
        reduce = [Collective("all_reduce", "all_reduce", rows * hidden * ACTIVATION_BYTES)] * (self.tensor > 1)
        operators: list[Operator] = [self._norm(rows), *self._projections(kind.attention, step)]
        operators += self._attention(kind.attention, step)
        latent = kind.attention.latent
        width = kind.attention.heads * (latent.value_dim if latent else kind.attention.head_dim) / self.tensor
        operators += [self.linear("attention_out", step, width, hidden, self.attention_dtype), *reduce]
        operators.append(self._norm(rows))
        if not kind.mlp.experts:
            return [*operators, *self._mlp("mlp", kind.mlp, kind.mlp.width, step), *reduce]
        operators += self._experts(kind.mlp, step)
        if kind.mlp.shared_width:
            operators += self._mlp("shared", kind.mlp, kind.mlp.shared_width, step)
        if self.expert == self.tensor > 1 and not kind.mlp.shared_width:
            return [*operators, Collective("all_gather", "all_gather", rows * hidden * ACTIVATION_BYTES)]
        return operators + reduce

    def head(self, rows: float) -> list[Operator]:
        """Logits, for the last token of each sequence that yields one."""
        shape = self.shape
        logits = self.linear("logits", LayerInput(rows), shape.hidden, shape.vocabulary / self.tensor, self.head_dtype)
        gather = Collective("all_gather", "all_gather", rows * shape.vocabulary * ACTIVATION_BYTES)
        return [self._norm(rows), logits, *[gather] * (self.tensor > 1)]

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

    def arithmetic(self, dtype: str) -> str:
        """What weights of that dtype are multiplied in. A dtype that the scenario sets is the activations' too."""
        return dict(self.shape.arithmetic).get(dtype, dtype) if self.options.weight_dtype == "auto" else dtype

    def weight_bytes(self, weights: float, dtype: str) -> float:
        sparsity = self.options.sparsity
        return weights * (DTYPE_BYTES[dtype] * (1 - sparsity) + (MASK_BYTES if sparsity else 0))

    def kv_bytes(self, attention: Attention) -> float:
        """For one token and layer. A chip holds at least one KV head, so few heads are replicated."""
        share = 1 if attention.latent else self._kv_heads(attention) / attention.kv_heads
        return attention.kv_values_per_token * share * DTYPE_BYTES[self.kv_dtype]

    def expert_bytes(self, mlp: Mlp) -> float:
        """One expert of one layer, on one of the chips that hold it."""
        return self.weight_bytes(
            mlp.matrices * self.shape.hidden * mlp.width * self.expert / self.tensor, self.mlp_dtype
        )

    def prefill_flops_per_pair(self, attention: Attention) -> float:
        value_dim = attention.latent.value_dim if attention.latent else attention.head_dim
        return 2 * attention.heads / self.tensor * (attention.head_dim + value_dim)

    def _dtype(self, stored: str) -> str:
        return stored if self.options.weight_dtype == "auto" else self.options.weight_dtype

    def _kv_heads(self, attention: Attention) -> float:
        return max(attention.kv_heads / self.tensor, 1)

    def _norm(self, rows: float) -> Kernel:
        values = rows * self.shape.hidden  # the residual goes in and out beside them
        return elementwise("norm", 2 * values, 2 * values, NORM_FLOPS * values)

    def linear(
        self, name: str, step: LayerInput, inner: float, columns: float, dtype: str, useful: float = 1.0
    ) -> Kernel:
        rows, weights = step.tokens + step.padding, inner * columns
        work = Work(
            reads=(Traffic("weights", self.weight_bytes(weights, dtype)), activations(rows * inner)),
            writes=(activations(rows * columns),),
            gemms=(Gemm(rows, inner, columns, dtype=dtype, arithmetic=self.arithmetic(dtype)),),
            flops=2 * step.tokens * weights * useful,
            repacked_weights=weights * self._is_repacked(dtype),
        )
        return Kernel(name, "gemm", (work,))

    def _is_repacked(self, dtype: str) -> bool:
        return DTYPE_BYTES[dtype] < 2 or self.options.sparsity > 0

    def _projections(self, attention: Attention, step: LayerInput) -> list[Operator]:
        hidden, dtype, rows = self.shape.hidden, self.attention_dtype, step.tokens + step.padding
        heads = attention.heads / self.tensor
        queries = heads * attention.head_dim
        if latent := attention.latent:
            expanded = heads * (attention.head_dim - latent.rope_dim + latent.value_dim)
            width = queries + attention.kv_values_per_token
            down = latent.query_rank + attention.kv_values_per_token
            linears = [
                self.linear("qkv", step, hidden, down, dtype, useful=1 / self.tensor),
                self.linear("qkv", step, latent.kv_rank, expanded, dtype),
                self.linear("qkv", step, latent.query_rank or hidden, queries, dtype),
            ]
        else:
            width = queries + 2 * self._kv_heads(attention) * attention.head_dim
            unique = queries + attention.kv_values_per_token / self.tensor
            linears = [self.linear("qkv", step, hidden, width, dtype, useful=unique / width)]
        return [*linears, elementwise("rope", rows * width, rows * queries, ROPE_FLOPS * rows * width)]

    def _attention(self, attention: Attention, step: LayerInput) -> list[Operator]:
        kernels: list[Operator] = []
        if step.decodes:
            kernels.append(Kernel("attention", "attention", self._decode_parts(attention, step)))
        if step.chunks:
            parts = tuple(self._prefill_part(attention, new, past) for new, past in step.chunks if new)
            kernels.append(Kernel("attention", "attention", parts))
        return kernels

    def _decode_parts(self, attention: Attention, step: LayerInput) -> tuple[Work, ...]:
        """What each sequence costs whatever its length, then the stream of cached keys and values."""
        heads, kv_heads = attention.heads / self.tensor, self._kv_heads(attention)
        key_dim = value_dim = attention.head_dim
        if attention.latent:  # decoding attends to the compressed vectors themselves
            kv_heads, key_dim, value_dim = 1, attention.kv_values_per_token, attention.latent.kv_rank
        kv_bytes, rows = self.kv_bytes(attention), heads / kv_heads
        sequences = Work(
            reads=(activations(step.decodes * heads * key_dim),),
            writes=(
                activations(step.decodes * heads * value_dim),
                Traffic("kv_decode", step.decodes * kv_bytes),
            ),
            gemms=self._attention_gemms(rows, 0, step.decodes, key_dim, value_dim, kv_heads),
            head_sequences=step.decodes * kv_heads,
        )
        stream = Work(
            reads=(Traffic("kv_decode", step.kv_tokens * kv_bytes, step.kv_spread),),
            writes=(),
            gemms=self._attention_gemms(rows, step.kv_tokens, 0, key_dim, value_dim, kv_heads),
            flops=2 * heads * step.kv_tokens * (key_dim + value_dim),
            vector_flops=SOFTMAX_FLOPS * heads * step.kv_tokens,
        )
        return sequences, stream

    def _prefill_part(self, attention: Attention, new: float, past: float) -> Work:
        heads, kv_bytes = attention.heads / self.tensor, self.kv_bytes(attention)
        kv_heads = heads if attention.latent else self._kv_heads(attention)
        key_dim = attention.head_dim
        value_dim = attention.latent.value_dim if attention.latent else key_dim
        pairs = causal_pairs(new, past, attention.window)
        return Work(
            reads=(activations(new * heads * key_dim), Traffic("kv_prefill", (past + new) * kv_bytes)),
            writes=(activations(new * heads * value_dim), Traffic("kv_prefill", new * kv_bytes)),
            # Tiles that are wholly masked are skipped, so a query meets pairs / new keys on average.
            gemms=self._attention_gemms(new * heads / kv_heads, pairs / new, 1, key_dim, value_dim, kv_heads),
            flops=pairs * self.prefill_flops_per_pair(attention),
            vector_flops=SOFTMAX_FLOPS * heads * pairs,
        )

    def _attention_gemms(
        self, rows: float, keys: float, sequences: float, key_dim: int, value_dim: int, count: float
    ) -> tuple[Gemm, Gemm]:
        dtype = self.kv_dtype
        return (
            Gemm(rows, key_dim, keys, count, dtype, "columns", sequences, dtype),
            Gemm(rows, keys, value_dim, count, dtype, "inner", sequences, dtype),
        )

    def _mlp(self, name: str, mlp: Mlp, full_width: int, step: LayerInput) -> list[Operator]:
        hidden, width = self.shape.hidden, full_width / self.tensor
        values = (step.tokens + step.padding) * width
        return [
            self.linear(f"{name}_up", step, hidden, (mlp.matrices - 1) * width, self.mlp_dtype),
            elementwise("activation", (mlp.matrices - 1) * values, values, ACTIVATION_FLOPS * values),
            self.linear(f"{name}_down", step, width, hidden, self.mlp_dtype),
        ]

    def _experts(self, mlp: Mlp, step: LayerInput) -> list[Operator]:
        load = step.experts
        assert load is not None
        hidden, tokens, dtype = self.shape.hidden, step.tokens + step.padding, self.mlp_dtype
        width = mlp.width * self.expert / self.tensor
        rows = max(tokens * mlp.active_experts * load.pairs_share, load.hit)

        def grouped(name: str, inner: float, columns: float) -> Kernel:
            weights = load.hit * inner * columns
            work = Work(
                reads=(
                    Traffic("experts", self.weight_bytes(weights, dtype), load.spread),
                    activations(rows * inner),
                ),
                writes=(activations(rows * columns),),
                gemms=(Gemm(rows / load.hit, inner, columns, load.hit, dtype, arithmetic=self.arithmetic(dtype)),),
                flops=2 * step.tokens * mlp.active_experts * inner * columns / self.expert,
                repacked_weights=weights * self._is_repacked(dtype),
                share=load.share,
            )
            return Kernel(name, "gemm", (work,))

        routed_bytes = tokens * mlp.active_experts * hidden * ACTIVATION_BYTES / self.expert
        exchange = [Collective("all_to_all", "all_to_all", routed_bytes)] * (self.expert > 1)
        score_bytes = tokens * mlp.experts * ACTIVATION_BYTES
        return [
            self.linear("router", step, hidden, mlp.experts, "bf16", useful=1 / self.tensor),
            Route("route", mlp.experts, score_bytes, load.experts, load.hit, load.hit * self.expert_bytes(mlp)),
            *exchange,
            grouped("experts_up", hidden, (mlp.matrices - 1) * width),
            elementwise("activation", (mlp.matrices - 1) * rows * width, rows * width, ACTIVATION_FLOPS * rows * width),
            grouped("experts_down", width, hidden),
            *exchange,
        ]
