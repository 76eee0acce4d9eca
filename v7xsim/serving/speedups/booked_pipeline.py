"""An executor for pipelines, which books a step's turns at all stages when the step starts.

Each stage serves its steps in order. So if nothing else uses the stages' links and banks, the steps ahead already
decide when a new step will end, and the whole step is one timeout.
"""

from collections import deque
from collections.abc import Mapping

import simpy

from v7xsim.hardware.simulation import Condition, Process
from v7xsim.metrics.cost import Cost
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.serving.batch import Batch
from v7xsim.serving.executor import Executor, KvTraffic, Step
from v7xsim.serving.health.monitor import Monitor
from v7xsim.serving.overheads import Overheads
from v7xsim.timing.contention.runner import CompetingRunner
from v7xsim.timing.power_limit import Governor
from v7xsim.timing.stage import Stage


class _Timetable:
    """The times until which one stage's chips and its link to the next stage are booked."""

    def __init__(self, stage: Stage, governor: Governor | None, is_last: bool) -> None:
        assert isinstance(stage.runner, CompetingRunner)
        self.stage, self.runner, self.rare_delays = stage, stage.runner, stage.runner.rare_delays
        self.governor = governor
        self.sends = None if is_last else stage.sends
        self.chips_free_ps: float = 0
        self.sender_free_ps: float = 0


class _Passage(Step):
    """A step on its way through the stages."""

    def __init__(self, batch: Batch, shape: BatchShape, condition: Condition) -> None:
        self.shape, self.condition, self.cost, self.operators_ps, self.contentions = shape, condition, Cost(), 0.0, ()
        self.batch, self.tokens = batch, shape.tokens if shape.chunks else shape.decodes + shape.drafts
        self.next_stage, self.ready_ps = 0, batch.start_ps  # the first stage that is not booked, and the arrival there
        self.waited_ps = self.sending_ps = 0.0
        self.is_playing = False  # whether it is going through that stage in the plain way
        self.end: simpy.Event | None = None


class BookedPipeline(Executor):
    """A turn that cannot be foreseen is played in the plain way, and the steps behind it are booked when it ends.

    That is so if KV copies compete with the step, or if the hardware's condition or the mean wait for links may
    change before the turn comes.
    """

    def __init__(
        self,
        env: simpy.Environment,
        stages: list[Stage],
        overheads: Overheads,
        kv_traffic: KvTraffic,
        monitor: Monitor,
        governors: Mapping[Stage, Governor],
    ) -> None:
        super().__init__(env, stages, overheads, kv_traffic)
        self._monitor = monitor
        self._timetables = [_Timetable(stage, governors.get(stage), stage is stages[-1]) for stage in stages]
        self._waiting_entry, self._sending_entry = stages[0].waiting_entry, stages[0].sending_entry
        self._unbooked: deque[_Passage] = deque()  # in the order in which they started

    def run(self, batch: Batch) -> simpy.Event:
        first = self._timetables[0]
        passage = _Passage(batch, first.rare_delays.draw_routing(batch.shape), first.stage.condition)
        self._book(passage, self._unbooked[-1].next_stage if self._unbooked else len(self._timetables))
        if passage.next_stage == len(self._timetables):
            return simpy.Timeout(self._env, self._book_host(passage) - batch.start_ps, passage)
        self._unbooked.append(passage)
        passage.end = simpy.Event(self._env)
        return passage.end

    def _book(self, passage: _Passage, stages: int) -> None:
        """Books as many of the first `stages` stages as it can. The step ahead has not yet booked the others."""
        shape, copies, next_tick_ps = passage.shape, passage.batch.copies, self._monitor.next_tick_ps
        while passage.next_stage < stages and not passage.is_playing:
            timetable = self._timetables[passage.next_stage]
            start_ps = self._wait_until(passage, timetable.chips_free_ps)
            link_wait = timetable.rare_delays.link_wait
            known_until_ps = next_tick_ps if link_wait is None else min(next_tick_ps, link_wait.waits.next_update_ps)
            if start_ps >= known_until_ps or (copies and timetable.runner.must_simulate(copies, shape)):
                passage.is_playing = True
                self._env.process(self._play(passage, timetable, start_ps))
                return
            step_cost = timetable.runner.step_cost
            own = step_cost.cost(shape)
            passage.operators_ps += own.time_ps
            if timetable.governor is not None:
                timetable.governor.booked_start_ps = float(start_ps)
            timetable.rare_delays.add_to(own)
            passage.cost.add_cost(own)
            self._leave(passage, timetable, start_ps + round(own.time_ps))

    def _play(self, passage: _Passage, timetable: _Timetable, start_ps: float) -> Process:
        yield simpy.Timeout(self._env, start_ps - self._env.now)
        contentions = list(passage.contentions)
        operators_ps = yield from timetable.stage.use_chips(
            passage.shape, passage.cost, contentions, passage.batch.copies
        )
        passage.operators_ps += operators_ps
        passage.contentions, passage.is_playing = contentions, False
        self._leave(passage, timetable, self._env.now)
        self._book_the_rest()

    def _book_the_rest(self) -> None:
        stages = len(self._timetables)
        for passage in self._unbooked:
            self._book(passage, stages)
            stages = passage.next_stage
        while self._unbooked and self._unbooked[0].next_stage == len(self._timetables):
            passage = self._unbooked.popleft()
            timeout = simpy.Timeout(self._env, self._book_host(passage) - self._env.now, passage)
            assert passage.end
            timeout.callbacks.append(passage.end.trigger)
            passage.end = None

    def _leave(self, passage: _Passage, timetable: _Timetable, end_ps: float) -> None:
        """Frees a stage's chips at `end_ps`, and books the send to the next stage."""
        timetable.chips_free_ps = passage.ready_ps = end_ps
        passage.next_stage += 1
        if timetable.sends is not None:
            send = timetable.sends[passage.tokens]
            send_ps = send.alone_ps
            timetable.sender_free_ps = passage.ready_ps = self._wait_until(passage, timetable.sender_free_ps) + send_ps
            passage.sending_ps += send_ps
            passage.cost.add(send.terms, 0.0)

    def _book_host(self, passage: _Passage) -> float:
        """Books the host's time after the last stage, and returns the end of the step."""
        cost, batch, start_ps = passage.cost, passage.batch, self._wait_until(passage, self._ended_ps)
        cost.spend(self._sending_entry, passage.sending_ps)
        cost.spend(self._waiting_entry, passage.waited_ps)
        chips_ps = cost.time_ps
        self._overheads.add_to(cost, batch, batch.start_ps > self._ended_ps)
        self._ended_ps = start_ps + round(cost.time_ps - chips_ps + cost.setup_ps)
        return self._ended_ps

    def _wait_until(self, passage: _Passage, free_ps: float) -> float:
        """Returns when a step gets its turn at something that is booked until `free_ps`, and counts its wait."""
        if free_ps <= passage.ready_ps:
            return passage.ready_ps
        passage.waited_ps += free_ps - passage.ready_ps
        return free_ps
