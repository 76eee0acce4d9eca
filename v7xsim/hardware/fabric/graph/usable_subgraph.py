"""The part of the network that one group's collectives may use."""

from collections.abc import Collection, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from v7xsim.hardware.fabric.graph.arrays import Floats, Ints
from v7xsim.hardware.fabric.graph.network import Network
from v7xsim.hardware.fabric.routing.routes import Routes

_MOST_SPARE_ENDPOINTS = 64


class UsableSubgraph(NamedTuple):
    """A group's chips, called its members, and the relays and links that they may use.

    A relay is a switch or a chip outside the group. It forwards data, but never copies or sums them. The endpoints are
    renumbered so that the members come first.
    """

    members: int  # how many there are
    endpoints: int  # the number of members and relays
    links: Ints  # the links' indices in the whole network; each link is next to its reverse
    tails: Ints
    heads: Ints
    ps_per_byte: Floats
    latency_ps: Floats
    limits: dict[int, float]  # picoseconds for a byte to pass each switch that has a limit

    @property
    def wiring(self) -> Hashable:
        """A key that is equal for two subgraphs if they differ only in where they lie in their networks."""
        columns = (each.tobytes() for each in (self.tails, self.heads, self.ps_per_byte, self.latency_ps))
        return self.members, self.endpoints, *columns, *self.limits.items()

    def links_between_members(self) -> Ints:
        """The links that lie on some path from one member to another. A relay in a dead end carries no data."""
        if self.endpoints - self.members <= 1:
            return self.links
        import networkx as nx

        # With one more node that is linked to every member, each such path becomes a cycle through that node.
        graph = nx.Graph(zip(self.tails.tolist(), self.heads.tolist(), strict=True))
        graph.add_edges_from((-1, member) for member in range(self.members))
        on_paths = [end for block in nx.biconnected_components(graph) if -1 in block for end in block]
        return self.links[np.isin(self.tails, on_paths) & np.isin(self.heads, on_paths)]


def usable_subgraph_of_group(
    route_choices: Sequence[Routes], chips: Ints, busy_chips: Collection[int]
) -> UsableSubgraph:
    """Takes everything on the routes between the chips, and also the switches and idle chips of their nodes."""
    network = route_choices[0].network
    is_usable = np.full(len(network.endpoints), len(chips) == network.chips)
    if not is_usable.all():
        nodes = sorted(set((chips // network.node_chips).tolist()))
        node_mates = [node * network.node_chips + place for node in nodes for place in range(network.node_chips)]
        switches = {network.index_of[family[chip]] for family in network.graph.families for chip in node_mates}
        spare = [chip for chip in node_mates if chip not in busy_chips]
        spare += [end for end in switches if any(not network.between_nodes[link] for link, _ in network.leaving[end])]
        if len(spare) <= _MOST_SPARE_ENDPOINTS:
            is_usable[spare] = True
        sources, targets = np.repeat(chips, len(chips)), np.tile(chips, len(chips))
        for routes in route_choices:
            is_usable[network.heads[routes.loads(sources, targets, np.ones(len(sources))) > 0]] = True
    is_usable[chips] = False
    return subgraph_of(network, chips, _in_order(network, chips, np.flatnonzero(is_usable)))


def _in_order(network: Network, chips: Ints, relays: Ints) -> Ints:
    """Sorts the relays by how they are linked, so that their names cannot decide between equally good trees."""
    marks = {chip: rank + 1 for rank, chip in enumerate(chips.tolist())} | dict.fromkeys(relays.tolist(), 0)
    for _ in range(2 if len(relays) <= _MOST_SPARE_ENDPOINTS else 0):
        marks |= {
            relay: hash(
                tuple(
                    sorted(
                        (marks[head], network.bandwidth_gb_s[link], network.latency_ps[link])
                        for link, head in network.leaving[relay]
                        if head in marks
                    )
                )
            )
            for relay in relays.tolist()
        }
    return np.array(sorted(relays.tolist(), key=marks.__getitem__), np.int64)


def subgraph_of(network: Network, chips: Ints, relays: Ints) -> UsableSubgraph:
    """The subgraph that has these members and relays, and all the links between them."""
    local = np.full(len(network.endpoints), -1)
    local[np.concatenate([chips, relays])] = np.arange(len(chips) + len(relays))
    tails, heads = local[network.tails], local[network.heads]
    links = np.flatnonzero((tails >= 0) & (heads >= 0))
    links = links[np.lexsort((tails[links], np.maximum(tails, heads)[links], np.minimum(tails, heads)[links]))]
    limits = zip(local[network.limited].tolist(), network.ps_per_byte[len(tails) :].tolist(), strict=True)
    return UsableSubgraph(
        len(chips),
        len(chips) + len(relays),
        links,
        tails[links],
        heads[links],
        network.ps_per_byte[links],
        network.latency_ps[links],
        {switch: ps for switch, ps in sorted(limits) if switch >= 0},
    )
