"""A batch in totals: all that the time of its step depends on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

# Tokens that the decodes attend to: for each attention window of the model, in each KV pool.
KvTokens = Sequence[Sequence[float]]
# Prefill: new tokens, and the tokens before them.
Chunks = tuple[tuple[int, int], ...]


@dataclass(slots=True, unsafe_hash=True)
class BatchShape:
    decodes: int = 0
    kv_tokens: KvTokens = ()
    chunks: Chunks = ()
    logit_rows: int = 0  # sequences that yield a token, and drafts
    routing: float = 0.0  # standard deviations from the usual expert routing
    drafts: int = 0  # that the decodes verify beside their own tokens

    @property
    def tokens(self) -> int:
        return self.decodes + self.drafts + sum(new for new, _ in self.chunks)

    @property
    def yielding(self) -> int:
        """The sequences that yield any token."""
        return max(self.logit_rows - self.drafts, self.decodes)

    def decodes_alone(self) -> "BatchShape":
        return replace(self, chunks=(), logit_rows=self.decodes + self.drafts)

    def rounded(self, bits: int, also_tokens: bool = False) -> "BatchShape":
        """With its contexts cut to their leading bits, so that like shapes become equal."""

        def cut(size: float) -> int:
            unit = 1 << max(int(size).bit_length() - bits, 0)
            return round(size / unit) * unit

        kv_tokens = tuple(tuple(map(cut, in_pools)) for in_pools in self.kv_tokens)
        if also_tokens:
            chunks = tuple((cut(new), cut(past)) for new, past in self.chunks)
            return BatchShape(cut(self.decodes), kv_tokens, chunks, cut(self.logit_rows), 0.0, cut(self.drafts))
        chunks = tuple((new, cut(past)) for new, past in self.chunks)
        return replace(self, kv_tokens=kv_tokens, chunks=chunks, routing=0.0)
