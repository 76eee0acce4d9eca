"""The SimPy environment of a run."""

import simpy


class Clock(simpy.Environment):
    def skip_to(self, time_ps: int) -> None:
        """Stands in for a timeout that would be the very next event, at a tenth of its cost."""
        self._now = time_ps
