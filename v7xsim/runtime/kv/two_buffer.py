"""The design's KV cache: a prefill buffer that is allocated once, and a decode buffer that grows by copying."""

import math
from functools import lru_cache

from v7xsim.metrics.counters import Counters
from v7xsim.randomness import Random
from v7xsim.runtime.deployment import Instance
from v7xsim.runtime.kv.allocator import Allocator, Buffer
from v7xsim.runtime.kv.attended import NEVER
from v7xsim.runtime.kv.cache import Copies, KvCache
from v7xsim.runtime.request import Request
from v7xsim.units import ps_per_byte

SAFE_ALIGN_BYTES = 256


class TwoBufferCache(KvCache):
    def __init__(self, instance: Instance, counters: Counters, random: Random) -> None:
        super().__init__(instance, counters)
        program, config = instance.programs[0], self._config
        hardware = program.scenario.hardware
        self._random = random
        self.allocator = Allocator(self.capacities, config.align_bytes)
        self._decode_pools = list(range(1, len(self.capacities))) or [0]
        self._retired: list[Buffer] = []
        self._is_windowed = any(self._windows)
        self._buffer_bytes = lru_cache(maxsize=4096)(lambda tokens: self.allocator.aligned(self.size_bytes(tokens)))
        self._lead_steps = int(config.resize_ahead)
        self._copy_ps_per_byte = ps_per_byte(hardware.hbm.copy_bandwidth_gb_s)
        self._pool_ps_per_byte = [ps_per_byte(hardware.hbm.bank_bandwidth_gb_s * len(banks)) for banks in program.pools]
        streams = any(program.layout.mode("kv_decode", bank) == "streaming" for bank in program.pools[-1])
        self._phantom_rate = config.phantom_write_rate * (streams and config.align_bytes < SAFE_ALIGN_BYTES)
        self._is_checked = config.read_back or self._phantom_rate > 0
        self._migrates = config.migration and hardware.car.enabled

    @property
    def peak_bytes(self) -> float:
        return self.allocator.peak_bytes

    def used_bytes(self, step: int) -> float:
        return self.allocator.used_bytes

    def can_ever_hold(self, request: Request) -> bool:
        if 0 < self._config.max_seq_len < request.prompt_tokens:
            return False
        free = list(self.allocator.capacities)
        free[0] -= self._prefill_bytes(request)
        # The last resize needs the old buffer and the new one at once.
        old_tokens, tokens = 0, 1
        while self._decodes and tokens < request.output_tokens - 1:
            old_tokens, tokens = tokens, math.ceil(tokens * self._config.growth_factor)
        for size in (tokens, old_tokens):
            free[max(self._decode_pools, key=free.__getitem__)] -= self._buffer_bytes(size)
        return min(free) >= 0

    def refusal(self) -> str:
        return super().refusal() + (", or in hardware.kv.max_seq_len" if self._config.max_seq_len else "")

    def admit(self, request: Request, step: int) -> bool:
        prefill = self.allocator.allocate(0, self._prefill_bytes(request))
        decode = prefill and self._new_decode_buffer(request, 1, step, 0.0)
        if prefill and not decode:
            self.allocator.free(prefill)
        if decode:
            request.prefill_buffer, request.decode_buffer, request.buffer_tokens = prefill, decode, 1
        return bool(decode)

    def start_decoding(self, request: Request) -> int:
        assert request.decode_buffer
        self.attended.add(request, request.decode_buffer[0], request.first_step)
        return self._next_due(request, request.first_step)

    def tend(self, request: Request, step: int, last_step_ps: float) -> int | None:
        old = request.decode_buffer
        assert old
        if self._is_windowed:
            self.attended.remove(request, old[0])
            self.attended.add(request, old[0], step)
        if step >= self._resize_step(request):
            tokens = math.ceil(request.buffer_tokens * self._config.growth_factor)
            if self._buffer_bytes(tokens) > old[2]:
                new = self._new_decode_buffer(request, tokens, step, last_step_ps)
                if new is None:
                    return None
                self._copy(old, new)
                if new[0] != old[0]:
                    self.attended.move(request, old[0], new[0])
                request.decode_buffer = new
            request.buffer_tokens = tokens
        return self._next_due(request, step)

    def release(self, request: Request, step: int, finished: bool) -> None:
        assert request.prefill_buffer and request.decode_buffer
        if request.terms:
            self.attended.remove(request, request.decode_buffer[0])
        self.allocator.free(request.prefill_buffer)
        if finished and not self._config.garbage_collection:
            self._counters["kv_leaked_bytes"] += request.decode_buffer[2]
        else:
            self.allocator.free(request.decode_buffer)
        request.prefill_buffer = request.decode_buffer = None

    def finish_copies(self) -> bool:
        if not self._retired:
            return False
        for buffer in self._retired:
            self.allocator.free(buffer)
        self._retired.clear()
        return True

    def _prefill_bytes(self, request: Request) -> int:
        return self._buffer_bytes(max(request.context_tokens, self._config.max_seq_len))

    def _resize_step(self, request: Request) -> int:
        overflows = request.first_step + request.buffer_tokens
        return overflows - self._lead_steps if overflows <= request.last_step else NEVER

    def _next_due(self, request: Request, step: int) -> int:
        due = self._resize_step(request)
        return min(due, self.attended.next_crossing(request, step)) if self._is_windowed else due

    def _new_decode_buffer(self, request: Request, tokens: int, step: int, last_step_ps: float) -> Buffer | None:
        size_bytes = self._buffer_bytes(tokens)
        buffer = self.allocator.allocate(self._choose_pool(step, last_step_ps), size_bytes)
        if buffer is None:
            emptiest = max(self._decode_pools, key=self.allocator.free_bytes.__getitem__)
            buffer = self.allocator.allocate(emptiest, size_bytes)
        if buffer and self._is_checked:
            self._check_for_phantom_write(request, buffer, step)
        return buffer

    def _choose_pool(self, step: int, last_step_ps: float) -> int:
        """A bank's use is the bytes that each step reads from it."""
        first = self._decode_pools[0]
        if not (self._config.balance_banks or self._migrates):
            return first
        least, least_bytes, first_bytes = first, math.inf, 0.0
        totals = list(zip(self._token_bytes, self.attended.bases, self.attended.rates))  # noqa: B905 (hot)
        for pool in self._decode_pools:
            read_bytes = 0.0
            for size, bases, rates in totals:
                read_bytes += size * (bases[pool] + rates[pool] * step)
            if pool == first:
                first_bytes = read_bytes
            if read_bytes < least_bytes:
                least, least_bytes = pool, read_bytes
        if self._config.balance_banks:
            return least
        if (
            least != first
            and first_bytes * self._pool_ps_per_byte[first] > self._config.migrate_above * last_step_ps > 0
        ):
            self._counters["kv_migrations"] += 1
            return least
        return first

    def _copy(self, old: Buffer, new: Buffer) -> None:
        """The copy engine's rate counts reads and writes, and neither bank can go beyond its own."""
        source, _, size_bytes = old
        copies = self._pending_copies()
        copies.count += 1
        copies.pool_bytes[source] += size_bytes
        copies.pool_bytes[new[0]] += size_bytes
        bank_ps_per_byte = self._pool_ps_per_byte[source] * (2 if source == new[0] else 1)
        copies.time_ps += size_bytes * max(2 * self._copy_ps_per_byte, bank_ps_per_byte)
        self._retired.append(old)

    def _check_for_phantom_write(self, request: Request, buffer: Buffer, step: int) -> None:
        pool, _, size_bytes = buffer
        if self._config.read_back:
            copies = self._pending_copies()
            copies.pool_bytes[pool] += 2 * size_bytes
            copies.time_ps += 2 * size_bytes * self._pool_ps_per_byte[pool]
        if self._random.random() < self._phantom_rate:
            self._counters["phantom_writes"] += 1
            if self._config.read_back:
                self._counters["phantom_writes_caught"] += 1
            else:
                emitted = request.emitted + (step - request.first_step if request.terms else 0)
                request.clean_tokens = min(request.clean_tokens, max(emitted, 1))

    def _pending_copies(self) -> Copies:
        if self.copies is None:
            self.copies = Copies(len(self.capacities))
        return self.copies
