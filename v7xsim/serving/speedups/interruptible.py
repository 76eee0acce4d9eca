"""Fast-forward for runs with many replicas, or with transfers.

Plain fast-forward stops at the run's next event, which in such runs nearly always has nothing to do with this engine.
"""

from typing import Any

import simpy

from v7xsim.hardware.simulation import Condition, Process, redirect
from v7xsim.metrics.cost import Cost
from v7xsim.metrics.step_recorder import StepRecorder
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.serving.batch import Batch
from v7xsim.serving.executor import Step
from v7xsim.serving.kv.policy import KvPolicy
from v7xsim.serving.speedups.fast_forward import FastForward, RepeatedStep, StepSeries
from v7xsim.serving.speedups.single_timeout import SingleTimeout, SleepingStep


class StepAfterSeries(Step):
    """The last step of a series, which is described apart from the `earlier` ones because it met other work."""

    def __init__(
        self, shape: BatchShape, condition: Condition, cost: Cost, earlier: RepeatedStep, start_ps: float
    ) -> None:
        super().__init__(shape, condition, cost, cost.time_ps, ())
        self.earlier, self.start_ps = earlier, start_ps

    def record(self, recorder: StepRecorder, batch: Batch, end_ps: float) -> None:
        recorder.step(self.start_ps, end_ps, self.shape.decodes, batch.gained_tokens, self.cost)
        # The requests' waits before the series will be added to the row that was recorded last.
        self.earlier.record(recorder, batch, self.start_ps)

    def report_kv_reads(self, policy: KvPolicy, batch: Batch) -> None:
        policy.note_decode_step(self.shape.kv_tokens, self.cost.time_ps)


class _RunningSeries:
    def __init__(self, batch: Batch, series: StepSeries, overheads: Cost, after_idle: bool) -> None:
        """`overheads` are those of the series' first step."""
        self.batch, self.series, self.overheads, self.after_idle = batch, series, overheads, after_idle
        self.steps = series.repeats
        self.is_scheduled = False  # whether the engine's state has been brought to the last of the `steps`

    def end_ps(self, steps: int) -> float:
        each_ps = self.series.first_ps + self.series.slope_ps * (steps - 1) / 2 + self.overheads.time_ps
        return self.batch.start_ps + round(steps * each_ps + self.overheads.setup_ps)


class InterruptibleFastForward(FastForward):
    """Lets a series of steps go on until a request arrives at this engine, or other work on its links or banks.

    The steps take effect only then, or when the series ends. Until then the engine's state is out of date, so the
    router may read nothing but its load.
    """

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._running: _RunningSeries | None = None

    def interrupt(self) -> None:
        """Cuts the series short, so that it ends with the step that is running now."""
        running = self._running
        if not running or running.is_scheduled:
            return
        now_ps = self._env.now
        guess = (now_ps - running.batch.start_ps) / (running.series.first_ps + running.overheads.time_ps)
        steps = min(int(guess) + 2, running.steps)
        while steps > 1 and running.end_ps(steps - 1) >= now_ps:
            steps -= 1
        while running.end_ps(steps) < now_ps:
            steps += 1
        if steps < running.steps:
            running.steps = steps
            self._alarm = redirect(self._alarm, simpy.Timeout(self._env, running.end_ps(steps) - now_ps))
        self._schedule_series(running.batch, steps)
        running.is_scheduled = True

    def _repeat(self, batch: Batch, most_repeats: int) -> Process | None:
        # At each tick the monitor turns the finished steps into heat, so a series has to end before the next tick.
        if not (series := self._plan_series(batch, most_repeats, self._monitor.next_tick_ps, 0)):
            return None
        after_idle = batch.start_ps > self._ended_ps
        overheads = self._overheads.take_cost(batch, series.first_ps, after_idle)
        self._running = running = _RunningSeries(batch, series, overheads, after_idle)
        self._watch()
        self._alarm = simpy.Timeout(self._env, running.end_ps(series.repeats) - batch.start_ps)
        return self._sleep_through_series()

    def _sleep_through_series(self) -> Process:
        yield self._alarm
        self._stop_watching()
        return (yield from self._finish(self._sleeping)) if self._sleeping else self._end_series()

    def _end_series(self) -> RepeatedStep:
        running, self._running, self._ended_ps = self._running, None, self._env.now
        assert running
        if not running.is_scheduled:
            self._schedule_series(running.batch, running.steps)
        return self._finished_steps(running, running.steps)

    def _finished_steps(self, running: _RunningSeries, steps: int) -> RepeatedStep:
        step = self._repeated_step(running.batch, running.series, steps, running.steps - steps)
        self._rare_delays.add_to(step.cost, steps)
        step.cost.add_cost(running.overheads)
        return step

    def _on_rival(self) -> None:
        """Ends the series with the step that is running now, and lets that step compete with the other work."""
        running = self._running
        if not running:
            SingleTimeout._on_rival(self)
            return
        self._stop_watching()
        self.interrupt()
        batch, earlier_steps, overheads = running.batch, running.steps - 1, running.overheads
        start_ps = running.end_ps(earlier_steps) if earlier_steps else batch.start_ps
        cost = self._cost_after(batch.shape.decodes, 0.0)
        if self._env.now >= start_ps + round(cost.time_ps):  # Only the host is still at work.
            return
        self._running, condition = None, self._runner.condition
        if earlier_steps:
            shape = BatchShape(batch.shape.decodes, self._lockstep.kv_tokens_after(0.0), (), batch.shape.decodes)
            step: Step = StepAfterSeries(shape, condition, cost, self._finished_steps(running, earlier_steps), start_ps)
            overheads = Cost(overheads.terms, overheads.time_ps)
        else:
            step = Step(batch.shape, condition, cost, cost.time_ps, ())
        self._rare_delays.add_to(cost)
        self._sleeping = SleepingStep(step, start_ps, overheads, running.after_idle and not earlier_steps)
        self._wake(self._sleeping)
