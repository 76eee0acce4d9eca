"""What a topology costs and offers, so that designs can be compared at equal cost."""

import itertools
from collections.abc import Iterator

from v7xsim.config.hardware import Hardware
from v7xsim.hardware.fabric.topology import Wire, wires
from v7xsim.hardware.simulation import Endpoint
from v7xsim.metrics.record import Fabric

EXACT_BISECTION_CHIPS = 10


def describe_fabric(hardware: Hardware) -> Fabric:
    """Ports are link ends on chips. Bandwidths are one way."""
    links, chips = wires(hardware), hardware.topology.chips
    return Fabric(
        kind=hardware.topology.kind,
        chips=chips,
        ports=sum(isinstance(end, int) for link in links for end in link[:2]),
        total_bandwidth_gb_s=sum(link.bandwidth_gb_s for link in links),
        bisection_bandwidth_gb_s=min((_cut_gb_s(links, half) for half in _halves(chips)), default=0.0),
    )


def _halves(chips: int) -> Iterator[set[Endpoint]]:
    """Every half of a small node. Of a large one, the halves along each stride, which cover tori."""
    if 1 < chips <= EXACT_BISECTION_CHIPS:
        yield from map(set, itertools.combinations(range(chips - 1 + chips % 2), chips // 2))
    elif chips > 1:
        for period in range(2, chips + 1):
            if chips % period == 0:
                yield set(sorted(range(chips), key=lambda chip: chip % period)[: chips // 2])


def _cut_gb_s(links: list[Wire], half: set[Endpoint]) -> float:
    def across(side: set[Endpoint]) -> float:
        return sum(link.bandwidth_gb_s for link in links if (link.a in side) != (link.b in side))

    # Each switch goes to the side where it cuts less.
    switches = sorted({end for link in links for end in link[:2] if isinstance(end, str)})
    for switch in switches * 2:
        half = min(half, half ^ {switch}, key=across)
    return across(half)
