"""Allocates contiguous buffers in one KV pool. It uses the smallest hole that fits, and merges adjacent holes."""


class _Hole:
    def __init__(self, offset: float, size_bytes: float) -> None:
        self.offset, self.size_bytes = offset, size_bytes


class Extents:
    def __init__(self, capacity_bytes: float) -> None:
        self.free_bytes = capacity_bytes
        self.worst_fragmentation = 0.0  # the share of the free bytes that lay outside the largest hole
        self._holes = [_Hole(0.0, capacity_bytes)]  # by offset

    def fits(self, size_bytes: float) -> bool:
        for hole in reversed(self._holes):  # noqa: SIM110 (a generator would not compile)
            if hole.size_bytes >= size_bytes:
                return True
        return False

    def take(self, size_bytes: float) -> float:
        """Allocates a buffer and returns its offset. The caller must have checked that it `fits`."""
        best = None
        for hole in self._holes:
            if hole.size_bytes >= size_bytes and (best is None or hole.size_bytes < best.size_bytes):
                best = hole
                if hole.size_bytes == size_bytes:
                    break
        assert best is not None
        offset = best.offset
        best.offset += size_bytes
        best.size_bytes -= size_bytes
        if not best.size_bytes:
            self._holes.remove(best)
        self.free_bytes -= size_bytes
        return offset

    def give_back(self, offset: float, size_bytes: float) -> None:
        holes, index, end = self._holes, 0, len(self._holes)
        while index < end:  # a binary search for the first hole after the buffer
            middle = (index + end) // 2
            hole = holes[middle]
            index, end = (middle + 1, end) if hole.offset < offset else (index, middle)
        before, after = holes[index - 1] if index else None, holes[index] if index < len(holes) else None
        self.free_bytes += size_bytes
        if after is not None and after.offset == offset + size_bytes:
            size_bytes += after.size_bytes
            del holes[index]
        if before is not None and before.offset + before.size_bytes == offset:
            before.size_bytes += size_bytes
        else:
            holes.insert(index, _Hole(offset, size_bytes))
        self._note_fragmentation()

    def _note_fragmentation(self) -> None:
        largest_bytes = 0.0
        for hole in reversed(self._holes):  # The last hole is usually the largest, and so ends the loop at once.
            if 1.0 - hole.size_bytes / self.free_bytes <= self.worst_fragmentation:
                return
            largest_bytes = max(largest_bytes, hole.size_bytes)
        self.worst_fragmentation = 1.0 - largest_bytes / self.free_bytes
