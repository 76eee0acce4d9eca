"""Finds stages that have the same layers and the same wiring, so that they can share one set of probes."""

from collections.abc import Iterator

from v7xsim.config.hardware import Hardware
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
    firsts: dict[object, tuple[Program, list[Key]]] = {}
    for instance in deployment.instances:
        for program in instance.programs:
            chips = program.stage.chips
            if _depends_on_chip_numbers(program.hardware) or len(set(map(deployment.node_of, chips))) > 1:
                continue
            wiring, counter_keys = None, []
            if len(chips) > 1:
                planner = deployment.planner.of_chip(chips[0])
                network = planner.network(deployment.idle_condition)
                subgraph = planner.communicator(network, tuple(chips)).usable_subgraph
                wiring, counter_keys = subgraph.wiring, _counter_keys(network, subgraph)
            pairs = tuple(chip // 2 - chips[0] // 2 for chip in chips)
            key = instance.replica.role, program.stage.layers, pairs, wiring
            first, first_keys = firsts.setdefault(key, (program, counter_keys))
            if first is not program:
                yield program, (first, tuple(zip(first_keys, counter_keys, strict=True)))


def _depends_on_chip_numbers(hardware: Hardware) -> bool:
    """Whether a chip's behaviour can depend on its number, so that equal wiring proves nothing."""
    has_plugin = hardware.collectives.all_reduce in REGISTERED["all_reduce"]
    return bool(hardware.stragglers or hardware.kv.mirror or has_plugin)


def _counter_keys(network: Network, subgraph: UsableSubgraph) -> list[Key]:
    """Returns the keys under which the bytes of a subgraph's links, and of its switches with a limit, are counted."""
    links = [network.resources[link] for link in subgraph.links]
    tail_names = {int(tail): link[0] for tail, link in zip(subgraph.tails, links, strict=True)}
    switches = [(tail_names[switch], tail_names[switch]) for switch in subgraph.limits if switch in tail_names]
    return [("link", *resource) for resource in links + switches]
