"""Runs a few descriptors on the node's own host, CAR and MXUs, and keeps all that they record."""

from collections.abc import Sequence
from typing import NamedTuple

import simpy

from v7xsim.config.hardware import Hardware
from v7xsim.hardware.dispatch.car import Car
from v7xsim.hardware.dispatch.host import Instruction
from v7xsim.hardware.fabric.plugin_topology import chosen_plugin
from v7xsim.hardware.group import ChipGroup
from v7xsim.hardware.simulation import Condition, Process, Simulation
from v7xsim.hardware.state import NodeState
from v7xsim.metrics.recorder import Recorder, Slice
from v7xsim.runtime.bringup import bring_up
from v7xsim.teach.program import Order
from v7xsim.units import US

EXPERT = 7  # the write-up's example


class Recording(NamedTuple):
    hardware: Hardware
    temperature_c: float
    condition: Condition
    orders: Sequence[Order]
    slices: list[Slice]


def record(hardware: Hardware, orders: Sequence[Order], temperature_c: float, silent: bool | None = None) -> Recording:
    """Nothing is drawn at random. When `silent` is given, either way, the host doubts the CAR and may test it."""
    chosen_plugin(hardware.topology)  # no lesson crosses a link, so a mistyped kind would go unseen
    bring_up(hardware, has_experts=False)
    recorder, condition = Recorder(), NodeState(hardware, temperature_c).condition()
    sim = Simulation(simpy.Environment(), hardware, condition, recorder=recorder)
    group = ChipGroup(sim, range(hardware.topology.chips))
    assert isinstance(group.queue, Car)
    group.queue.arbiter.silent = bool(silent)
    program = sim.env.process(group.host.run(_instruction(group, order) for order in orders))
    if silent is not None and hardware.car.health_check:
        sim.env.process(_test_after(program, group))
    sim.env.run()
    return Recording(hardware, temperature_c, condition, orders, recorder.slices)


def _instruction(group: ChipGroup, order: Order) -> Instruction:
    buffers = order.src, order.dst
    if order.kind == "route":
        return Instruction(order.opcode, lambda _: group.experts.remap([EXPERT], entries=1), buffers, False)
    return Instruction(order.opcode, group.run_instruction, buffers, needs_predecessor=order.kind == "load")


def _test_after(program: simpy.Event, group: ChipGroup) -> Process:
    """The test follows the program's reply, or goes once that is a microsecond overdue."""
    yield program | group.sim.wait(2 * group.host.latency_ps + US)
    yield from group.host.check_health(group.run_instruction)
