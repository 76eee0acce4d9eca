"""The event resolution: every descriptor of a step, on every chip and layer."""

import simpy

from v7xsim.hardware.fabric.links import Links
from v7xsim.hardware.fabric.planner import Planner
from v7xsim.hardware.fabric.traffic import Message
from v7xsim.hardware.simulation import Condition, Process, Simulation
from v7xsim.metrics.counters import Counters
from v7xsim.metrics.recorder import Recorder
from v7xsim.models.operators import ACTIVATION_BYTES
from v7xsim.runtime.deployment import Instance
from v7xsim.runtime.executor import Executor
from v7xsim.runtime.plan import StepPlan
from v7xsim.runtime.program import Program


def activation_messages(sender: Program, receiver: Program, tokens: int) -> list[Message]:
    """Each chip of a stage sends the step's activations to its counterpart."""
    size_bytes = (tokens + sender.padding(tokens)) * sender.shard.shape.hidden * ACTIVATION_BYTES
    return [(*chips, size_bytes) for chips in zip(sender.stage.chips, receiver.stage.chips, strict=True)]


def replay_step(
    instance: Instance,
    planner: Planner,
    condition: Condition,
    plan: StepPlan,
    recorder: Recorder | None = None,
    one_for_all: bool = False,
) -> Counters:
    """Runs one step alone on an idle node, through all its stages, and draws nothing random."""
    hardware = instance.programs[0].scenario.hardware
    sim = Simulation(simpy.Environment(), hardware, condition, recorder=recorder)
    links = Links(sim.env)

    def run() -> Process:
        for program, receiver in instance.with_receivers:
            yield from Executor(sim, program, planner, links, one_for_all).run(program.layers(plan))
            if receiver:
                time_ps = yield from links.send(
                    sim, planner, activation_messages(program, receiver, plan.tokens), "send"
                )
                sim.counters["time", "send", "collectives"] += time_ps

    sim.env.run(sim.env.process(run()))
    return sim.counters
