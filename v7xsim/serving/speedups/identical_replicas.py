"""Finds replicas that have the same program and the same wiring, so that they can share one set of probes."""

from collections.abc import Iterator

from v7xsim.config.plugins import REGISTERED
from v7xsim.hardware.fabric.graph.network import Network
from v7xsim.hardware.fabric.graph.usable_subgraph import UsableSubgraph
from v7xsim.metrics.counters import Key
from v7xsim.metrics.statistics import Renamed
from v7xsim.runtime.deployment import Deployment
from v7xsim.runtime.program import Program


def find_identical_replicas(deployment: Deployment) -> Iterator[tuple[Program, Program, Renamed]]:
    """Yields each program that is identical to an earlier one, that earlier program, and the pairs of matching links.

    Call it only if the run has no faults.
    """
    planner, hardware = deployment.planner, deployment.scenario.hardware
    node_chips = hardware.topology.chips
    # With any of these, a chip's behaviour can depend on its number, so equal wiring proves nothing.
    if hardware.stragglers or hardware.kv.mirror or hardware.collectives.all_reduce in REGISTERED["all_reduce"]:
        return
    network, firsts = planner.network(deployment.idle_condition), dict[object, tuple[Program, UsableSubgraph]]()
    for instance in deployment.instances:
        program, chips = instance.programs[0], instance.replica.chips
        if len(instance.programs) > 1 or len(chips) == 1 or min(chips) // node_chips != max(chips) // node_chips:
            continue
        subgraph = planner.communicator(network, tuple(chips)).usable_subgraph
        wiring = (
            each.tobytes() for each in (subgraph.tails, subgraph.heads, subgraph.ps_per_byte, subgraph.latency_ps)
        )
        pairs = tuple(chip // 2 - chips[0] // 2 for chip in chips)
        key = instance.replica.role, pairs, *wiring, *subgraph.limits.items()
        first, first_subgraph = firsts.setdefault(key, (program, subgraph))
        if first is not program:
            names = (_counter_keys(network, each) for each in (first_subgraph, subgraph))
            yield program, first, tuple(zip(*names, strict=True))


def _counter_keys(network: Network, subgraph: UsableSubgraph) -> list[Key]:
    """Returns the keys under which the bytes of a subgraph's links, and of its switches with a limit, are counted."""
    links = [network.resources[link] for link in subgraph.links]
    tail_names = {int(tail): link[0] for tail, link in zip(subgraph.tails, links, strict=True)}
    switches = [(tail_names[switch], tail_names[switch]) for switch in subgraph.limits if switch in tail_names]
    return [("link", *resource) for resource in links + switches]
