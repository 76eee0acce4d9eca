"""Hands out buffers in pools of banks.

The CAR's page tables make offsets virtual, so a pool never fragments: it counts bytes, and takes offsets in turn.
"""

from collections.abc import Sequence

from v7xsim.hardware.hbm.address import OFFSET_BITS

Buffer = tuple[int, int, int]  # pool, offset, bytes

_OFFSETS = 1 << OFFSET_BITS


class Allocator:
    def __init__(self, capacities: Sequence[float], align_bytes: int) -> None:
        self.capacities = [int(capacity) for capacity in capacities]
        self.free_bytes = list(self.capacities)
        self.used_bytes = self.peak_bytes = 0
        self._align_bytes = align_bytes
        self._next_offset = 0

    def aligned(self, size_bytes: float) -> int:
        return -int(-size_bytes // self._align_bytes) * self._align_bytes

    def allocate(self, pool: int, size_bytes: int) -> Buffer | None:
        """`size_bytes` must be aligned."""
        if size_bytes > self.free_bytes[pool]:
            return None
        self.free_bytes[pool] -= size_bytes
        self.used_bytes += size_bytes
        if self.used_bytes > self.peak_bytes:
            self.peak_bytes = self.used_bytes
        offset = self._next_offset if self._next_offset + size_bytes <= _OFFSETS else 0
        self._next_offset = offset + size_bytes
        return pool, offset, size_bytes

    def free(self, buffer: Buffer) -> None:
        self.free_bytes[buffer[0]] += buffer[2]
        self.used_bytes -= buffer[2]
