"""Hands out buffers in pools of banks.

The CAR's page tables make offsets virtual, so a pool never fragments: it counts bytes, and takes offsets in turn.
"""

from collections.abc import Iterable, Sequence

from v7xsim.hardware.hbm.address import OFFSET_BITS

Buffer = tuple[int, float, float]  # pool, offset, bytes

_OFFSETS = 2.0**OFFSET_BITS


class Allocator:
    """Sizes are whole numbers, kept as floats because Python adds those faster."""

    def __init__(self, capacities: Sequence[float], align_bytes: int) -> None:
        self.capacities = [capacity // 1.0 for capacity in capacities]
        self.used_bytes = [0.0] * len(capacities)
        self._align_bytes = align_bytes
        self.total_bytes = self.peak_bytes = self._next_offset = 0.0

    def free_bytes(self, pool: int) -> float:
        return self.capacities[pool] - self.used_bytes[pool]

    def aligned(self, size_bytes: float) -> float:
        return -float(-size_bytes // self._align_bytes) * self._align_bytes

    def allocate(self, pool: int, size_bytes: float) -> Buffer | None:
        """`size_bytes` must be aligned."""
        if (used_bytes := self.used_bytes[pool] + size_bytes) > self.capacities[pool]:
            return None
        self.used_bytes[pool] = used_bytes
        self.total_bytes = total_bytes = self.total_bytes + size_bytes
        if total_bytes > self.peak_bytes:
            self.peak_bytes = total_bytes
        offset = self._next_offset
        self._next_offset = end = offset + size_bytes
        if end > _OFFSETS:
            offset, self._next_offset = 0.0, size_bytes
        return pool, offset, size_bytes

    def free(self, buffers: Iterable[Buffer]) -> None:
        for pool, _, size_bytes in buffers:
            self.used_bytes[pool] -= size_bytes
            self.total_bytes -= size_bytes
