"""Fast-forward: an executor that simulates many consecutive decode steps of the same batch with a single timeout."""

import simpy

from v7xsim.hardware.simulation import Condition, Process
from v7xsim.metrics.cost import Cost
from v7xsim.metrics.step_recorder import StepRecorder
from v7xsim.runtime.batch_shape import BatchShape, KvTokens
from v7xsim.serving.batch import Batch
from v7xsim.serving.executor import Executor, KvTraffic, Step
from v7xsim.serving.health.monitor import Monitor
from v7xsim.serving.kv.policy import KvPolicy
from v7xsim.serving.overheads import Overheads
from v7xsim.serving.scheduler import Scheduler
from v7xsim.serving.speedups.lockstep import Lockstep
from v7xsim.serving.speedups.single_timeout import SingleTimeout
from v7xsim.serving.warmup import Warmup
from v7xsim.timing.stage import Stage

MOST_REPEATS = 256
# A series is timed at its first, middle and last steps. The three times must lie on a straight line, to within this
# share of a step.
_STRAIGHT = 1e-6


class StepSeries:
    """Consecutive steps of one batch. Each takes `slope_ps` longer than the one before, since the contexts grow."""

    def __init__(self, repeats: int, first_ps: float, slope_ps: float, middle: Cost) -> None:
        self.repeats, self.first_ps, self.slope_ps, self.middle = repeats, first_ps, slope_ps, middle


class RepeatedStep(Step):
    """A series of steps that has run. Its shape is that of the first step, and its cost that of the middle one."""

    def __init__(
        self,
        shape: BatchShape,
        condition: Condition,
        cost: Cost,
        repeats: int,
        slope_ps: float,
        last_kv_tokens: KvTokens,
    ) -> None:
        self.shape, self.condition, self.cost = shape, condition, cost
        self.operators_ps, self.contentions = cost.time_ps, ()
        self.repeats, self.slope_ps, self._last_kv_tokens = repeats, slope_ps, last_kv_tokens

    def record(self, recorder: StepRecorder, batch: Batch, end_ps: float) -> None:
        decodes = self.shape.decodes
        recorder.step(batch.start_ps, end_ps, decodes, batch.gained_tokens, self.cost, self.repeats, self.slope_ps)

    def report_kv_reads(self, policy: KvPolicy, batch: Batch) -> None:
        policy.note_decode_step(self._last_kv_tokens, self.cost.time_ps + self.slope_ps * (self.repeats - 1) / 2)


