"""The queue of requests that are not admitted."""

from collections import OrderedDict
from collections.abc import Iterator
from heapq import heappop, heappush

from v7xsim.errors import InputError
from v7xsim.serving.request import Request


class WaitingQueue:
    """First come, first served; by priority, there is one such line for each, and the lowest goes first."""

    def __init__(self, by_priority: bool) -> None:
        self._by_priority = by_priority
        self._lines: dict[int, OrderedDict[Request, None]] = {}
        self._priorities: list[int] = []  # a heap of the lines' keys; an empty line stays until it comes to the top
        self.length = 0

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Request]:
        """Over a copy, so that a scheduler may admit as it goes."""
        return iter([request for priority in sorted(self._lines) for request in self._lines[priority]])

    def __contains__(self, request: Request) -> bool:
        return request in self._lines.get(request.priority * self._by_priority, ())

    def first(self) -> Request:
        if not self.length:
            raise InputError("scheduler.policy asked for the first waiting request, and none waits.")
        while not (line := self._lines[self._priorities[0]]):
            del self._lines[heappop(self._priorities)]
        return next(iter(line))

    def add(self, request: Request, in_front: bool = False) -> None:
        priority = request.priority * self._by_priority
        if priority not in self._lines:
            self._lines[priority] = OrderedDict()
            heappush(self._priorities, priority)
        self._lines[priority][request] = None
        if in_front:
            self._lines[priority].move_to_end(request, last=False)
        self.length += 1

    def remove(self, request: Request) -> None:
        del self._lines[request.priority * self._by_priority][request]
        self.length -= 1
