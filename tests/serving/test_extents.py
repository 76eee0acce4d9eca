"""The allocator of contiguous KV buffers, against a map of every byte."""

import random
import re

import pytest

from v7xsim.serving.kv.extents import Extents

CAPACITY = 200


def holes_in(memory):
    """The size and the offset of each run of free bytes."""
    return [(len(hole[0]), hole.start()) for hole in re.finditer(b"\\.+", memory)]


@pytest.mark.parametrize("seed", range(5))
def test_a_buffer_takes_the_smallest_hole_and_the_worst_fragmentation_is_kept(seed):
    draw, extents, memory = random.Random(seed), Extents(CAPACITY), bytearray(b"." * CAPACITY)
    buffers, worst = [], 0.0
    for _ in range(300):
        size = draw.randint(1, 20)
        fitting = [hole for hole in holes_in(memory) if hole[0] >= size]
        assert extents.fits(size) == bool(fitting)
        if fitting and (not buffers or draw.random() < 0.6):
            offset = min(fitting)[1]
            assert extents.take(size) == offset
            memory[offset : offset + size] = b"#" * size
            buffers.append((offset, size))
        else:
            offset, size = buffers.pop(draw.randrange(len(buffers)))
            extents.give_back(offset, size)
            memory[offset : offset + size] = b"." * size
            worst = max(worst, 1 - max(holes_in(memory))[0] / memory.count(b"."))
        assert extents.worst_fragmentation == pytest.approx(worst)
