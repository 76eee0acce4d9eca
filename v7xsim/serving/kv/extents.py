"""The offsets of one pool's buffers: best fit, and neighbours join again when they are freed."""

from bisect import bisect_left, insort


class Extents:
    def __init__(self, capacity_bytes: float) -> None:
        self.free_bytes = capacity_bytes
        self.worst_fragmentation = 0.0  # the share of the free bytes that lay outside the largest hole
        self._holes = [(capacity_bytes, 0.0)]  # size and offset, from the smallest
        self._size_at, self._start_before = {0.0: capacity_bytes}, {capacity_bytes: 0.0}

    def fits(self, size_bytes: float) -> bool:
        return bool(self._holes) and self._holes[-1][0] >= size_bytes

    def take(self, size_bytes: float) -> float:
        """Returns the offset of a buffer that `fits`."""
        holes = self._holes
        hole_bytes, offset = holes.pop(bisect_left(holes, (size_bytes,)))
        del self._size_at[offset]
        if rest_bytes := hole_bytes - size_bytes:
            insort(holes, (rest_bytes, offset + size_bytes))
            self._size_at[offset + size_bytes], self._start_before[offset + hole_bytes] = (
                rest_bytes,
                offset + size_bytes,
            )
        else:
            del self._start_before[offset + hole_bytes]
        self.free_bytes -= size_bytes
        return offset

    def give_back(self, offset: float, size_bytes: float) -> None:
        holes, start, end = self._holes, self._start_before.pop(offset, offset), offset + size_bytes
        if start < offset:
            del holes[bisect_left(holes, (offset - start, start))]
        if after_bytes := self._size_at.pop(end, 0.0):
            del holes[bisect_left(holes, (after_bytes, end))]
            end += after_bytes
        insort(holes, (end - start, start))
        self._size_at[start], self._start_before[end] = end - start, start
        self.free_bytes += size_bytes
        if (fragmentation := 1.0 - holes[-1][0] / self.free_bytes) > self.worst_fragmentation:
            self.worst_fragmentation = fragmentation
