"""Makes Python's garbage collector run less often while v7xsim works."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager

# Python collects after 700 new objects. A study makes millions, and would then spend a quarter of its time on that.
_OBJECTS_PER_COLLECTION = 20_000


@contextmanager
def rarely_collected() -> Iterator[None]:
    """Raises the collector's threshold inside the block, and then gives the caller's program its own setting back."""
    before = gc.get_threshold()
    if 0 < before[0] < _OBJECTS_PER_COLLECTION:
        gc.set_threshold(_OBJECTS_PER_COLLECTION, *before[1:])
    try:
        yield
    finally:
        gc.set_threshold(*before)
