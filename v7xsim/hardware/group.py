"""A group of chips that work in lock step, with the host and the arbiter that drive them."""

from collections.abc import Sequence

import simpy

from v7xsim.hardware.chip import Chip
from v7xsim.hardware.dispatch.car import Car
from v7xsim.hardware.dispatch.descriptor import Descriptor
from v7xsim.hardware.dispatch.host import Host
from v7xsim.hardware.dispatch.queue import LaunchQueue
from v7xsim.hardware.expert_switch import ExpertSwitch
from v7xsim.hardware.fabric.links import Transmission, count_collective
from v7xsim.hardware.fabric.plan import Schedule, Use
from v7xsim.hardware.fluid import BankName, Flow, Fluid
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
        fluid: Fluid | None = None,
        *,
        shares_banks: bool = False,
        one_for_all: bool = False,
        graph_capture: bool = True,
        experts_overlap: bool = False,
    ) -> None:
        """With `shares_banks`, transfers to and from other groups use the banks too.

        With `one_for_all`, one chip stands for all, since they do the same work at the same time.
        """
        self.sim = sim
        hardware = sim.hardware
        self.chips = [Chip(sim, chips[0], len(chips))] if one_for_all else [Chip(sim, chip) for chip in chips]
        self._size = len(chips)
        self._fluid = fluid or Fluid(sim.env)
        self._shares_banks = shares_banks
        self._hidden_collective: tuple[Transmission, simpy.Process] | None = None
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
            flow = self._flow_through_banks(job) if self._shares_banks else None
            if len(self.chips) == 1:
                causes = yield from self.chips[0].run(job)
            else:
                finished = yield sim.env.all_of([sim.env.process(chip.run(job)) for chip in self.chips])
                causes = max(finished.values(), key=lambda causes: sum(causes.values()))
            for cause, time_ps in causes.items():
                sim.counters["time", name, cause] += time_ps
            if flow:
                yield from self._wait_for_banks(name, flow)
            if sim.random:
                yield from self._meet_errors(job)

    def run_collective(self, name: str, schedule: Schedule) -> Process:
        """Its last part may go on behind the next kernels, but must end before the next collective starts."""
        sim, config = self.sim, self.sim.hardware.collectives
        start_ps = sim.env.now
        if config.launch_us:
            yield sim.wait(config.launch_us * US)
        yield from self._wait_for_hidden()
        count_collective(sim, schedule)
        yield from Transmission(sim, self._fluid, schedule, name, 1 - config.overlap).arrive()
        if config.overlap:
            hidden = Transmission(sim, self._fluid, schedule, name, config.overlap)
            self._hidden_collective = hidden, sim.env.process(hidden.arrive())
        sim.counters["time", name, "collectives"] += sim.env.now - start_ps

    def end_collectives(self) -> Process:
        """A step's result is there only when its last collective has ended."""
        if self._hidden_collective:
            start_ps, name = self.sim.env.now, self._hidden_collective[0].name
            yield from self._wait_for_hidden()
            self.sim.counters["time", name, "collectives"] += self.sim.env.now - start_ps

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

    def _wait_for_hidden(self) -> Process:
        if self._hidden_collective:
            hidden, arrived = self._hidden_collective
            hidden.need_now()
            yield arrived

    def _flow_through_banks(self, job: Job) -> Flow | None:
        demands, first_chip = job.transfer.demands, self.chips[0].number
        chip_bytes = sum(sum(demand.bytes_by_cause.values()) for demand in demands)
        uses = {
            BankName(first_chip, demand.bank): Use(demand.total_ps, sum(demand.bytes_by_cause.values()) or chip_bytes)
            for demand in demands
        }
        busy_ps = int(max((demand.total_ps for demand in demands), default=0))
        return self._fluid.start(uses, busy_ps) if busy_ps else None

    def _wait_for_banks(self, name: str, flow: Flow) -> Process:
        """The chips have run the job as if alone. It ends only when its share of the banks has served it."""
        start_ps = flow.needed_ps = self.sim.env.now
        yield flow.done
        self.sim.counters["time", name, "kv_copies"] += self.sim.env.now - start_ps

    def _meet_errors(self, job: Job) -> Process:
        sim, hbm = self.sim, self.sim.hardware.hbm
        assert sim.random is not None
        size_bytes = sum(sum(demand.bytes_by_cause.values()) for demand in job.transfer.demands)
        expected = size_bytes * job.share * self._size * ecc.errors_per_byte(hbm) * sim.error_scale
        if errors := int(sim.random.poisson(min(expected, ecc.MOST_EXPECTED))):
            yield from self._spend(job.name, "ecc", ecc.correct(hbm, errors, sim.random, sim.counters))

    def _spend(self, name: str, cause: str, time_ps: float) -> Process:
        yield self.sim.wait(time_ps)
        self.sim.counters["time", name, cause] += round(time_ps)
