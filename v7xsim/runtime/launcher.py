"""Turns each operator into one descriptor (the hardware's unit of work), and runs them on a group of chips."""

from collections.abc import Callable, Iterable
from functools import cache

import simpy

from v7xsim.hardware.dispatch.arbiter import Arbiter
from v7xsim.hardware.dispatch.descriptor import Descriptor
from v7xsim.hardware.dispatch.host import Instruction
from v7xsim.hardware.fabric.collectives.plan import Schedule
from v7xsim.hardware.fabric.collectives.planner import Planner
from v7xsim.hardware.fluid import Fluid
from v7xsim.hardware.group import ChipGroup
from v7xsim.hardware.hbm.address import REGION_IDS, Address
from v7xsim.hardware.simulation import Condition, Process, Simulation
from v7xsim.models.operators import Collective, Kernel, Operator, Route
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.runtime.program import Program
from v7xsim.units import US, ps_per_byte


class Launcher:
    """Runs the steps of one program at event level."""

    def __init__(
        self,
        sim: Simulation,
        program: Program,
        planner: Planner,
        fluid: Fluid | None = None,
        arbiter: Arbiter | None = None,
        *,
        simulate_one_chip: bool = False,
    ) -> None:
        """If no `fluid` and `arbiter` are given, the group shares no bandwidth and no CAR with other groups."""
        self.sim = sim
        self._program = program
        self._planner = planner
        sim.condition = sim.condition.of(program.stage.chips)
        self.group = ChipGroup(
            sim,
            program.stage.chips,
            fluid,
            arbiter,
            simulate_one_chip=simulate_one_chip,
            graph_capture=program.software.graph_capture,
            experts=program.expert_layout.experts if program.expert_layout else None,
        )

    def run(self, shape: BatchShape, condition: Condition | None = None) -> Process:
        """Runs one step.

        Its experts are drawn at random if the simulation has a random source, and are typical if not.
        """
        self.group.host.replays_graph = self._program.graphs.hold(shape)
        blocks = self._program.layers(shape, condition, self.sim.random)
        instructions = [item for operators, times in blocks for item in self.lower(operators) * times]
        yield from self.send(self.to_the_end(instructions))

    def to_the_end(self, instructions: list[Instruction]) -> list[Instruction]:
        """Makes the last instruction also wait for any collective that is still running."""
        last = instructions[-1]

        def work_to_the_end(descriptor: Descriptor) -> Process:
            yield from last.work(descriptor)
            yield from self.group.end_collectives()

        return [*instructions[:-1], last._replace(work=work_to_the_end)]

    def send(self, instructions: list[Instruction], gate: simpy.Event | None = None) -> Process:
        yield from self.group.host.run(instructions, gate)

    def lower(self, operators: Iterable[Operator], only: tuple[str, ...] = ()) -> list[Instruction]:
        """Turns operators into instructions.

        If `only` is given, operators with other names are skipped, and the remaining ones keep their buffers.
        """
        is_careless, banks_at = self.group.host.is_careless, self._program.layout.buffer_banks
        return [
            Instruction(operator.name, self._work(operator), None if is_careless else _buffers(*banks_at(position)))
            for position, operator in numbered(operators, only)
        ]

    def _work(self, operator: Operator) -> Callable[[Descriptor], Process]:
        """Returns the process that runs an operator. Its activations use the banks that its descriptor names."""
        hardware, group, name, job = self.sim.hardware, self.group, operator.name, self._program.job
        if isinstance(operator, Kernel):
            fixed_ps = getattr(hardware.kernel, f"{operator.kind}_us") * US / operator.speedup

            def run_kernel(descriptor: Descriptor) -> Process:
                jobs = [job(name, part, _banks(descriptor), operator.speedup) for part in operator.parts]
                return group.run_kernel(name, jobs, fixed_ps, is_attention=operator.kind == "attention")

            return run_kernel
        if isinstance(operator, Collective):
            schedule, work = self._with_cores(self._schedule(operator), operator), operator.work
            return lambda sent: group.run_collective(
                name, schedule, job(name, work, _banks(sent), 1.0).transfer, operator.is_hidden
            )
        return lambda _: group.run_route(self._on_one_chip(operator))

    def _on_one_chip(self, route: Route) -> Route:
        """Renumbers a route's experts as one chip's remap table does. Experts go to the chips round-robin."""
        groups = self._program.shard.expert
        return route._replace(experts=tuple({expert // groups: None for expert in route.experts}))

    def _with_cores(self, schedule: Schedule, collective: Collective) -> Schedule:
        """Adds the time in which the cores of a chip exchange their parts, before or after the chips do.

        An all-reduce crosses the link between the cores twice: to sum the parts, and to share the result.
        """
        core = self.sim.hardware.tensorcore
        if core.cores == 1 or collective.kind == "mirror":
            return schedule
        crossings = 2 if collective.kind == "all_reduce" else 1
        on_chip_ps = crossings * collective.size_bytes * (1 - 1 / core.cores) * ps_per_byte(core.core_link_gb_s)
        return schedule._replace(latency_ps=schedule.latency_ps + on_chip_ps, bound_ps=schedule.bound_ps + on_chip_ps)

    def _schedule(self, collective: Collective) -> Schedule:
        program, network, size_bytes = self._program, self._planner.network(self.sim.condition), collective.size_bytes
        if collective.kind == "dispatch" or collective.kind == "combine":
            assert program.router
            chips, picks, kernel = program.stage.chips, program.router.picks, program.split.exchange
            return self._planner.exchange(network, collective.kind, chips, picks, size_bytes, kernel)
        return self._planner.collective(network, collective.kind, program.communicator_chips(collective), size_bytes)


def numbered(operators: Iterable[Operator], only: tuple[str, ...] = ()) -> list[tuple[int, Operator]]:
    """Returns each operator, or each that `only` names, with the position that decides the banks of its buffers."""
    chosen, position = [], 0
    for operator in operators:
        if not only or operator.name in only:
            chosen.append((position, operator))
        # Attention works in place, so the other operators use the same banks whether or not a step has attention.
        position += isinstance(operator, Kernel) and operator.kind != "attention"
    return chosen


@cache
def _buffers(src_bank: int, dst_bank: int) -> tuple[Address, Address]:
    return Address(REGION_IDS["activations"], src_bank), Address(REGION_IDS["activations"], dst_bank)


def _banks(descriptor: Descriptor) -> tuple[int, int]:
    return descriptor.src.bank, descriptor.dst.bank
