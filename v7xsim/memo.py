"""A cache for the request loop, where indexing is quicker than a call through `functools.lru_cache`."""

from collections.abc import Callable, Hashable
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Memo(dict[Key, Value]):
    """Starts afresh whenever it holds `limit` values."""

    def __init__(self, compute: Callable[[Key], Value], limit: float = 4096) -> None:
        self._compute = compute
        self._limit = limit

    def __missing__(self, key: Key) -> Value:
        if len(self) >= self._limit:
            self.clear()
        value = self[key] = self._compute(key)
        return value
