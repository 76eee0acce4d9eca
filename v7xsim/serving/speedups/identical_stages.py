"""Finds stages that have the same layers and the same wiring, so that they can share one set of probes."""

from collections.abc import Iterator

from v7xsim.config.plugins import REGISTERED
from v7xsim.hardware.fabric.graph.network import Network
from v7xsim.hardware.fabric.graph.usable_subgraph import UsableSubgraph
from v7xsim.metrics.counters import Key
from v7xsim.metrics.statistics import Renamed
from v7xsim.runtime.deployment import Deployment
from v7xsim.runtime.program import Program


def find_identical_stages(deployment: Deployment) -> Iterator[tuple[Program, tuple[Program, Renamed]]]:
    """Yields each program that is identical to an earlier one, that earlier program, and the pairs of matching links.

    A replica without a pipeline is one stage. Only the last stage of a pipeline has the output head, which does not
    count as a difference. Call this only if the run has no faults.
    """
    planner, hardware = deployment.planner, deployment.scenario.hardware
    node_chips = hardware.topology.chips
    # With any of these, a chip's behaviour can depend on its number, so equal wiring proves nothing.
    if hardware.stragglers or hardware.kv.mirror or hardware.collectives.all_reduce in REGISTERED["all_reduce"]:
        return
    network, firsts = planner.network(deployment.idle_condition), dict[object, tuple[Program, UsableSubgraph | None]]()
    for instance in deployment.instances:
        for program in instance.programs:
            chips, role, links = program.stage.chips, instance.replica.role, None
            if min(chips) // node_chips != max(chips) // node_chips:
                continue
            pairs = tuple(chip // 2 - chips[0] // 2 for chip in chips)
            if len(chips) > 1:
                links = planner.communicator(network, tuple(chips)).usable_subgraph
            key = role, program.stage.layers, pairs, links and links.wiring
            first, first_links = firsts.setdefault(key, (program, links))
            if first is not program:
                names = (_counter_keys(network, each) for each in (first_links, links) if each)
                yield program, (first, tuple(zip(*names, strict=True)))


def _counter_keys(network: Network, subgraph: UsableSubgraph) -> list[Key]:
    """Returns the keys under which the bytes of a subgraph's links, and of its switches with a limit, are counted."""
    links = [network.resources[link] for link in subgraph.links]
    tail_names = {int(tail): link[0] for tail, link in zip(subgraph.tails, links, strict=True)}
    switches = [(tail_names[switch], tail_names[switch]) for switch in subgraph.limits if switch in tail_names]
    return [("link", *resource) for resource in links + switches]
