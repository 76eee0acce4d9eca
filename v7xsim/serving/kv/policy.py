"""What a KV policy decides: how much memory a request holds, and where."""

from v7xsim.runtime.batch_shape import KvTokens
from v7xsim.serving.kv.memory import Copies, KvMemory
from v7xsim.serving.request import Request
from v7xsim.units import GB


class KvPolicy:
    """Only `allocate` has no default. A call that finds no room must leave the memory as it was."""

    block_tokens = 0  # the prefix cache keeps whole blocks of this size; with 0, any part of a prompt but no output
    reads_bank_use = False  # whether it wants `note_decode_step`

    def __init__(self, memory: KvMemory) -> None:
        self.memory = memory
        self.copies: Copies | None = None  # those that its allocations have called for, until a batch takes them

    def allocate(self, request: Request, tokens: int) -> int:
        """Makes room for this many of its tokens in all. Returns how many now have room, or 0 if memory is full."""
        raise NotImplementedError

    def admit(self, request: Request) -> bool:
        """Whether a waiting request may start."""
        return self.allocate(request, request.prefill_tokens) > 0

    def free(self, request: Request, finished: bool) -> None:
        """What it had through `memory.hold` is given back already."""

    def refusal(self, prompt_tokens: int, tokens: int) -> str | None:
        """Why a request that grows to `tokens` could not be served even alone, if so."""
        if self.memory.size_bytes(tokens) > self.memory.capacities[0]:
            return f"its KV can never fit in the {self.memory.capacities[0] / GB:.3g} GB that a chip has for it"
        return None

    def note_decode_step(self, kv_tokens: KvTokens, time_ps: float) -> None:
        """What the last one read from each pool."""
