"""The SimPy environment of a run."""

import simpy


class Clock(simpy.Environment):
    """Its time can be set, which stands in for a timeout that would be the very next event, at a tenth of the cost."""

    __slots__ = ("now",)
    now: int

    def __init__(self) -> None:
        super().__init__()
        self.events = self._queue  # a heap, whose items start with their time


Clock._now = Clock.now  # SimPy's own name for the same slot
