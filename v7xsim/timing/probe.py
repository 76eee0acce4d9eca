"""Probes: the event-level node runs a few operators, alone and with nothing random, and is measured."""

import simpy

from v7xsim.hardware.dispatch.descriptor import Descriptor
from v7xsim.hardware.dispatch.host import Instruction
from v7xsim.hardware.fabric.planner import Planner
from v7xsim.hardware.simulation import Condition, Process, Simulation
from v7xsim.metrics.counters import Counters, add_into, new_counters, total
from v7xsim.models.operators import Kernel, Operator
from v7xsim.runtime.executor import Executor
from v7xsim.runtime.plan import StepPlan
from v7xsim.runtime.program import Program
from v7xsim.units import S

# What the host and the CAR count before a descriptor executes, and so for both passes at once.
_COUNTED_AHEAD = (
    "descriptors",
    "CAR_COUNTER_DISPATCH_REJECT",
    "CAR_COUNTER_ARBITRATION_STALL",
    "first_attempts_rejected",
)
_HEAD_START_PS = 10 * S


class Prober:
    def __init__(self, program: Program, planner: Planner, condition: Condition) -> None:
        self.program = program
        self._planner = planner
        self._condition = condition
        self.peak_queue_depth = 0
        # Only refresh that was put off, and a collective that still runs, outlast an operator.
        hardware = program.scenario.hardware
        self.operators_interact = hardware.hbm.refresh == "adaptive" or hardware.collectives.overlap > 0

    def measure(self, operators: list[Operator], steady: bool = True, only: str | None = None) -> Counters:
        """With the host far ahead. In steady state the second of two passes is measured, as a middle layer.

        `only` names the operators to run; the others just keep their places.
        """
        executor = self._executor()
        sim, instructions = executor.sim, executor.lower(operators)
        instructions = [each for each in instructions if only in (None, each.opcode)]
        steady = steady and self.operators_interact
        passes = 2 if steady else 1
        before = new_counters()
        if steady:
            last = instructions[-1]

            def work_then_read(descriptor: Descriptor) -> Process:
                yield from last.work(descriptor)
                before.update(sim.counters)

            instructions = [*instructions[:-1], last._replace(work=work_then_read), *instructions]
        counters = add_into(self._run(executor, instructions, gated=True), before, -1)
        for key, value in sim.counters.items():
            if isinstance(key, str) and (key in _COUNTED_AHEAD or key.startswith("rejected_")):
                counters[key] = value / passes
        return counters

    def lead(self) -> Counters:
        """What a step pays once: its first descriptors' way to the chips, and the news of its end."""
        executors = self._executor(), self._executor()
        idle = [Kernel("launch", "vector", ())] * executors[0].group.host.packing
        cold, ahead = (
            self._run(each, each.lower(idle), gated) for each, gated in zip(executors, (False, True), strict=True)
        )
        return add_into(new_counters(), {("time", "launch", "dispatch"): total(cold, "time") - total(ahead, "time")})

    def dispatch_ps(self, plan: StepPlan) -> float:
        """The least time in which a step's descriptors can be sent, however quickly they execute."""
        descriptors = sum(len(operators) * times for operators, times in self.program.layers(plan))
        executor = self._executor()
        sampled = min(descriptors, 4 * executor.group.host.packing)
        self._run(executor, executor.lower([Kernel("launch", "vector", ())]) * sampled, gated=True)
        return executor.group.host.busy_ps * descriptors / sampled

    def _executor(self) -> Executor:
        sim = Simulation(simpy.Environment(), self.program.scenario.hardware, self._condition)
        return Executor(sim, self.program, self._planner, one_for_all=True)

    def _run(self, executor: Executor, instructions: list[Instruction], gated: bool) -> Counters:
        sim = executor.sim
        gate = sim.env.timeout(_HEAD_START_PS, _HEAD_START_PS) if gated else None
        sim.env.run(sim.env.process(executor.send(instructions, gate)))
        self.peak_queue_depth = max(self.peak_queue_depth, sim.peak_queue_depth)
        counters = sim.counters.copy()
        if gated:
            counters["time", instructions[-1].opcode, "dispatch"] -= executor.group.host.latency_ps
        return counters
