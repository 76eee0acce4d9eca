"""Lowers operators to descriptors, one each, and runs them on a chip group."""

from collections.abc import Callable, Iterable

import simpy

from v7xsim.hardware.dispatch.descriptor import Descriptor
from v7xsim.hardware.dispatch.host import Instruction
from v7xsim.hardware.fabric.planner import Planner
from v7xsim.hardware.fluid import Fluid
from v7xsim.hardware.group import ChipGroup
from v7xsim.hardware.simulation import Process, Simulation
from v7xsim.models.operators import Collective, Kernel, Operator
from v7xsim.runtime.program import Program
from v7xsim.units import US


class Launcher:
    def __init__(
        self,
        sim: Simulation,
        program: Program,
        planner: Planner,
        fluid: Fluid | None = None,
        one_for_all: bool = False,
    ) -> None:
        self.sim = sim
        self._program = program
        self._planner = planner
        self.group = ChipGroup(
            sim,
            program.stage.chips,
            fluid,
            shares_banks=program.shares_banks and fluid is not None,
            one_for_all=one_for_all,
            graph_capture=program.software.graph_capture,
            experts_overlap=bool(program.expert_layout and program.expert_layout.overlap),
        )

    def run(self, blocks: Iterable[tuple[list[Operator], int]]) -> Process:
        *instructions, last = [item for operators, times in blocks for item in self.lower(operators) * times]

        def work_to_the_end(descriptor: Descriptor) -> Process:
            yield from last.work(descriptor)
            yield from self.group.end_collectives()

        yield from self.send([*instructions, last._replace(work=work_to_the_end)])

    def send(self, instructions: list[Instruction], gate: simpy.Event | None = None) -> Process:
        yield from self.group.host.run(instructions, gate)

    def lower(self, operators: Iterable[Operator]) -> list[Instruction]:
        instructions, position = [], 0
        for operator in operators:
            instructions.append(Instruction(operator.name, self._work(operator, position)))
            # Attention works in place, so the other buffers keep their banks whether or not a step has it.
            position += isinstance(operator, Kernel) and operator.kind != "attention"
        return instructions

    def _work(self, operator: Operator, position: int) -> Callable[[Descriptor], Process]:
        hardware, group, name = self.sim.hardware, self.group, operator.name
        if isinstance(operator, Kernel):
            jobs = [self._program.job(name, part, position, operator.speedup) for part in operator.parts]
            fixed_ps = getattr(hardware.kernel, f"{operator.kind}_us") * US / operator.speedup
            return lambda _: group.run_kernel(name, jobs, fixed_ps)
        if isinstance(operator, Collective):
            network = self._planner.network(self.sim.condition)
            schedule = self._planner.collective(network, operator.kind, self._teams(operator), operator.size_bytes)
            return lambda _: group.run_collective(name, schedule)
        return lambda _: group.run_route(operator)

    def _teams(self, collective: Collective) -> tuple[tuple[int, ...], ...]:
        """Tokens go to their experts among the chips that hold the same slice of different experts."""
        chips = self._program.stage.chips
        slices = len(chips) // self._program.shard.expert if collective.kind == "all_to_all" else 1
        return tuple(chips[first::slices] for first in range(slices))
