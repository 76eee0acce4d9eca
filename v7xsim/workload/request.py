"""A request as it arrives, and the session of which it may be a turn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from typing import NamedTuple


@dataclass(eq=False)
class Session:
    number: int
    turns: Iterator["Arrival"]  # those still to come


class Arrival(NamedTuple):
    time_ps: int  # of a later turn, the earliest
    prompt_tokens: int
    output_tokens: int
    priority: int = 0  # lower goes first
    tenant: str = ""
    block_hashes: Sequence[int] = ()  # of the prompt's leading blocks
    block_tokens: int = 0  # tokens in each of those blocks
    block_ends: Sequence[int] = ()  # or else the token at which each ends. Past the prompt, they name the output
    session: Session | None = None
    turn: int = 1
    think_ps: int = 0  # from the last token of the turn before

    def blocks(self) -> Iterator[tuple[int, int]]:
        """The hash and the end of each."""
        even_ends = (min(end, self.prompt_tokens) for end in count(self.block_tokens, self.block_tokens))
        return zip(self.block_hashes, self.block_ends or even_ends, strict=False)
