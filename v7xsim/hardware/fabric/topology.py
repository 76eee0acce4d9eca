"""Every topology as a plain list of two-way links."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from v7xsim.config.hardware import Hardware
from v7xsim.errors import InputError
from v7xsim.hardware.simulation import Endpoint


class Wire(NamedTuple):
    a: Endpoint
    b: Endpoint
    bandwidth_gb_s: float  # each way
    latency_ns: float


def wires(hardware: Hardware) -> list[Wire]:
    topology = hardware.topology
    if topology.kind == "ring-tree":
        return list(_ring_tree(hardware))
    if topology.kind == "custom":
        return _custom(hardware)
    chips = range(topology.chips)
    ends: list[tuple[Endpoint, Endpoint]]
    if topology.kind == "switch":
        ends = [(chip, "switch") for chip in chips]
    elif topology.kind == "mesh":
        ends = list(itertools.combinations(chips, 2))
    elif topology.kind == "ring":
        ends = list(_torus((topology.chips,)))
    else:
        ends = list(_torus(topology.dimensions or _near_equal_sides(topology.chips, topology.axes)))
    ports = sum(end.count(0) for end in ends)
    bandwidth_gb_s = topology.link_bandwidth_gb_s or topology.chip_bandwidth_gb_s / max(ports, 1)
    return [Wire(a, b, bandwidth_gb_s, topology.link_latency_ns) for a, b in ends]


def _ring_tree(hardware: Hardware) -> Iterator[Wire]:
    topology, host = hardware.topology, hardware.host
    for chip in range(0, topology.chips - 1, 2):
        yield Wire(chip, chip + 1, topology.pair_bandwidth_gb_s, topology.pair_latency_ns)
    for chip in range(topology.chips):
        yield Wire(chip, "host", host.bandwidth_gb_s, host.latency_ns)
    if topology.inter_pair_bandwidth_gb_s:
        # Each chip reaches its counterpart in the next pair, which makes two rings.
        for side in (0, 1):
            ring = range(side, topology.chips, 2)
            for index in range(len(ring) if len(ring) > 2 else len(ring) - 1):
                after = ring[(index + 1) % len(ring)]
                yield Wire(ring[index], after, topology.inter_pair_bandwidth_gb_s, topology.link_latency_ns)


def _torus(sides: tuple[int, ...]) -> Iterator[tuple[int, int]]:
    """On a side of 2 the way round doubles the one link."""
    for chip in range(math.prod(sides)):
        stride = 1
        for side in sides:
            position = chip // stride % side
            if side > 1:
                yield chip, chip + ((position + 1) % side - position) * stride
            stride *= side


def _near_equal_sides(chips: int, axes: int) -> tuple[int, ...]:
    if axes == 1:
        return (chips,)
    side = max(side for side in range(1, chips + 1) if chips % side == 0 and side**axes <= chips)
    return side, *_near_equal_sides(chips // side, axes - 1)


def _custom(hardware: Hardware) -> list[Wire]:
    topology = hardware.topology
    for index, link in enumerate(topology.links):
        if link.a == link.b:
            raise InputError(f"hardware.topology.links[{index}] joins {link.a!r} to itself. Remove it.")
        for end in (link.a, link.b):
            if isinstance(end, int) and not 0 <= end < topology.chips:
                raise InputError(
                    f"hardware.topology.links[{index}] names chip {end}, but the chips are 0 to "
                    f"{topology.chips - 1}. Number them from 0, raise hardware.topology.chips, or give a switch a name."
                )
    return [Wire(link.a, link.b, link.bandwidth_gb_s, link.latency_ns) for link in topology.links]
