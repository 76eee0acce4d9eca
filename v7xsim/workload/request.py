"""A request as it arrives."""

from collections.abc import Sequence
from typing import NamedTuple


class Arrival(NamedTuple):
    time_ps: int
    prompt_tokens: int
    output_tokens: int
    priority: int = 0  # lower goes first
    tenant: str = ""
    block_hashes: Sequence[int] = ()  # of the prompt's leading blocks
    block_tokens: int = 0  # tokens in each of those blocks
