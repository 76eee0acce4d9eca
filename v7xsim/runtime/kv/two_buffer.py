"""The design's KV cache: a prefill buffer that is allocated once, and a decode buffer that grows by copying."""

from functools import partial
from math import ceil, inf

from v7xsim.memo import Memo
from v7xsim.metrics.counters import Counters
from v7xsim.randomness import Random
from v7xsim.runtime.deployment import Instance
from v7xsim.runtime.kv.allocator import Allocator, Buffer
from v7xsim.runtime.kv.attended import NEVER
from v7xsim.runtime.kv.cache import KvCache
from v7xsim.runtime.kv.phantom import PhantomWrites
from v7xsim.runtime.request import Request
from v7xsim.units import GB, ps_per_byte


class TwoBufferCache(KvCache):
    def __init__(self, instance: Instance, counters: Counters, random: Random) -> None:
        super().__init__(instance, counters)
        program, config = instance.programs[0], self._config
        hardware = program.scenario.hardware
        self.allocator = Allocator(self.capacities, config.align_bytes)
        self._decode_pools = list(range(1, len(self.capacities))) or [0]
        self._prefill_bytes = Memo(self._prefill_size)
        self._first_bytes = self._buffer_bytes(1)
        self._grown = Memo(self._next_size)
        self._room_for_prompt = Memo(self._room_beside)
        self._lead_steps = int(config.resize_ahead)
        # The copy engine's rate counts reads and writes, and neither bank can go beyond its own.
        engine_ps_per_byte = 2 * ps_per_byte(hardware.hbm.copy_bandwidth_gb_s)
        self._pool_ps_per_byte = [ps_per_byte(hardware.hbm.bank_bandwidth_gb_s * len(banks)) for banks in program.pools]
        self._copy_ps_per_byte = max(engine_ps_per_byte, self._pool_ps_per_byte[-1])
        self._copy_in_place_ps_per_byte = max(engine_ps_per_byte, 2 * self._pool_ps_per_byte[-1])
        self._balances = config.balance_banks
        self._phantoms = PhantomWrites(program, counters, random)
        self._is_checked = config.read_back or self._phantoms.rate > 0
        self._migrates = config.migration and hardware.car.enabled

    @property
    def peak_bytes(self) -> float:
        return self.allocator.peak_bytes

    def used_bytes(self, step: int) -> float:
        return self.allocator.total_bytes

    def can_ever_hold(self, request: Request) -> bool:
        if 0 < self._config.max_seq_len < request.prompt_tokens:
            return False
        return self._prefill_bytes[request.prompt_tokens] <= self._room_for_prompt[request.output_tokens]

    def _room_beside(self, output_tokens: int) -> float:
        """What is left for a prompt during the last resize, which needs the old buffer and the new one at once."""
        old_tokens, tokens = 0, 1
        while self._decodes and tokens < output_tokens - 1:
            old_tokens, tokens = tokens, self._grown[tokens][0]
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
        tokens, size_bytes = 1, self._first_bytes
        while tokens <= request.context_tokens - request.prompt_tokens and tokens < request.output_tokens - 1:
            tokens, size_bytes = self._grown[tokens]
        prefill = self.allocator.allocate(0, self._prefill_bytes[request.prompt_tokens])
        decode = prefill and self._new_decode_buffer(request, size_bytes, step, 0.0)
        if prefill and not decode:
            self.allocator.free([prefill])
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
            if step < self._next_resize(request):
                return self._next_due(request, step)
        tokens, size_bytes = self._grown[request.buffer_tokens]
        if size_bytes > old_bytes:
            new = self._new_decode_buffer(request, size_bytes, step, last_step_ps)
            if new is None:
                return None
            request.decode_buffer = new
            self.retired.append(old)
            copied, target = self.copied, new[0]
            self.resizes += 1.0
            copied[source] += old_bytes
            copied[target] += old_bytes
            if target == source:
                self.copy_ps += old_bytes * self._copy_in_place_ps_per_byte
            else:
                self.copy_ps += old_bytes * self._copy_ps_per_byte
                self.attended.move(request, source, target)
        request.buffer_tokens = tokens
        return self._next_due(request, step) if self._is_windowed else self._next_resize(request)

    def release(self, request: Request, step: int, finished: bool) -> None:
        prefill, decode = request.prefill_buffer, request.decode_buffer
        assert prefill and decode
        self.attended.remove(request, decode[0])
        if finished and not self._config.garbage_collection:
            self._counters["kv_leaked_bytes"] += decode[2]
            self.allocator.free((prefill,))
        else:
            self.allocator.free((prefill, decode))
        request.prefill_buffer = request.decode_buffer = None

    def finish_copies(self) -> bool:
        if not self.retired:
            return False
        self.allocator.free(self.retired)
        self.retired = []
        return True

    def _buffer_bytes(self, tokens: int) -> float:
        return self.allocator.aligned(self.size_bytes(tokens))

    def _prefill_size(self, prompt_tokens: int) -> float:
        return self._buffer_bytes(max(prompt_tokens, self._config.max_seq_len))

    def _next_size(self, tokens: int) -> tuple[int, float]:
        tokens = ceil(tokens * self._config.growth_factor)
        return tokens, self._buffer_bytes(tokens)

    def _next_due(self, request: Request, step: int) -> int:
        return min(self._next_resize(request), self.attended.next_crossing(request, step))

    def _next_resize(self, request: Request) -> int:
        overflows = request.first_step + request.buffer_tokens - (request.context_tokens - request.prompt_tokens)
        return overflows - self._lead_steps if overflows <= request.last_step else NEVER

    def _new_decode_buffer(self, request: Request, size_bytes: float, step: int, last_step_ps: float) -> Buffer | None:
        # A bank's use is what each step reads from it.
        chosen, least = 0, inf
        if self._has_one_window:
            bases, rates, now = self.attended.bases, self.attended.rates, 1.0 * step
            for pool in self._decode_pools:
                if (tokens := bases[pool] + rates[pool] * now) < least:
                    chosen, least = pool, tokens
        else:
            chosen = min(self._decode_pools, key=partial(self._read_bytes, step))
        if not self._balances:
            chosen = self._first_unless_busy(chosen, step, last_step_ps)
        buffer = self.allocator.allocate(chosen, size_bytes)
        if buffer is None:
            emptiest = max(self._decode_pools, key=self.allocator.free_bytes)
            buffer = self.allocator.allocate(emptiest, size_bytes)
        if self._is_checked and buffer:
            self._check(request, buffer, step)
        return buffer

    def _read_bytes(self, step: int, pool: int) -> float:
        tokens = self.attended.at(step)
        return sum(size * in_pools[pool] for size, in_pools in zip(self._token_bytes, tokens, strict=True))

    def _first_unless_busy(self, least_used: int, step: int, last_step_ps: float) -> int:
        """Software that always names the first bank, and the CAR's migration behind its back."""
        first = self._decode_pools[0]
        busy_ps = self._read_bytes(step, first) * self._pool_ps_per_byte[first]
        is_busy = busy_ps > self._config.migrate_above * last_step_ps > 0
        if self._migrates and is_busy and least_used != first:
            self._counters["kv_migrations"] += 1
            return least_used
        return first

    def _check(self, request: Request, buffer: Buffer, step: int) -> None:
        self._phantoms.threaten(request, step)
        if self._config.read_back:
            pool, _, size_bytes = buffer
            self.copied[pool] += 2 * size_bytes
            self.copy_ps += 2 * size_bytes * self._pool_ps_per_byte[pool]
