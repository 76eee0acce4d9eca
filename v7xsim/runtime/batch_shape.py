"""The totals of a batch, which are all that the time of its step depends on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

# The number of tokens that the decodes attend to, indexed by the model's attention window and then by KV pool.
KvTokens = Sequence[Sequence[float]]
# For each prompt chunk, its new tokens and the tokens before them.
Chunks = tuple[tuple[int, int], ...]

_ALL_BITS = 53


@dataclass(unsafe_hash=True)
class BatchShape:
    """A batch reduced to totals. Two batches with the same shape take the same time."""

    decodes: int = 0
    kv_tokens: KvTokens = ()
    chunks: Chunks = ()
    logit_rows: int = 0  # one for each sequence that yields a token, and one for each draft
    routing: float = 0.0  # standard deviations from the usual expert routing
    drafts: int = 0  # draft tokens that the decodes verify, in addition to their own tokens
    # With data-parallel attention, the other fields describe one rank, and this counts the tokens of all ranks. It is 0
    # if every rank has the same number.
    group_tokens: int = 0

    @property
    def tokens(self) -> int:
        tokens = self.decodes + self.drafts
        for new, _ in self.chunks:
            tokens += new
        return tokens

    @property
    def yielding(self) -> int:
        """The number of sequences that yield at least one token in this step."""
        return max(self.logit_rows - self.drafts, self.decodes)

    def decodes_alone(self) -> "BatchShape":
        return replace(self, chunks=(), logit_rows=self.decodes + self.drafts)

    def halves(self) -> tuple["BatchShape", ...]:
        """Splits the batch in two for two-batch overlap, and cuts the prompt chunk that lies across the middle.

        The result is empty if the batch is too small to split.
        """
        if self.tokens - self.drafts < 2:
            return ()
        decodes = (self.decodes + 1) // 2
        share = decodes / (self.decodes or 1)
        drafts, early, late = round(self.drafts * share), list[tuple[int, int]](), list[tuple[int, int]]()
        left = self.tokens // 2 - decodes - drafts
        for new, past in self.chunks:
            taken = min(max(left, 0), new)
            if taken > 0:
                early.append((taken, past))
            if taken < new:
                late.append((new - taken, past + taken))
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
        """Rounds the context lengths to `bits` significant bits, so that similar shapes become equal.

        With `also_tokens`, the numbers of new tokens are rounded too.
        """
        kv_tokens = tuple([tuple([_cut(tokens, bits) for tokens in in_pools]) for in_pools in self.kv_tokens])
        token_bits = bits if also_tokens else _ALL_BITS
        chunks = tuple([(_cut(new, token_bits), _cut(past, bits)) for new, past in self.chunks])
        decodes, rows, drafts = [_cut(count, token_bits) for count in (self.decodes, self.logit_rows, self.drafts)]
        return BatchShape(decodes, kv_tokens, chunks, rows, 0.0, drafts, _cut(self.group_tokens, bits))

    def typical(self, bits: int) -> "BatchShape":
        """Returns one of a few shapes that stand for all others, where only the shares of a step's time matter.

        Its prompt chunks are merged, its generated tokens lie evenly in their pools, and all its sizes are rounded.
        """
        tokens, pairs = 0, 0.0
        for new, past in self.chunks:
            tokens += new
            pairs += new * (past + new / 2)
        # The merged chunk attends to as many tokens as the chunks do together.
        chunks = ((tokens, round(max(pairs / tokens - tokens / 2, 0) / tokens) * tokens),) if tokens else ()
        kv_tokens = [[first, *[sum(others) / len(others) for _ in others]] for first, *others in self.kv_tokens]
        shape = BatchShape(self.decodes, kv_tokens, chunks, 0, 0.0, self.drafts, self.group_tokens).rounded(bits, True)
        shape.logit_rows = max(shape.decodes + shape.drafts, 1)
        return shape


def _cut(size: float, bits: int) -> int:
    """Rounds a size to that many significant bits."""
    unit = 1
    while size >= unit << bits:
        unit *= 2
    return round(size / unit) * unit
