"""A batch in totals: all that the time of its step depends on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

# Tokens that the decodes attend to: for each attention window of the model, in each KV pool.
KvTokens = Sequence[Sequence[float]]
# Prefill: new tokens, and the tokens before them.
Chunks = tuple[tuple[int, int], ...]


@dataclass(unsafe_hash=True)
class BatchShape:
    decodes: int = 0
    kv_tokens: KvTokens = ()
    chunks: Chunks = ()
    logit_rows: int = 0  # sequences that yield a token, and drafts
    routing: float = 0.0  # standard deviations from the usual expert routing
    drafts: int = 0  # that the decodes verify beside their own tokens
    # With data-parallel attention the rest is one rank's, and these are all ranks' tokens; 0 if all have as many.
    group_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.decodes + self.drafts + sum(new for new, _ in self.chunks)

    @property
    def yielding(self) -> int:
        """The sequences that yield any token."""
        return max(self.logit_rows - self.drafts, self.decodes)

    def decodes_alone(self) -> "BatchShape":
        return replace(self, chunks=(), logit_rows=self.decodes + self.drafts)

    def halves(self) -> tuple["BatchShape", ...]:
        """For two-batch overlap; none if there is nothing to divide. A chunk in the middle is cut."""
        if self.tokens - self.drafts < 2:
            return ()
        decodes = (self.decodes + 1) // 2
        share = decodes / (self.decodes or 1)
        drafts, early, late = round(self.drafts * share), list[tuple[int, int]](), list[tuple[int, int]]()
        left = self.tokens // 2 - decodes - drafts
        for new, past in self.chunks:
            taken = min(max(left, 0), new)
            early += [(taken, past)] * (taken > 0)
            late += [(new - taken, past + taken)] * (taken < new)
            left -= taken
        rows = decodes + drafts * (self.logit_rows >= self.decodes + self.drafts)
        first = BatchShape(decodes, self._kv_share(share), tuple(early), rows, self.routing, drafts)
        first.group_tokens = self.group_tokens * first.tokens // self.tokens
        second = BatchShape(self.decodes - decodes, self._kv_share(1 - share), tuple(late), self.logit_rows - rows)
        second.routing, second.drafts = self.routing, self.drafts - drafts
        second.group_tokens = self.group_tokens - first.group_tokens
        return first, second

    def _kv_share(self, share: float) -> KvTokens:
        return tuple(tuple(tokens * share for tokens in in_pools) for in_pools in self.kv_tokens)

    def rounded(self, bits: int, also_tokens: bool = False) -> "BatchShape":
        """With its contexts cut to their leading bits, so that like shapes become equal."""

        def cut(size: float) -> int:
            unit = 1 << max(int(size).bit_length() - bits, 0)
            return round(size / unit) * unit

        kv_tokens = tuple(tuple(map(cut, in_pools)) for in_pools in self.kv_tokens)
        group_tokens = cut(self.group_tokens)
        if also_tokens:
            chunks = tuple((cut(new), cut(past)) for new, past in self.chunks)
            return BatchShape(
                cut(self.decodes), kv_tokens, chunks, cut(self.logit_rows), 0.0, cut(self.drafts), group_tokens
            )
        chunks = tuple((new, cut(past)) for new, past in self.chunks)
        return replace(self, kv_tokens=kv_tokens, chunks=chunks, routing=0.0, group_tokens=group_tokens)
