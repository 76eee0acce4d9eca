"""An executor that runs a step as one timeout, without a process, while nothing interferes with that step."""

import simpy

from v7xsim.hardware.simulation import Process, redirect
from v7xsim.metrics.cost import Cost
from v7xsim.serving.batch import Batch
from v7xsim.serving.executor import Executor, KvTraffic, Step
from v7xsim.serving.overheads import Overheads
from v7xsim.serving.speedups.skipping_clock import SkippingClock
from v7xsim.timing.contention.runner import CompetingRunner
from v7xsim.timing.contention.step import CompetingStep
from v7xsim.timing.sharing import Contention, Footprint
from v7xsim.timing.stage import Stage


class SleepingStep:
    """A step on links or banks that other work may use. `Sharing` knows nothing of it until such work appears."""

    def __init__(self, step: Step, start_ps: float, overheads: Cost, after_idle: bool) -> None:
        """The step's cost does not yet include its `overheads`."""
        self.step, self.start_ps, self.overheads, self.after_idle = step, start_ps, overheads, after_idle
        self.shared: CompetingStep | None = None  # once other work has woken it


class SingleTimeout(Executor):
    """The executor of an engine with one stage. A step that has to wait for anything goes the plain way."""

    def __init__(self, env: simpy.Environment, stage: Stage, overheads: Overheads, kv_traffic: KvTraffic) -> None:
        super().__init__(env, [stage], overheads, kv_traffic)
        assert isinstance(stage.runner, CompetingRunner)
        self._runner, self._rare_delays = stage.runner, stage.runner.rare_delays
        self._skip_to = env.skip_to if isinstance(env, SkippingClock) else None
        self._sleeping: SleepingStep | None = None
        self._watched: Footprint | None = None
        self._alarm = simpy.Event(env)  # what the request loop waits for while a step sleeps

    def run(self, batch: Batch) -> Step | Process:
        return self._run_one(batch) if self._is_undisturbed(batch) else Executor.run(self, batch)

    def _is_undisturbed(self, batch: Batch) -> bool:
        """Whether a step that starts now has no transfer to wait for, and its links and banks to itself."""
        runner = self._runner
        if batch.copies and (
            batch.copies.time_ps > runner.negligible_copy_ps or not self._overheads.copies_in_background
        ):
            return False
        if self._read_remote_kv or (self._tier_waits and not self._tier_waits.are_over()):
            return False
        footprint = runner.footprint
        return not footprint or footprint.is_free()

    def _run_one(self, batch: Batch) -> Step | Process:
        runner, shape = self._runner, self._rare_delays.draw_routing(batch.shape)
        if self._on_start:
            self._announce(batch, shape)
        step_cost = runner.step_cost
        cost = step_cost.cost(shape)
        step = Step(shape, runner.condition, cost, cost.time_ps, ())
        if not runner.footprint:
            return self._timeout(batch, step, 1)
        self._rare_delays.add_to(cost)
        after_idle = batch.start_ps > self._ended_ps
        overheads = self._overheads.take_cost(batch, cost.time_ps, after_idle)
        self._sleeping = sleeping = SleepingStep(step, batch.start_ps, overheads, after_idle)
        self._watch()
        self._alarm = simpy.Timeout(self._env, round(cost.time_ps + overheads.time_ps + overheads.setup_ps))
        return self._sleep(sleeping)

    def _timeout(self, batch: Batch, step: Step, repeats: int) -> Step | Process:
        """Adds the random delays and the overheads, and returns the finished step or its process."""
        cost = step.cost
        self._rare_delays.add_to(cost, repeats)
        self._overheads.add_to(cost, batch, batch.start_ps > self._ended_ps)
        time_ps = round(cost.time_ps * repeats + cost.setup_ps)
        self._ended_ps = batch.start_ps + time_ps
        if self._skip_to and self._skip_to(self._ended_ps):
            return step
        return self._wait(time_ps, step)

    def _wait(self, time_ps: float, step: Step) -> Process:
        yield simpy.Timeout(self._env, time_ps)
        return step

    def _sleep(self, sleeping: SleepingStep) -> Process:
        yield self._alarm
        self._stop_watching()
        return (yield from self._finish(sleeping))

    def _watch(self) -> None:
        """Asks for a call of `_on_rival` just before other work starts on the stage's links or banks."""
        self._watched = self._runner.footprint
        if self._watched:
            self._watched.wake_sleeper = self._on_rival

    def _stop_watching(self) -> None:
        if self._watched:
            self._watched.wake_sleeper = None
            self._watched = None

    def _on_rival(self) -> None:
        self._stop_watching()
        sleeping = self._sleeping
        if sleeping and self._env.now < sleeping.start_ps + round(sleeping.step.operators_ps):
            self._wake(sleeping)

    def _wake(self, sleeping: SleepingStep) -> None:
        """Lets a step go on in the plain way, as work that competes with others."""
        step = sleeping.step
        sleeping.shared = self._runner.begin_shared(step.shape, step.cost, sleeping.start_ps, step.operators_ps, False)
        self._alarm = redirect(self._alarm, simpy.Timeout(self._env, 0))

    def _finish(self, sleeping: SleepingStep) -> Process:
        """Runs what is left of a step when its alarm has gone off. That is nothing, unless other work has woken it."""
        step, overheads = sleeping.step, sleeping.overheads
        if sleeping.shared:
            expected_ps = step.cost.time_ps
            contentions: list[Contention] = []
            yield from self._runner.finish_shared(sleeping.shared, contentions)
            step.contentions, sequences = contentions, step.shape.decodes + len(step.shape.chunks)
            self._overheads.correct(overheads, sequences, expected_ps, step.cost.time_ps, sleeping.after_idle)
            if overheads_ps := round(overheads.time_ps + overheads.setup_ps):
                yield simpy.Timeout(self._env, overheads_ps)
        step.cost.add_cost(overheads)
        self._sleeping, self._ended_ps = None, self._env.now
        return step
