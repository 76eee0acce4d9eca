"""The blocks that layers are made of: attention or a recurrence, and an MLP."""

from typing import Literal, NamedTuple


class Latent(NamedTuple):
    """Multi-head latent attention: the cache holds one compressed vector a token, shared by all heads."""

    query_rank: int  # 0 when queries are not compressed
    kv_rank: int
    rope_dim: int
    value_dim: int


class Compressed(NamedTuple):
    """One entry is both key and value. Beside the window, every `ratio` tokens leave one entry that is kept."""

    ratio: int  # 0 in a layer that has only its window
    query_rank: int
    output_groups: int
    output_rank: int  # of each group


class Indexer(NamedTuple):
    """Scores the whole context with small keys of its own, to pick what sparse attention reads."""

    heads: int
    head_dim: int
    fp8_keys: bool  # whatever the cache's dtype


class Attention(NamedTuple):
    heads: int
    kv_heads: int
    head_dim: int  # of queries and keys; with `latent`, the rotary part included
    window: int | None = None
    latent: Latent | None = None
    chunked: bool = False  # the window does not slide, but starts afresh whenever it is full
    compressed: Compressed | None = None
    top_k: int = 0  # sparse attention: the entries that a query reads
    indexer: Indexer | None = None  # a sparse layer without one takes an earlier layer's picks
    output_gate: bool = False
    values_from_keys: bool = False  # both are cached, but one matrix makes them
    borrows_kv: bool = False  # it reads the cache of an earlier layer

    @property
    def query_rank(self) -> int:
        low_rank = self.latent or self.compressed
        return low_rank.query_rank if low_rank else 0

    @property
    def value_dim(self) -> int:
        return self.latent.value_dim if self.latent else self.head_dim

    @property
    def pooled_tokens(self) -> int:
        """How many tokens' projections go into a compressed entry: those that are indexed overlap their neighbours."""
        return self.compressed.ratio * (2 if self.top_k else 1) if self.compressed else 0


class Recurrence(NamedTuple):
    """Linear attention or Mamba-2. Each head has a key_dim × value_dim state, behind a short convolution."""

    rule: Literal["delta", "mamba"]
    heads: int
    key_heads: int  # Mamba's groups
    key_dim: int  # Mamba's state size
    value_dim: int
    convolution: int  # the tokens that it spans
    scan_tokens: int  # a prompt is scanned in blocks of this many
    state_value_bytes: int

    def channels(self, tensor: int = 1) -> float:
        """Queries, keys and values: what the convolution runs over, on one chip."""
        return 2 * heads_on_chip(self.key_heads, tensor) * self.key_dim + self.heads / tensor * self.value_dim

    def state_values(self, tensor: int = 1) -> float:
        return self.heads / tensor * self.key_dim * self.value_dim

    def state_bytes(self, tensor: int = 1) -> float:
        """For one request, with the convolution's last inputs in 16 bits."""
        return self.state_values(tensor) * self.state_value_bytes + 2 * (self.convolution - 1) * self.channels(tensor)


class Mlp(NamedTuple):
    width: int  # of the dense MLP, or of one routed expert; 0 in a layer that has none
    gated: bool = True
    experts: int = 0
    active_experts: int = 0
    shared_width: int = 0  # all always-on experts together
    latent_width: int = 0  # if set, the routed experts work on a projection of this width

    @property
    def matrices(self) -> int:
        return 3 if self.gated else 2


NO_MLP = Mlp(0)


def heads_on_chip(heads: int, tensor: int) -> float:
    """A chip holds at least one head, so few heads are replicated."""
    return max(heads / tensor, 1)
