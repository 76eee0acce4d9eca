"""The unit of the benchmarks: a process that runs a million bare SimPy timeouts."""

import simpy


def tick(env):
    for _ in range(125_000):
        yield env.timeout(1)


env = simpy.Environment()
for _ in range(8):
    env.process(tick(env))
env.run()
