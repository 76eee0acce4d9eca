"""Runs a stage's steps at the fast resolution. It adds random delays, and waits for shared links and banks."""

from functools import partial
from typing import Any

import simpy

from v7xsim.hardware.simulation import Condition, Process
from v7xsim.metrics.cost import Cost
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.timing.contention.step import CompetingStep
from v7xsim.timing.contention.traffic import StepTraffic
from v7xsim.timing.fast.runner import FastRunnerBase, banks_of
from v7xsim.timing.sharing import Contention, StageTask


class CompetingRunner(FastRunnerBase):
    """A fast runner whose steps make themselves known to `Sharing`, if other work may use their links or banks."""

    def __init__(self, *parts: Any) -> None:
        super().__init__(*parts)
        self._traffic = StepTraffic(self._planner, self._sharing.fluid, self._entries, self._program, self._costs)

    def set_condition(self, condition: Condition) -> None:
        FastRunnerBase.set_condition(self, condition)
        resources = self.shared_resources
        footprint = partial(self._sharing.footprint, stage=self._program.stage.chips[0])
        self.footprint = footprint(resources) if resources else None  # what other work may use too
        self._footprint_with_banks = footprint(list(dict.fromkeys([*resources, *banks_of(self._program)])))

    def run(self, shape: BatchShape, cost: Cost, contentions: list[Contention], has_copies: bool) -> Process:
        own, start_ps = self.step_cost.cost(shape), self._env.now
        alone_ps = own.time_ps
        self.rare_delays.add_to(own)
        if self.footprint or has_copies:
            step = self.begin_shared(shape, own, start_ps, alone_ps, has_copies)
            yield from self.finish_shared(step, contentions)
        elif time_ps := round(own.time_ps):
            yield simpy.Timeout(self._env, time_ps)
        cost.add_cost(own)
        return alone_ps

    def begin_shared(
        self, shape: BatchShape, cost: Cost, start_ps: float, alone_ps: float, has_copies: bool
    ) -> CompetingStep:
        """Makes a step known to other work. It may have started earlier, if it has had the links and banks to itself.

        `cost` is the step's own cost, and `alone_ps` its time without random delays.
        """
        task = StageTask(self._program, self.condition, shape, self._program.shares_banks or has_copies)
        footprint = self.footprint if self.footprint and not has_copies else self._footprint_with_banks
        step = CompetingStep(self._env, task, footprint, start_ps, alone_ps, cost, self._traffic, self._sharing.fluid)
        self._sharing.enter(step)
        return step

    def finish_shared(self, step: CompetingStep, contentions: list[Contention]) -> Process:
        """Runs the rest of a step, and adds its wait for other work to its cost."""
        env = self._env
        yield from self._sharing.play(step, contentions)
        if (waited_ps := env.now - step.start_ps - round(step.alone_ps)) > 2:
            wait = ("kv_transfer_wait", "kv_copies") if step.has_met_kv else ("link_wait", "collectives")
            step.cost.spend(self._entries.unit(("time", *wait)), waited_ps)
        if (left_ps := step.start_ps + round(step.cost.time_ps) - env.now) > 0:
            yield simpy.Timeout(env, left_ps)
