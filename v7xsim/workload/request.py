"""A request as it arrives."""

from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple


class Arrival(NamedTuple):
    time_ps: int
    prompt_tokens: int
    output_tokens: int
    priority: int = 0  # lower goes first
    tenant: str = ""
    block_hashes: Sequence[int] = ()  # of the prompt's leading blocks
    block_tokens: int = 0  # tokens in each of those blocks
    block_ends: Sequence[int] = ()  # or else the token at which each ends. Past the prompt, they name the output

    def blocks(self) -> Iterator[tuple[int, int]]:
        """The hash and the end of each."""
        even_ends = (min(end, self.prompt_tokens) for end in count(self.block_tokens, self.block_tokens))
        return zip(self.block_hashes, self.block_ends or even_ends, strict=False)
