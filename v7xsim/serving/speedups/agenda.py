"""What is due in which step."""

from heapq import heappop, heappush
from typing import Any

_NEVER = 2**62


class Agenda:
    def __init__(self) -> None:
        self._steps: list[int] = []  # a heap
        self._entries: dict[int, list[Any]] = {}
        self.next_step = _NEVER

    def add(self, step: int, entry: Any) -> None:
        if entries := self._entries.get(step):
            entries.append(entry)
        else:
            self._entries[step] = [entry]
            heappush(self._steps, step)
            self.next_step = self._steps[0]

    def pop_until(self, step: int) -> list[Any]:
        """Those of each step in the order in which they were added."""
        entries: list[Any] = []
        while self.next_step <= step:
            entries += self._entries.pop(heappop(self._steps))
            self.next_step = self._steps[0] if self._steps else _NEVER
        return entries
