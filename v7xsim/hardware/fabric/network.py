"""One-way links and the routes over them, for one state of the links."""

from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from v7xsim.config.hardware import Hardware
from v7xsim.hardware.fabric.topology import wires
from v7xsim.hardware.simulation import Endpoint
from v7xsim.units import NS, ps_per_byte

LinkName = tuple[Endpoint, Endpoint]
Message = tuple[int, int, float]  # from chip, to chip, bytes
Rounds = Sequence[Sequence[Message]]


class Link(NamedTuple):
    bandwidth_gb_s: float
    ps_per_byte: float
    latency_ps: float


class LinkUse(NamedTuple):
    link: LinkName
    first_ps: float
    last_ps: float
    size_bytes: float


class Schedule(NamedTuple):
    """What some rounds of messages do to idle links."""

    duration_ps: float
    uses: list[LinkUse]
    cross_pair_bytes: float


class Network:
    def __init__(self, hardware: Hardware, link_rates: Iterable[tuple[Endpoint, Endpoint, float]] = ()) -> None:
        self.chips = hardware.topology.chips
        rates: dict[frozenset[Endpoint], float] = defaultdict(lambda: 1.0)
        for a, b, share in link_rates:
            rates[frozenset((a, b))] *= share
        self.links: dict[LinkName, Link] = {}
        for wire in wires(hardware):
            if rate := rates[frozenset((wire.a, wire.b))]:
                for name in ((wire.a, wire.b), (wire.b, wire.a)):
                    beside_gb_s = self.links[name].bandwidth_gb_s if name in self.links else 0
                    bandwidth_gb_s = wire.bandwidth_gb_s * rate + beside_gb_s
                    cost = ps_per_byte(bandwidth_gb_s * hardware.topology.link_efficiency)
                    self.links[name] = Link(bandwidth_gb_s, cost, wire.latency_ns * NS)
        self._neighbours: dict[Endpoint, list[Endpoint]] = defaultdict(list)
        for a, b in sorted(self.links, key=lambda name: (isinstance(name[1], str), name[1])):
            self._neighbours[a].append(b)
        self._hops_to: dict[int, dict[Endpoint, int]] = {}
        self._routes: dict[tuple[int, int], list[tuple[LinkName, Link]]] = {}

    def unreachable(self, chips: Sequence[int]) -> list[int]:
        return [chip for chip in chips if chip not in self._hops(chips[0])]

    def route(self, source: int, target: int) -> list[tuple[LinkName, Link]]:
        """The fewest hops. Of equal choices the faster link wins, and ties are spread by the chips' numbers."""
        if (source, target) not in self._routes:
            hops, path = self._hops(target), []
            here: Endpoint = source
            while here != target:
                closer = [(here, there) for there in self._neighbours[here] if hops[there] < hops[here]]
                fastest_gb_s = max(self.links[name].bandwidth_gb_s for name in closer)
                closer = [name for name in closer if self.links[name].bandwidth_gb_s == fastest_gb_s]
                name = closer[(source + target) // 2 % len(closer)]
                path.append((name, self.links[name]))
                here = name[1]
            self._routes[source, target] = path
        return self._routes[source, target]

    def schedule(self, rounds: Rounds) -> Schedule:
        """Plays the rounds out. A chip sends once it has all of the last round; each link serves in order."""
        ready_ps: dict[int, float] = defaultdict(float)
        uses: dict[LinkName, list[float]] = {}
        cross_pair_bytes = 0.0
        for messages in rounds:
            sent_ps = ready_ps.copy()
            for source, target, size_bytes in messages:
                head_ps = tail_ps = sent_ps[source]
                for name, link in self.route(source, target):
                    use = uses.setdefault(name, [head_ps, 0.0, 0.0])
                    # Cut-through: a message goes on as its head arrives, and cannot outrun its tail.
                    head_ps = max(head_ps, use[1])
                    use[1] = max(head_ps + size_bytes * link.ps_per_byte, tail_ps)
                    use[2] += size_bytes
                    head_ps, tail_ps = head_ps + link.latency_ps, use[1] + link.latency_ps
                ready_ps[target] = max(ready_ps[target], tail_ps)
                cross_pair_bytes += size_bytes * (source // 2 != target // 2)
        listed = [LinkUse(name, *use) for name, use in uses.items()]
        return Schedule(max(ready_ps.values(), default=0.0), listed, cross_pair_bytes)

    def _hops(self, target: int) -> dict[Endpoint, int]:
        # A plain breadth-first search: importing a graph library would cost more than a short run.
        if target not in self._hops_to:
            hops: dict[Endpoint, int] = {target: 0}
            frontier: deque[Endpoint] = deque([target])
            while frontier:
                here = frontier.popleft()
                for there in self._neighbours[here]:
                    if there not in hops:
                        hops[there] = hops[here] + 1
                        frontier.append(there)
            self._hops_to[target] = hops
        return self._hops_to[target]
