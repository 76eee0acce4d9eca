"""A fast step on links or banks that other work may use."""

from collections.abc import Iterator
from heapq import heappop, heappush

import simpy

from v7xsim.hardware.flow import Flow
from v7xsim.hardware.fluid import Fluid
from v7xsim.hardware.simulation import Process, redirect
from v7xsim.metrics.cost import Cost
from v7xsim.timing.contention.traffic import Outline, StepTraffic
from v7xsim.timing.fast.demands import Demand
from v7xsim.timing.sharing import Footprint, SharedWork, StageTask, Transfer

_ROUNDING_PS = 1.5  # The clock counts whole picoseconds, so progress can miss its aim by this much.


class CompetingStep(SharedWork):
    """A step that is a single timeout for as long as it has no rival.

    While it has a rival, it starts each of its probed demands as a flow and waits for it, as an event-level step does.
    If the rivals are only transfers, it does not matter much which of its many layers they meet, and so all layers of
    a kind are one averaged flow. Two steps are not averaged against each other, as their collectives can take turns.
    """

    def __init__(
        self,
        env: simpy.Environment,
        task: StageTask,
        footprint: Footprint,
        start_ps: float,
        alone_ps: float,
        cost: Cost,
        traffic: StepTraffic,
        fluid: Fluid,
    ) -> None:
        SharedWork.__init__(self, env, footprint, start_ps, alone_ps, alone_ps)
        self._task, self.cost = task, cost
        self.has_met_kv = self._began_with_rival = False
        self._traffic = traffic
        self._fluid = fluid
        self._origin_ps = start_ps  # the start time plus all delays so far
        self._outline: Outline | None = None
        self._links_busy_ps = -1.0  # until it is needed
        self._end_if_alone: simpy.Event | None = None
        self._averaged: Flow | None = None
        self._stretch_end_ps = 0.0  # the progress at which that flow ends

    def task(self) -> StageTask:
        return self._task

    def done_ps(self) -> float:
        now_ps = self._env.now
        return self._stretch_end_ps - self._averaged.left_ps(now_ps) if self._averaged else now_ps - self._origin_ps

    def links_busy_ps(self) -> float:
        if self._links_busy_ps < 0.0:
            self._links_busy_ps = self._traffic.links_busy_ps(self.cost)
        return self._links_busy_ps

    def most_delay_ps(self, other: SharedWork) -> float:
        if isinstance(other, CompetingStep):  # Two chip groups have no bank in common, so only links count.
            return min(self.links_busy_ps(), other.links_busy_ps())
        return SharedWork.most_delay_ps(self, other)

    def meet(self, rival: SharedWork) -> None:
        SharedWork.meet(self, rival)
        self.has_met_kv = self.has_met_kv or (isinstance(rival, Transfer) and rival.load.request is not None)
        self._began_with_rival = self._began_with_rival or rival.start_ps == self.start_ps
        if self._end_if_alone:  # The step waits for that event. Let it go on now instead.
            redirect(self._end_if_alone, simpy.Timeout(self._env, 0))
            self._end_if_alone = None
        if self._averaged and isinstance(rival, CompetingStep) and not self._averaged.done.triggered:
            self._fluid.stop(self._averaged)

    def play(self, fluid: Fluid) -> Process:
        while (done_ps := self.done_ps()) < self.alone_ps - _ROUNDING_PS:
            if not self.has_rivals():
                self._end_if_alone = self._reach(self.alone_ps)
                yield self._end_if_alone
                self._end_if_alone = None
            elif not self._traffic.can_average or self._has_rival_step():
                yield from self._play_demands(self._traffic.demands_after(self._task, self.alone_ps, done_ps), 1.0)
            else:
                yield from self._play_outline(done_ps)

    def _has_rival_step(self) -> bool:
        return bool(self.rivals) and any([isinstance(rival, CompetingStep) for rival in self.rivals])  # noqa: C419

    def _play_outline(self, done_ps: float) -> Process:
        """Runs the next stretch of the step as one flow, until it ends or another step becomes a rival."""
        outline = self._outline = self._outline or self._traffic.outline(self._task)
        # A transfer that starts together with a step always meets the same demands, and not the mean of all.
        if self._began_with_rival and done_ps < outline.opening_share * self.alone_ps - _ROUNDING_PS:
            yield from self._play_demands(outline.opening_after(self.alone_ps, done_ps), outline.opening_share)
            return
        for end_share, load, profile in outline.stretches:
            self._stretch_end_ps = end_share * self.alone_ps
            if self._stretch_end_ps - _ROUNDING_PS > done_ps:
                self._averaged = self._fluid.start(load, profile, (self._stretch_end_ps - done_ps) / load.alone_ps)
                yield self._averaged.done
                self._origin_ps, self._averaged = self._env.now - self.done_ps(), None
                return

    def _play_demands(self, demands: Iterator[Demand], until_share: float) -> Process:
        """Runs demands as flows and goes on to that share of the step, unless the step's rivals end first."""
        flows: list[tuple[float, int, Flow]] = []  # a heap, ordered by the time at which the step needs each flow
        for number, (start_ps, needed_ps, load, profile, scale) in enumerate(demands):
            while flows and flows[0][0] <= start_ps:
                yield flows[0][2].done
                self._note_arrival(heappop(flows)[0])
            if not flows and not self.has_rivals():
                return
            if start_ps - self.done_ps() > 0.5:
                yield self._reach(start_ps)
            heappush(flows, (needed_ps, number, self._fluid.start(load, profile, scale)))
        while flows:
            yield flows[0][2].done
            self._note_arrival(heappop(flows)[0])
        yield self._reach(until_share * self.alone_ps)

    def _note_arrival(self, needed_ps: float) -> None:
        """Delays the rest of the step if a flow has ended after the progress at which the step needed it."""
        self._origin_ps = max(self._origin_ps, self._env.now - needed_ps)

    def _reach(self, done_ps: float) -> simpy.Event:
        return simpy.Timeout(self._env, max(round(done_ps - self.done_ps()), 0))
