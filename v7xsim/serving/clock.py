"""The SimPy environment of a run."""

import math

import simpy


class Clock(simpy.Environment):
    def now_and_next(self) -> tuple[int, float]:
        """The time, and that of the next event."""
        return int(self._now), self._queue[0][0] if self._queue else math.inf

    def skip_to(self, time_ps: int) -> None:
        """Stands in for a timeout that would be the very next event, at a tenth of its cost."""
        self._now = time_ps