class FastForward(SingleTimeout):
    def __init__(
        self,
        env: simpy.Environment,
        stage: Stage,
        overheads: Overheads,
        kv_traffic: KvTraffic,
        scheduler: Scheduler,
        lockstep: Lockstep,
        monitor: Monitor,
        warmup: Warmup,
    ) -> None:
        super().__init__(env, stage, overheads, kv_traffic)
        self._scheduler, self._queues = scheduler, scheduler.queues
        self._lockstep = lockstep
        self._monitor = monitor
        self._warmup = warmup

    def run(self, batch: Batch) -> Step | Process:
        if not self._is_undisturbed(batch):
            return Executor.run(self, batch)
        most_repeats = 1 if batch.chunks else min(self._lockstep.steady_steps() + 1, MOST_REPEATS)
        if most_repeats > 1 and self._would_repeat(batch) and (end := self._repeat(batch, most_repeats)):
            return end
        return self._run_one(batch)

    def _repeat(self, batch: Batch, most_repeats: int) -> Step | Process | None:
        """Runs the steps that start before the run's next event, as `run` does. Returns None if fewer than two do.

        The last step may end after that event, unless the stage shares links or banks with other work.
        """
        until_ps = min(self._env.peek(), self._monitor.next_tick_ps)
        if not (series := self._plan_series(batch, most_repeats, until_ps, 0 if self._runner.footprint else 1)):
            return None
        self._schedule_series(batch, series.repeats)
        return self._timeout(batch, self._repeated_step(batch, series, series.repeats, 0), series.repeats)

    def _would_repeat(self, batch: Batch) -> bool:
        """Whether the scheduler would make this same batch again, if no request arrived or ended."""
        scheduler = self._scheduler
        if scheduler.missed_arrivals or scheduler.may_time_out or batch.depends_on_clock:
            return False
        if self._queues.out_of_kv_this_step or self._queues.prefilling or not self._warmup.is_over:
            return False
        if batch.copies and self._queues.waiting.length:  # Freeing the old buffers may make room for a waiting request.
            return False
        # With KV tiers, each attempt to admit a waiting request may start to offload cached KV.
        return not (self._tier_waits and self._queues.waiting.length)

    def _plan_series(self, batch: Batch, repeats: int, until_ps: float, overhang: int) -> StepSeries | None:
        """Plans a series of at most `repeats` steps that no random effect disturbs, or returns None if there is none.

        All but the last `overhang` steps end before `until_ps`.
        """
        step_cost, overheads, decodes = self._runner.step_cost, self._overheads, batch.shape.decodes
        link_wait, wait_ps = self._rare_delays.link_wait, 0.0
        if link_wait is not None:
            wait_ps = link_wait.wait_ps(step_cost.cost(batch.shape))
            until_ps = min(until_ps, link_wait.waits.next_update_ps)
        first_ps = step_cost.decode_ps(decodes, batch.shape.kv_tokens) + wait_ps
        host_ps, undisturbed_ps = overheads.host_ps(decodes, first_ps), self._rare_delays.undisturbed_ps(decodes)
        left_ps = until_ps - batch.start_ps - overheads.most_setup_ps(batch)
        if repeats * (first_ps + host_ps) > left_ps or repeats * first_ps > undisturbed_ps:
            repeats = int(min(repeats, left_ps / (first_ps + host_ps) + overhang, undisturbed_ps / first_ps))
        # Shorten the series until it ends in time, and until its steps' times lie on a straight line.
        while repeats > 1:
            later, before = repeats - 1.0, 1.0 * (repeats - overhang)
            last_ps = step_cost.decode_ps(decodes, self._lockstep.kv_tokens_after(later)) + wait_ps
            slope_ps = (last_ps - first_ps) / later
            overruns = before * (first_ps + host_ps + slope_ps * (before - 1.0) * 0.5) >= left_ps
            if overruns or (later + 1.0) * (first_ps + last_ps) * 0.5 >= undisturbed_ps:
                repeats -= 1 + repeats // 16
                continue
            cost = self._cost_after(decodes, later * 0.5)
            is_bent = abs(first_ps + last_ps - 2.0 * (cost.time_ps + wait_ps)) > _STRAIGHT * first_ps
            if is_bent or (host_ps and overheads.host_ps(decodes, last_ps) != host_ps):
                repeats //= 2
                continue
            return StepSeries(repeats, first_ps, slope_ps, cost)
        return None

    def _cost_after(self, decodes: int, steps: float) -> Cost:
        """Returns the cost of the step that comes that many steps after the last one that is scheduled."""
        step_cost = self._runner.step_cost
        return step_cost.cost(BatchShape(decodes, self._lockstep.kv_tokens_after(steps), (), decodes))

    def _schedule_series(self, batch: Batch, repeats: int) -> None:
        """Brings the engine's state to the start of the last of `repeats` steps."""
        self._lockstep.skip(repeats - 1)
        if batch.copies and repeats > 1:
            batch.copies.finish(self._queues.kv.memory)

    def _repeated_step(self, batch: Batch, series: StepSeries, repeats: int, steps_after: int) -> RepeatedStep:
        """Describes the first `repeats` steps of a series, of which `steps_after` more are scheduled too."""
        cost = series.middle
        if repeats != series.repeats:
            cost = self._cost_after(batch.shape.decodes, (1 - repeats) * 0.5 - steps_after)
        last_kv_tokens = self._lockstep.kv_tokens_after(-steps_after)
        return RepeatedStep(batch.shape, self._runner.condition, cost, repeats, series.slope_ps, last_kv_tokens)
