"""Lets steps take turns at something that serves one at a time, such as a stage's chips."""

from collections import deque

import simpy


class Turns:
    """A first-come, first-served lock. Unlike `simpy.Resource`, it costs no events while nobody has to wait."""

    def __init__(self, env: simpy.Environment) -> None:
        self._env = env
        self._is_taken = False
        self._waiting: deque[simpy.Event] = deque()

    def take(self) -> simpy.Event | None:
        """Returns None if the turn starts now, and otherwise the event at which it will."""
        if not self._is_taken:
            self._is_taken = True
            return None
        self._waiting.append(turn := simpy.Event(self._env))
        return turn

    def give_back(self) -> None:
        if self._waiting:
            self._waiting.popleft().succeed()
        else:
            self._is_taken = False
