"""A cache for the request loop, where indexing is quicker than a call through `functools.lru_cache`."""

from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")


class Memo(Generic[Key, Value]):
    """Starts afresh whenever it holds `limit` values."""

    def __init__(self, compute: Callable[[Key], Value], limit: float = 4096) -> None:
        self._compute = compute
        self._limit = limit
        self._known: dict[Key, Value] = {}

    def __getitem__(self, key: Key) -> Value:
        if key in self._known:
            return self._known[key]
        if len(self._known) >= self._limit:
            self._known.clear()
        value = self._known[key] = self._compute(key)
        return value
