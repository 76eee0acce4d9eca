"""Describes a layer's KV cache: what it keeps of earlier tokens, and how much of that a query reads."""

from functools import lru_cache
from typing import Literal, NamedTuple

from v7xsim.config.model import DTYPE_BYTES
from v7xsim.models.blocks import Attention, heads_on_chip

SCALE_BYTES = 4  # the scale that is stored with each FP8 key of an indexer


class Window(NamedTuple):
    """The part of the context that attention reads.

    A sliding window covers the latest `tokens` tokens. A window that `restarts` (chunked attention) covers the tokens
    since the last multiple of `tokens`.
    """

    tokens: int
    restarts: bool = False

    def attended(self, context: int) -> int:
        return attended_tokens(context, self.tokens, self.restarts)


def attended_tokens(context: int, window_tokens: int, restarts: bool) -> int:
    """The number of tokens that the last token of a context attends to, itself included."""
    return (context - 1) % window_tokens + 1 if restarts else min(context, window_tokens)


def causal_pairs(new: float, past: float, window: int | None) -> float:
    """The number of (query, key) pairs under a causal mask, for `new` tokens that follow `past` ones."""
    if window is None:
        return new * (2 * past + new + 1) / 2
    growing = min(new, max(window - past, 0))
    return causal_pairs(growing, past, None) + (new - growing) * window


class Cache(NamedTuple):
    """One cache of one layer on one chip, and the heads that read it in a decode.

    Most layers have one cache. Sparse and compressed layers have up to three.
    """

    operator: Literal["attention", "indexer"]
    heads: float
    kv_heads: float
    key_dim: int
    value_dim: int  # 0 if the entries are only scored
    entry_bytes: float
    dtype: str
    window: Window | None = None
    is_sparse: bool = False  # all entries are kept, but each query reads only as many as `window` holds
    tokens_per_entry: int = 1
    is_borrowed: bool = False
    parts: int = 1  # the parts into which context parallelism splits a context; `tokens_per_entry` includes this

    @property
    def read_bytes_per_token(self) -> float:
        return self.entry_bytes / self.tokens_per_entry

    @property
    def held_bytes_per_token(self) -> float:
        return 0.0 if self.is_borrowed else self.read_bytes_per_token

    @property
    def held_window(self) -> Window | None:
        return None if self.is_sparse else self.window

    def pairs(self, new: float, past: float) -> float:
        """The number of (query, entry) pairs of a prompt chunk.

        `prompt_pieces` cuts a chunk wherever a window restarts, so no restart falls among these tokens.
        """
        window = self.window
        return (
            causal_pairs(new, past, window.tokens if window and not window.restarts else None) / self.tokens_per_entry
        )


@lru_cache(maxsize=256)
def caches_of(attention: Attention | None, tensor: int, dtype: str) -> tuple[Cache, ...]:
    """The caches of an attention block on one chip, in the order in which they are read."""
    if not attention:
        return ()
    kv_heads, key_dim, value_dim = heads_on_chip(attention.kv_heads, tensor), attention.head_dim, attention.head_dim
    values = kv_heads * key_dim * (1 if attention.compressed else 2)
    if latent := attention.latent:  # decoding attends to the compressed vectors themselves
        kv_heads, key_dim, value_dim = 1, latent.kv_rank + latent.rope_dim, latent.kv_rank
        values = key_dim
    window = Window(attention.window, attention.chunked) if attention.window else None
    entry_bytes, heads = values * DTYPE_BYTES[dtype], attention.heads / tensor
    plain = Cache("attention", heads, kv_heads, key_dim, value_dim, entry_bytes, dtype, window)
    ratio = attention.compressed.ratio if attention.compressed else 0
    if not (ratio or attention.top_k):
        return (plain._replace(is_borrowed=attention.borrows_kv),)

    tokens_per_entry = ratio or 1
    picked = Window(attention.top_k * tokens_per_entry) if attention.top_k else None
    caches = [plain._replace(window=picked, is_sparse=bool(picked), tokens_per_entry=tokens_per_entry)]
    if indexer := attention.indexer:
        key_dtype = "fp8" if indexer.fp8_keys else dtype
        key_bytes = indexer.head_dim * DTYPE_BYTES[key_dtype] + SCALE_BYTES * indexer.fp8_keys
        keys = Cache("indexer", indexer.heads, 1, indexer.head_dim, 0, key_bytes, key_dtype)
        caches.insert(0, keys._replace(tokens_per_entry=tokens_per_entry))
    return (*caches, plain) if ratio else tuple(caches)


def as_stored(caches: tuple[Cache, ...], cores: int, head_dim_multiple: int) -> tuple[Cache, ...]:
    """The caches of one chip, with the copies and the padding that its memory really holds.

    A core cannot read another core's memory, so a chip with fewer KV heads than cores holds copies of them.
    """
    if cores == head_dim_multiple == 1:
        return caches
    stored = []
    for cache in caches:
        copies = max(cores / cache.kv_heads, 1)
        padded = 1 + -cache.key_dim % head_dim_multiple / cache.key_dim
        stored.append(cache._replace(kv_heads=cache.kv_heads * copies, entry_bytes=cache.entry_bytes * copies * padded))
    return tuple(stored)


def one_part(caches: tuple[Cache, ...], parts: int) -> tuple[Cache, ...]:
    """The share of the caches that one chip holds under context parallelism.

    Tokens go to the parts round-robin, so each part does an equal share of a prompt's attention.
    """
    if parts == 1:
        return caches
    return tuple(cache._replace(tokens_per_entry=cache.tokens_per_entry * parts, parts=parts) for cache in caches)


def prompt_pieces(attention: Attention | None, new: int, past: int) -> tuple[tuple[int, int], ...]:
    """Cuts a prompt chunk into the (new, past) pieces that a layer computes.

    `past` counts only the earlier tokens that the layer's window can reach.
    """
    if not attention:
        return ((new, 0),)
    window = attention.window
    if not window or attention.compressed:
        return ((new, past),)
    if not attention.chunked:
        return ((new, min(past, window - 1)),)
    first = min(new, window - past % window)
    whole, rest = divmod(new - first, window)
    return ((first, past % window), *((window, 0),) * whole, *([(rest, 0)] if rest else []))
