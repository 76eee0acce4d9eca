"""The KV manager contract: look up, admit, allocate and free."""

import simpy

from v7xsim.serving.kv.memory import Copies
from v7xsim.serving.kv.policy import KvPolicy
from v7xsim.serving.kv.prefix import PrefixCache
from v7xsim.serving.request import Allocation, Request


class KvManager:
    """One for each engine: a pipeline's stages hold the same tokens."""

    def __init__(self, policy: KvPolicy, prefix_cache: bool) -> None:
        self.policy = policy
        self.memory = policy.memory
        self.prefix = PrefixCache(policy.memory, policy.block_tokens) if prefix_cache else None

    def look_up(self, request: Request) -> int:
        """How many of a waiting request's leading tokens are cached."""
        return self.prefix.look_up(request)[1] if self.prefix else 0

    def admit(self, request: Request) -> bool:
        """If there is room, the request starts with its cached tokens computed."""
        return self._admit(request, 0)

    def _admit(self, request: Request, fetched_tokens: int) -> bool:
        """That many of its leading tokens can be had from elsewhere."""
        spans, computed_tokens, hit_bytes, idle_bytes = 0, request.computed_tokens, 0.0, 0.0
        memory, peak_bytes = self.memory, self.memory.peak_bytes
        if self.prefix:
            # The policy decides as if the request held its hits already, and so asks only for the rest.
            spans, computed_tokens = self.prefix.look_up(request)
            hit_bytes, idle_bytes = self.prefix.sizes_bytes(request, spans)
            memory.take(0, idle_bytes)
            request.kv.held_bytes = hit_bytes
        if fetched_tokens > computed_tokens:
            computed_tokens = fetched_tokens
        if not (self.policy.admit(request) and (not computed_tokens or self.allocate(request, computed_tokens))):
            memory.give_back(0, idle_bytes + request.kv.held_bytes - hit_bytes)
            request.kv.held_bytes, request.kv.room_tokens, memory.peak_bytes = 0.0, 0, peak_bytes
            return False
        if self.prefix:
            self.prefix.adopt(request, spans)
        request.computed_tokens = computed_tokens
        return True

    def allocate(self, request: Request, tokens: int) -> bool:
        """Makes room for this many of its tokens in all, if it can."""
        if tokens > request.kv.room_tokens:
            room_tokens = self.policy.allocate(request, tokens)
            if not room_tokens:
                return False
            request.kv.room_tokens = room_tokens
        return True

    def free(self, request: Request, finished: bool) -> None:
        if self.prefix:
            self.prefix.release(request)
        self.memory.give_back(0, request.kv.held_bytes - request.kv.shared_bytes)
        self.policy.free(request, finished)
        request.kv = Allocation()

    def take_copies(self) -> Copies | None:
        """Those that the allocations since the last call need."""
        copies, self.policy.copies = self.policy.copies, None
        return copies

    # Only an engine with tiers does anything here: see `tiered.py`.

    def read_ahead(self, request: Request) -> simpy.Event | None:
        """What a request that arrives must wait for, before it joins the queue."""
        return None

    def swap_out(self, request: Request) -> None:
        """It is being preempted."""

    def forget(self, request: Request) -> None:
        """It ends while it waits."""
