"""Times in which the node cannot take a step."""

import simpy


class Outages:
    def __init__(self, env: simpy.Environment) -> None:
        self._env = env
        self.open = 0
        self.repaired = env.event()
        self.noticed = env.event()  # a step was sent, and nothing has come back yet
        self.link_mended = env.event()
        self.stalled = False  # the watchdog had to end one
        self._since_ps = self._closed_ps = 0.0

    def begin(self) -> None:
        if not self.open:
            self._since_ps = self._env.now
        self.open += 1

    def end(self) -> None:
        self.open -= 1
        if not self.open:
            self._closed_ps += self._env.now - self._since_ps
            self.repaired.succeed()
            self.repaired = self._env.event()
            self.noticed = self._env.event()

    def notice(self) -> None:
        if not self.noticed.triggered:
            self.noticed.succeed()

    def mend_a_link(self) -> None:
        self.link_mended.succeed()
        self.link_mended = self._env.event()

    @property
    def down_ps(self) -> float:
        return self._closed_ps + (self._env.now - self._since_ps if self.open else 0)
