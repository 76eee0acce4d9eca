"""A prefix cache: prompt blocks stay in whatever KV memory is free, and the least recently used go first."""

from collections import OrderedDict
from itertools import takewhile

from v7xsim.runtime.request import Request


class PrefixCache:
    def __init__(self, token_bytes: float) -> None:
        self._token_bytes = token_bytes
        self._blocks: OrderedDict[int, None] = OrderedDict()

    def matched_tokens(self, request: Request) -> int:
        """The last token is always computed, since it yields the logits."""
        blocks = sum(1 for _ in takewhile(self._blocks.__contains__, request.arrival.block_hashes))
        return min(blocks * request.arrival.block_tokens, request.prompt_tokens - 1)

    def remember(self, request: Request) -> None:
        # Backwards, so that a prefix outlives the blocks that follow it.
        for block in reversed(request.arrival.block_hashes):
            self._blocks[block] = None
            self._blocks.move_to_end(block)

    def shrink_to(self, free_bytes: float, block_tokens: int) -> None:
        while self._blocks and block_tokens and len(self._blocks) * block_tokens * self._token_bytes > free_bytes:
            self._blocks.popitem(last=False)
