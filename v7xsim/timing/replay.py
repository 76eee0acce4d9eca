"""Plays a contended task again at event level, among the rivals that it met."""

import simpy

from v7xsim.hardware.fabric.planner import Planner
from v7xsim.hardware.fluid import Flow, Fluid
from v7xsim.hardware.simulation import Process, Simulation
from v7xsim.runtime.launcher import Launcher
from v7xsim.timing.sharing import Contention, StageTask, Task, Transfer


class _FluidFromZero(Fluid):
    """Before time 0 nothing is shared: rivals that had a head start only run up to where they were."""

    def _speeds(self, flows: list[Flow]) -> dict[Flow, float]:
        return super()._speeds(flows) if self._env.now >= 0 else dict.fromkeys(flows, 1.0)


def replay_ps(contention: Contention, planner: Planner) -> float:
    env = simpy.Environment(round(min(0, *(start_ps for start_ps, _ in contention.rivals))))
    fluid = _FluidFromZero(env)

    def play(start_ps: float, task: Task) -> Process:
        yield env.timeout(round(start_ps) - env.now)
        if isinstance(task, StageTask):
            sim = Simulation(env, task.program.hardware, task.condition)
            launcher = Launcher(sim, task.program, planner, fluid, one_for_all=task is not contention.task)
            yield from launcher.run(task.program.layers(task.shape))
        else:
            yield from Transfer(env, task).play(fluid)

    for start_ps, rival in contention.rivals:
        env.process(play(start_ps, rival))
    env.run(env.process(play(0, contention.task)))
    return env.now
