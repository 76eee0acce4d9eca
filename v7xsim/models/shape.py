"""A transformer as a list of (layer kind, count)."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Latent:
    """Multi-head latent attention: the cache holds one compressed vector a token, shared by all heads."""

    query_rank: int  # 0 when queries are not compressed
    kv_rank: int
    rope_dim: int
    value_dim: int


@dataclass(frozen=True)
class Attention:
    heads: int
    kv_heads: int
    head_dim: int  # of queries and keys; with `latent`, the rotary part included
    window: int | None = None
    latent: Latent | None = None

    @property
    def kv_values_per_token(self) -> int:
        if self.latent:
            return self.latent.kv_rank + self.latent.rope_dim
        return 2 * self.kv_heads * self.head_dim

    def matrix_parameters(self, hidden: int) -> int:
        if not (latent := self.latent):
            return 2 * hidden * self.head_dim * (self.heads + self.kv_heads)
        query_width = self.heads * self.head_dim
        queries = latent.query_rank * (hidden + query_width) if latent.query_rank else hidden * query_width
        expansion = latent.kv_rank * self.heads * (self.head_dim - latent.rope_dim + latent.value_dim)
        return queries + hidden * self.kv_values_per_token + expansion + self.heads * latent.value_dim * hidden


@dataclass(frozen=True)
class Mlp:
    width: int  # of the dense MLP, or of one routed expert
    gated: bool = True
    experts: int = 0
    active_experts: int = 0
    shared_width: int = 0  # all always-on experts together

    @property
    def matrices(self) -> int:
        return 3 if self.gated else 2

    def matrix_parameters(self, hidden: int, experts: int) -> int:
        """With that many of the routed experts, if there are any."""
        width = experts * self.width + self.shared_width if self.experts else self.width
        return hidden * (self.matrices * width + self.experts)


@dataclass(frozen=True)
class LayerKind:
    attention: Attention
    mlp: Mlp


@dataclass(frozen=True)
class ModelShape:
    name: str
    hidden: int
    vocabulary: int
    max_context: int
    layers: tuple[tuple[LayerKind, int], ...]
    tied_embeddings: bool = False
    other_parameters: int = 0  # norms, biases and learned positions: held, but too small to time
    # The dtypes in which the checkpoint stores each group of matrices.
    attention_dtype: str = "bf16"
    mlp_dtype: str = "bf16"
    head_dtype: str = "bf16"
    kv_dtype: str = "bf16"
    arithmetic: tuple[tuple[str, str], ...] = ()  # (stored dtype, the dtype that it is multiplied in)

    @property
    def layer_count(self) -> int:
        return sum(count for _, count in self.layers)

    @property
    def parameters(self) -> int:
        return self._parameters(active_only=False)

    @property
    def active_parameters(self) -> int:
        return self._parameters(active_only=True)

    @property
    def kv_bytes_per_token(self) -> int:
        """In BF16, for the whole model, before any window fills."""
        return 2 * sum(kind.attention.kv_values_per_token * count for kind, count in self.layers)

    def _parameters(self, active_only: bool) -> int:
        total = self.other_parameters + self.hidden * self.vocabulary * (1 if self.tied_embeddings else 2)
        for kind, count in self.layers:
            experts = kind.mlp.active_experts if active_only else kind.mlp.experts
            total += count * kind.attention.matrix_parameters(self.hidden)
            total += count * kind.mlp.matrix_parameters(self.hidden, experts)
        return total
