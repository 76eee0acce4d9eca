"""Paged blocks, as in vLLM: memory grows with the tokens, and nothing is ever copied."""

from operator import mul

from v7xsim.metrics.counters import Counters
from v7xsim.runtime.deployment import Instance
from v7xsim.runtime.kv.attended import NEVER
from v7xsim.runtime.kv.cache import KvCache
from v7xsim.runtime.request import Request


class PagedCache(KvCache):
    """Each request is charged its tokens and one block more, which covers its partly filled block."""

    def __init__(self, instance: Instance, counters: Counters) -> None:
        super().__init__(instance, counters)
        self._capacity = self.capacities[0]
        self._block_bytes = self._config.block_tokens * sum(self._token_bytes)
        # In use at a step: held + base + growth × step. The last two are the decoding requests' tokens.
        self._held_bytes = self._base_bytes = self._growth_bytes = self._peak_bytes = 0.0

    @property
    def peak_bytes(self) -> float:
        return self._peak_bytes

    def used_bytes(self, step: int) -> float:
        return self._held_bytes + self._base_bytes + self._growth_bytes * step

    def can_ever_hold(self, request: Request) -> bool:
        tokens = request.prompt_tokens + (request.output_tokens if self._decodes else 1)
        return self.size_bytes(tokens) + self._block_bytes <= self._capacity

    def admit(self, request: Request, step: int) -> bool:
        size_bytes = self.size_bytes(request.context_tokens + 1) + self._block_bytes
        if (used_bytes := self.used_bytes(step) + size_bytes) > self._capacity:
            return False
        if used_bytes > self._peak_bytes:
            self._peak_bytes = used_bytes
        self._held_bytes += size_bytes
        self._retotal()
        return True

    def start_decoding(self, request: Request) -> int:
        self._held_bytes -= self.size_bytes(request.context_tokens + 1)
        return self._attend(request, request.first_step)

    def tend(self, request: Request, step: int, last_step_ps: float) -> int:
        self.attended.remove(request, 0)
        return self._attend(request, step)

    def release(self, request: Request, step: int, finished: bool) -> None:
        if (before_bytes := self.used_bytes(step - 1)) > self._peak_bytes:
            self._peak_bytes = min(before_bytes, self._capacity)
        self._held_bytes -= self._block_bytes + (0 if request.lines else self.size_bytes(request.context_tokens + 1))
        self.attended.remove(request, 0)
        self._retotal()
        if finished and not self._config.garbage_collection:
            leaked_bytes = before_bytes - self.used_bytes(step - 1)
            self._counters["kv_leaked_bytes"] += leaked_bytes
            self._held_bytes += leaked_bytes
            self._retotal()

    def _attend(self, request: Request, step: int) -> int:
        self.attended.add(request, 0, step)
        self._retotal()
        return self.attended.next_crossing(request, step) if self._is_windowed else NEVER

    def _retotal(self) -> None:
        attended = self.attended
        if self._has_one_window:
            size = self._token_bytes[0]
            base_bytes, growth_bytes = size * attended.bases[0], size * attended.rates[0]
        else:
            base_bytes = sum(map(mul, self._token_bytes, attended.bases))
            growth_bytes = sum(map(mul, self._token_bytes, attended.rates))
        self._base_bytes, self._growth_bytes = base_bytes, growth_bytes
        spare_bytes = self._capacity - self._held_bytes - base_bytes
        self.full_at_step = 1 + int(spare_bytes // growth_bytes) if growth_bytes else NEVER if spare_bytes >= 0 else 0
