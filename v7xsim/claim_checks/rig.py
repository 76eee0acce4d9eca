"""A few real components on their own, for micro-kernels to drive."""

from collections.abc import Sequence

import simpy

from v7xsim.config.scenario import Scenario
from v7xsim.hardware.dispatch.host import Instruction
from v7xsim.hardware.group import ChipGroup
from v7xsim.hardware.hbm.address import Address
from v7xsim.hardware.hbm.stacks import Access, Prices
from v7xsim.hardware.job import price
from v7xsim.hardware.simulation import Process, Simulation
from v7xsim.hardware.state import NodeState
from v7xsim.metrics.counters import Counters
from v7xsim.metrics.recorder import Recorder, Slice
from v7xsim.models.operators import Work
from v7xsim.randomness import stream
from v7xsim.runtime.deployment import Deployment
from v7xsim.runtime.layout import Layout
from v7xsim.serving.kv.manager import KvManager
from v7xsim.serving.kv.policies import make_kv_policy
from v7xsim.serving.request import Request
from v7xsim.workload.request import Arrival


class Rig:
    """One idle chip with its host and CAR. Each method that runs something returns the picoseconds that it took."""

    def __init__(self, scenario: Scenario, *, recorded: bool = False) -> None:
        self.hardware = scenario.hardware
        self.state = NodeState(self.hardware)
        random, recorder = stream(scenario.seed, "micro-kernel"), Recorder() if recorded else None
        self.sim = Simulation(simpy.Environment(), self.hardware, self.state.condition(), random, recorder)
        self.counters = self.sim.counters
        self.group = ChipGroup(self.sim, [0], graph_capture=scenario.software.graph_capture)

    def run(self, process: Process) -> float:
        env = self.sim.env
        start_ps = env.now
        env.run(env.process(process))
        return env.now - start_ps

    def work(self, work: Work, accesses: Sequence[Access] | None = None) -> float:
        """Its reads and writes go where the design's layout puts them, unless `accesses` says otherwise."""
        if accesses is None:
            accesses = Layout(self.hardware).accesses(work)
        job = price(self.hardware, Prices(self.hardware.hbm), "kernel", work, accesses)
        return self.run(self.group.run_kernel("kernel", [job], 0))

    def instructions(self, count: int, buffers: tuple[Address, Address] | None = None) -> float:
        """Independent MXU instructions, one descriptor each. The first and last trips over PCIe are left out."""
        instruction = Instruction("SPARSE_REPACK", self.group.run_instruction, buffers, needs_predecessor=False)
        return self.run(self.group.host.run([instruction] * count)) - 2 * self.group.host.latency_ps

    def slice(self, track: str) -> Slice | None:
        assert self.sim.recorder
        return next((each for each in self.sim.recorder.slices if each.track == track), None)


def kv_manager(scenario: Scenario, counters: Counters) -> KvManager:
    instance, random = Deployment(scenario).instances[-1], stream(scenario.seed, "micro-kernel")
    return KvManager(make_kv_policy(instance, counters, random), prefix_cache=False)


def request_of(prompt_tokens: int) -> Request:
    return Request(0, Arrival(0, prompt_tokens, 2), 0)
