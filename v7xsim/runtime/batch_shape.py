"""A batch in totals: all that the time of its step depends on."""

from collections.abc import Sequence
from dataclasses import dataclass

# Tokens that the decodes attend to: for each attention window of the model, in each KV pool.
KvTokens = Sequence[Sequence[float]]
# Prefill: new tokens, and the tokens before them.
Chunks = tuple[tuple[int, int], ...]


@dataclass(slots=True, unsafe_hash=True)
class BatchShape:
    decodes: int = 0
    kv_tokens: KvTokens = ()
    chunks: Chunks = ()
    logit_rows: int = 0  # sequences that yield a token
    routing: float = 0.0  # standard deviations from the usual expert routing

    @property
    def tokens(self) -> int:
        return self.decodes + sum(new for new, _ in self.chunks)

    def rounded(self, bits: int, also_tokens: bool = False) -> "BatchShape":
        """With its contexts cut to their leading bits, so that like shapes become equal."""

        def cut(size: float) -> int:
            unit = 1 << max(int(size).bit_length() - bits, 0)
            return round(size / unit) * unit

        kv_tokens = tuple(tuple(map(cut, in_pools)) for in_pools in self.kv_tokens)
        if also_tokens:
            chunks = tuple((cut(new), cut(past)) for new, past in self.chunks)
            return BatchShape(cut(self.decodes), kv_tokens, chunks, cut(self.logit_rows))
        return BatchShape(
            self.decodes, kv_tokens, tuple((new, cut(past)) for new, past in self.chunks), self.logit_rows
        )
