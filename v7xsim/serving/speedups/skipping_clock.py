"""A clock that goes straight to the end of a step if no event comes before it, which saves the step's own event."""

import simpy


class SkippingClock(simpy.Environment):
    def skip_to(self, time_ps: float) -> bool:
        """Sets the clock forward if no event is due until after that time, and returns whether it did.

        The caller must be the only process that waited for the current event. Another would go on at the wrong time.
        """
        if self._queue and self._queue[0][0] <= time_ps:
            return False
        self._now = time_ps
        return True
