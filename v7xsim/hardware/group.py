"""A group of chips that work in lock step, with the host and the arbiter that drive them."""

from collections.abc import Sequence

import simpy

from v7xsim.hardware.chip import Chip
from v7xsim.hardware.dispatch.car import Car
from v7xsim.hardware.dispatch.descriptor import Descriptor
from v7xsim.hardware.dispatch.host import Host
from v7xsim.hardware.dispatch.queue import LaunchQueue
from v7xsim.hardware.expert_switch import ExpertSwitch
from v7xsim.hardware.fabric.links import Links, count
from v7xsim.hardware.fabric.plan import Schedule
from v7xsim.hardware.hbm import ecc
from v7xsim.hardware.job import Job
from v7xsim.hardware.simulation import Process, Simulation
from v7xsim.models.operators import Route
from v7xsim.units import NS, US


class ChipGroup:
    def __init__(
        self,
        sim: Simulation,
        chips: Sequence[int],
        links: Links | None = None,
        *,
        one_for_all: bool = False,
        graph_capture: bool = True,
        experts_overlap: bool = False,
    ) -> None:
        """With `one_for_all`, one chip stands for all, since they do the same work at the same time."""
        self.sim = sim
        hardware = sim.hardware
        self.chips = [Chip(sim, chips[0], len(chips))] if one_for_all else [Chip(sim, chip) for chip in chips]
        self._size = len(chips)
        self._links = links or Links(sim.env)
        self._hidden_collective: simpy.Process | None = None
        self.queue = (Car if hardware.car.enabled else LaunchQueue)(sim, len(chips))
        issue_ps = hardware.host.issue_ns * NS if graph_capture else hardware.host.eager_launch_us * US
        self.host = Host(sim, self.queue, issue_ps)
        self.experts = ExpertSwitch(sim, experts_overlap)

    def run_kernel(self, name: str, jobs: Sequence[Job], fixed_ps: float) -> Process:
        sim = self.sim
        self.experts.load()
        if fixed_ps:
            yield from self._spend(name, "dispatch", fixed_ps)
        for job in jobs:
            if len(self.chips) == 1:
                causes = yield from self.chips[0].run(job)
            else:
                finished = yield sim.env.all_of([sim.env.process(chip.run(job)) for chip in self.chips])
                causes = max(finished.values(), key=lambda causes: sum(causes.values()))
            for cause, time_ps in causes.items():
                sim.counters["time", name, cause] += time_ps
            if sim.random:
                yield from self._meet_errors(job)

    def run_collective(self, name: str, schedule: Schedule) -> Process:
        """Its last part may go on behind the next kernels, but must end before the next collective starts."""
        sim, config = self.sim, self.sim.hardware.collectives
        start_ps = sim.env.now
        if config.launch_us:
            yield sim.wait(config.launch_us * US)
        if self._hidden_collective:
            yield self._hidden_collective
        count(sim, schedule)
        yield from self._links.carry(sim, schedule, name, 1 - config.overlap)
        if config.overlap:
            self._hidden_collective = sim.env.process(self._links.carry(sim, schedule, name, config.overlap))
        sim.counters["time", name, "collectives"] += sim.env.now - start_ps

    def run_route(self, route: Route) -> Process:
        start_ps = self.sim.env.now
        yield from self.experts.route(route)
        self.sim.counters["time", route.name, "routing"] += self.sim.env.now - start_ps

    def run_instruction(self, descriptor: Descriptor) -> Process:
        """A single MXU instruction, such as SPARSE_REPACK, on every chip."""
        sim, cycles = self.sim, self.sim.hardware.mxu.instruction_cycles
        start_ps = sim.env.now
        self.experts.load()
        yield from self._spend(descriptor.opcode, "compute", cycles * sim.cycle_ps)
        sim.counters["CAR_COUNTER_MXU_ACTIVE_CYCLES"] += cycles * self._size
        if sim.recorder:
            for chip in self.chips:
                sim.recorder.add(chip.pipeline.mxu.track, descriptor.opcode, start_ps, sim.env.now, descriptor.number)

    def _meet_errors(self, job: Job) -> Process:
        sim, hbm = self.sim, self.sim.hardware.hbm
        assert sim.random is not None
        size_bytes = sum(sum(demand.bytes_by_cause.values()) for demand in job.transfer.demands)
        expected = size_bytes * job.share * self._size * ecc.errors_per_byte(hbm) * sim.error_scale
        if errors := int(sim.random.poisson(expected)):
            yield from self._spend(job.name, "ecc", ecc.correct(hbm, errors, sim.random, sim.counters))

    def _spend(self, name: str, cause: str, time_ps: float) -> Process:
        yield self.sim.wait(time_ps)
        self.sim.counters["time", name, cause] += round(time_ps)
