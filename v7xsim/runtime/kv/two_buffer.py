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
from v7xsim.units import GB, ps_per_byte

SAFE_ALIGN_BYTES = 256


class TwoBufferCache(KvCache):
    def __init__(self, instance: Instance, counters: Counters, random: Random) -> None:
        super().__init__(instance, counters)
        program, config = instance.programs[0], self._config
        hardware = program.scenario.hardware
        self._random = random
        self.allocator = Allocator(self.capacities, config.align_bytes)
        self._decode_pools = list(range(1, len(self.capacities))) or [0]
        self._buffer_bytes = lru_cache(maxsize=4096)(lambda tokens: self.allocator.aligned(self.size_bytes(tokens)))
        self._grown = lru_cache(maxsize=4096)(self._next_size)
        self._room_for_prompt = lru_cache(maxsize=4096)(self._room_beside)
        self._lead_steps = int(config.resize_ahead)
        # The copy engine's rate counts reads and writes, and neither bank can go beyond its own.
        engine_ps_per_byte = 2 * ps_per_byte(hardware.hbm.copy_bandwidth_gb_s)
        self._pool_ps_per_byte = [ps_per_byte(hardware.hbm.bank_bandwidth_gb_s * len(banks)) for banks in program.pools]
        self._copy_ps_per_byte = max(engine_ps_per_byte, self._pool_ps_per_byte[-1])
        self._copy_in_place_ps_per_byte = max(engine_ps_per_byte, 2 * self._pool_ps_per_byte[-1])
        self._balances = config.balance_banks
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
        return self._prefill_bytes(request) <= self._room_for_prompt(request.output_tokens)

    def _room_beside(self, output_tokens: int) -> float:
        """What is left for a prompt during the last resize, which needs the old buffer and the new one at once."""
        old_tokens, tokens = 0, 1
        while self._decodes and tokens < output_tokens - 1:
            old_tokens, tokens = tokens, self._grown(tokens)[0]
        free = list(self.allocator.capacities)
        for size in (tokens, old_tokens):
            free[max(self._decode_pools, key=free.__getitem__)] -= self._buffer_bytes(size)
        return free[0] if min(free) >= 0 else 0

    def refusal(self) -> str:
        if len(self.capacities) == 1:
            reason = super().refusal()
        else:
            prompt_gb, decode_gb = self.capacities[0] / GB, max(self.capacities[1:]) / GB
            reason = (
                f"its KV can never fit in {prompt_gb:.3g} GB of prefill banks and a decode bank of {decode_gb:.3g} GB"
            )
        return reason + (", or in hardware.kv.max_seq_len" if self._config.max_seq_len else "")

    def admit(self, request: Request, step: int) -> bool:
        # After a preemption, the tokens that are computed again go back to a decode buffer.
        tokens = 1
        while tokens <= request.context_tokens - request.prompt_tokens and tokens < request.output_tokens - 1:
            tokens = self._grown(tokens)[0]
        prefill = self.allocator.allocate(0, self._prefill_bytes(request))
        decode = prefill and self._new_decode_buffer(request, self._buffer_bytes(tokens), step, 0.0)
        if prefill and not decode:
            self.allocator.free(prefill)
        if decode:
            request.prefill_buffer, request.decode_buffer, request.buffer_tokens = prefill, decode, tokens
        return bool(decode)

    def start_decoding(self, request: Request) -> int:
        assert request.decode_buffer
        self.attended.add(request, request.decode_buffer[0], request.first_step)
        return self._next_due(request, request.first_step)

    def tend(self, request: Request, step: int, last_step_ps: float) -> int | None:
        old = request.decode_buffer
        assert old
        source, _, old_bytes = old
        if self._is_windowed:
            self.attended.remove(request, source)
            self.attended.add(request, source, step)
            if step < self._next_due(request, step, windows=False):
                return self._next_due(request, step)
        tokens, size_bytes = self._grown(request.buffer_tokens)
        if size_bytes > old_bytes:
            new = self._new_decode_buffer(request, size_bytes, step, last_step_ps)
            if new is None:
                return None
            request.decode_buffer = new
            self.retired.append(old)
            copies, target = self.copies or self._new_copies(), new[0]
            copies.count += 1
            copies.pool_bytes[source] += old_bytes
            copies.pool_bytes[target] += old_bytes
            if target == source:
                copies.time_ps += old_bytes * self._copy_in_place_ps_per_byte
            else:
                copies.time_ps += old_bytes * self._copy_ps_per_byte
                self.attended.move(request, source, target)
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
        if not self.retired:
            return False
        for buffer in self.retired:
            self.allocator.free(buffer)
        self.retired.clear()
        return True

    def _prefill_bytes(self, request: Request) -> int:
        return self._buffer_bytes(max(request.prompt_tokens, self._config.max_seq_len))

    def _next_size(self, tokens: int) -> tuple[int, int]:
        tokens = math.ceil(tokens * self._config.growth_factor)
        return tokens, self._buffer_bytes(tokens)

    def _next_due(self, request: Request, step: int, windows: bool = True) -> int:
        overflows = request.first_step + request.buffer_tokens - (request.context_tokens - request.prompt_tokens)
        due = overflows - self._lead_steps if overflows <= request.last_step else NEVER
        return min(due, self.attended.next_crossing(request, step)) if self._is_windowed and windows else due

    def _new_decode_buffer(self, request: Request, size_bytes: int, step: int, last_step_ps: float) -> Buffer | None:
        # A bank's use is the bytes that each step reads from it.
        chosen, least_bytes, now = 0, math.inf, float(step)
        for pool in self._decode_pools:
            read_bytes = 0.0
            for size, bases, rates in self._totals:
                read_bytes += size * (bases[pool] + rates[pool] * now)
            if read_bytes < least_bytes:
                chosen, least_bytes = pool, read_bytes
        if not self._balances:
            chosen = self._first_unless_busy(chosen, step, last_step_ps)
        buffer = self.allocator.allocate(chosen, size_bytes)
        if buffer is None:
            emptiest = max(self._decode_pools, key=self.allocator.free_bytes.__getitem__)
            buffer = self.allocator.allocate(emptiest, size_bytes)
        if self._is_checked and buffer:
            self._check_for_phantom_write(request, buffer, step)
        return buffer

    def _first_unless_busy(self, least_used: int, step: int, last_step_ps: float) -> int:
        """Software that always names the first bank, and the CAR's migration behind its back."""
        first = self._decode_pools[0]
        read_bytes = sum(size * (bases[first] + rates[first] * step) for size, bases, rates in self._totals)
        is_busy = read_bytes * self._pool_ps_per_byte[first] > self._config.migrate_above * last_step_ps > 0
        if self._migrates and is_busy and least_used != first:
            self._counters["kv_migrations"] += 1
            return least_used
        return first

    def _check_for_phantom_write(self, request: Request, buffer: Buffer, step: int) -> None:
        pool, _, size_bytes = buffer
        if self._config.read_back:
            copies = self.copies or self._new_copies()
            copies.pool_bytes[pool] += 2 * size_bytes
            copies.time_ps += 2 * size_bytes * self._pool_ps_per_byte[pool]
        if self._random.random() < self._phantom_rate:
            self._counters["phantom_writes"] += 1
            if self._config.read_back:
                self._counters["phantom_writes_caught"] += 1
            else:
                emitted = request.emitted + (step - request.first_step if request.terms else 0)
                request.clean_tokens = min(request.clean_tokens, max(emitted, 1))

    def _new_copies(self) -> Copies:
        self.copies = Copies(len(self.capacities))
        return self.copies
