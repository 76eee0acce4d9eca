"""Fast-forward among many replicas, where the next event is nearly always another's."""

from typing import Any

import simpy

from v7xsim.metrics.cost import Cost
from v7xsim.serving.batch import Batch
from v7xsim.serving.speedups.fast_forward import FastForward, Line


class _Underway:
    def __init__(self, batch: Batch, line: Line, overheads: Cost, end: simpy.Event) -> None:
        """The overheads are those of its first step."""
        self.batch, self.line, self.overheads, self.end = batch, line, overheads, end
        self.steps = line.repeats

    def end_ps(self, steps: int) -> float:
        each_ps = self.line.first_ps + self.line.slope_ps * (steps - 1) / 2 + self.overheads.time_ps
        return self.batch.start_ps + round(steps * each_ps + self.overheads.setup_ps)


class OpenEnded(FastForward):
    """A run of like steps goes on until a request comes to this engine, and takes effect only when it ends.

    So until then, nothing may read more of the engine than its load.
    """

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._underway: _Underway | None = None

    def interrupt(self) -> None:
        """Ends the run with the step that is under way."""
        if underway := self._underway:
            now_ps, line = self._env.now, underway.line
            guess = (now_ps - underway.batch.start_ps) / (line.first_ps + underway.overheads.time_ps)
            steps = min(int(guess) + 2, underway.steps)
            while steps > 1 and underway.end_ps(steps - 1) >= now_ps:
                steps -= 1
            while underway.end_ps(steps) < now_ps:
                steps += 1
            if steps < underway.steps:
                self._end_after(underway, steps)

    def _repeat(self, batch: Batch, most: int) -> simpy.Event | None:
        # The monitor turns all finished steps into heat, so none may be hidden in a run when it does.
        if not (line := self._line(batch, most, self._monitor.next_tick_ps, overhang=0)):
            return None
        overheads = Cost(time_ps=line.first_ps)
        self._overheads.add_to(overheads, batch, batch.start_ps > self._ended_ps)
        overheads.time_ps -= line.first_ps
        self._underway = _Underway(batch, line, overheads, self._env.event())
        self._end_after(self._underway, line.repeats)
        return self._underway.end

    def _end_after(self, underway: _Underway, steps: int) -> None:
        underway.steps = steps
        simpy.Timeout(self._env, underway.end_ps(steps) - self._env.now, underway).callbacks.append(self._end)

    def _end(self, timeout: simpy.Event) -> None:
        underway: _Underway = timeout.value  # type: ignore[assignment]
        if self._underway is underway:  # else an interruption has ended it sooner
            self._underway, self._ended_ps = None, self._env.now
            step = self._take(underway.batch, underway.line, underway.steps)
            self._rare_delays.add_to(step.cost, underway.steps)
            step.cost.add(underway.overheads.terms, underway.overheads.time_ps)
            step.cost.add_setup(underway.overheads.setup_terms, underway.overheads.setup_ps)
            underway.end.succeed(step)
