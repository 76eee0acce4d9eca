"""A clock that goes straight to the end of a step if no event comes before it, which saves the step's own event."""

from math import inf
from operator import attrgetter
from typing import Any

import simpy


class SkippingClock(simpy.Environment):
    now = property(attrgetter("_now"))  # as in SimPy, but without a call of Python code

    def __init__(self) -> None:
        simpy.Environment.__init__(self)
        # SimPy binds these once for an `Environment`, but on each use for a subclass.
        vars(self).update({name: getattr(self, name) for name in ("event", "process", "timeout")})

    def skip_to(self, time_ps: float) -> bool:
        """Sets the clock forward if no event is due until after that time, and returns whether it did.

        The caller must be the only process that waited for the current event. Another would go on at the wrong time.
        """
        if _first_time_ps(self._queue) <= time_ps:
            return False
        self._now = time_ps
        return True

    def peek(self) -> float:
        return _first_time_ps(self._queue)


def _first_time_ps(events: list[Any]) -> float:
    time_ps: float = events[0][0] if events else inf
    return time_ps
