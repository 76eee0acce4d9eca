"""The queue of requests that are not yet admitted."""

from collections import defaultdict, deque
from collections.abc import Iterator

from v7xsim.runtime.request import Request


class WaitingQueue:
    """First come, first served; by priority, there is one such line for each, and the lowest goes first."""

    def __init__(self, by_priority: bool) -> None:
        self._by_priority = by_priority
        self._lines: dict[int, deque[Request]] = defaultdict(deque)
        self.length = 0

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Request]:
        for priority in sorted(self._lines):
            yield from self._lines[priority]

    def first(self) -> Request:
        return self._lines[min(self._lines) if self._by_priority else 0][0]

    def add(self, request: Request, in_front: bool = False) -> None:
        line = self._lines[request.priority if self._by_priority else 0]
        if in_front:
            line.appendleft(request)
        else:
            line.append(request)
        self.length += 1

    def remove(self, request: Request) -> None:
        priority = request.priority if self._by_priority else 0
        line = self._lines[priority]
        line.remove(request)
        if self._by_priority and not line:
            del self._lines[priority]
        self.length -= 1

    def take_older_than(self, time_ps: float) -> list[Request]:
        """Those that never started. Preempted ones stand in front, and keep their place."""
        old = []
        for line in self._lines.values():
            for request in line:
                if request.admitted_ps < 0:
                    if request.arrival_ps >= time_ps:
                        break
                    old.append(request)
        for request in old:
            self.remove(request)
        return old
