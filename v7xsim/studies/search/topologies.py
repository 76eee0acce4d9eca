"""Ranks topologies with equal link budgets by the least time that the workload's collectives take on each."""

import math
import re
from collections import Counter
from collections.abc import Iterator

import numpy as np

from v7xsim.config.loading import load_scenario
from v7xsim.config.scenario import Scenario
from v7xsim.config.section import LARGEST, SMALLEST
from v7xsim.counts import check_count
from v7xsim.errors import InputError
from v7xsim.hardware.fabric.collectives.planner import Planner
from v7xsim.hardware.fabric.graph.topology import Wire, node_graph
from v7xsim.models.operators import Collective
from v7xsim.randomness import stream
from v7xsim.runtime.deployment import Deployment
from v7xsim.runtime.program import Program
from v7xsim.serving.runs.single_step import instance_for
from v7xsim.studies.search.record import RankedGraph
from v7xsim.studies.search.space import Values
from v7xsim.studies.search.static_estimate import WorkloadSummary
from v7xsim.units import MS

RING_TREE = "ring-tree"
SIMULATED = 4  # this many proposed graphs are simulated, besides the ring-tree and the scenario's own graph
FEWEST_CHIPS, MOST_CHIPS = 3, 64
_USUAL_BATCH = 32
_KEY = "hardware.topology."


def ranked_graphs(scenario: Scenario, ports: int, link_gb_s: float | None) -> list[RankedGraph]:
    """Returns graphs for one node, with the most promising first.

    `link_gb_s` is the bandwidth of all of a chip's ports together. By default it is what a chip has in the scenario.
    """
    topology = scenario.hardware.topology
    check_count("ports", ports, 2, MOST_CHIPS)
    if not FEWEST_CHIPS <= topology.chips <= MOST_CHIPS:
        raise InputError(
            f"A topology search takes nodes of {FEWEST_CHIPS} to {MOST_CHIPS} chips, and hardware.topology.chips is "
            f"{topology.chips:,}. Repeat a smaller node with hardware.cluster.nodes."
        )
    if link_gb_s is not None and not SMALLEST * 1e3 <= link_gb_s <= LARGEST / 1e3:
        raise InputError(f"--link-gb-s is {link_gb_s:g}, but must be from {SMALLEST * 1e3:g} to {LARGEST / 1e3:,.0f}.")
    budget_gb_s = link_gb_s or _chip_gb_s(scenario) * topology.link_scale
    workload = WorkloadSummary.of(scenario.workload, scenario.seed)
    references = dict(_reference_graphs(scenario, budget_gb_s))
    proposed = {name: each for name, each in _proposed_graphs(scenario, ports, budget_gb_s) if name not in references}
    graphs = [_ranked(name, values, scenario, workload) for name, values in (references | proposed).items()]
    graphs = [each for each in graphs if each.ports <= ports]
    graphs.sort(key=promise)
    chosen = [*references, *[each.name for each in graphs if each.name in proposed][:SIMULATED]]
    return [each.model_copy(update={"is_simulated": each.name in chosen}) for each in graphs]


def graph_stem(name: str) -> str:
    """The name of a graph's saved scenario and drawing, without the suffix."""
    return "topology-" + re.sub(r"\W+", "-", name)[:100]


def promise(graph: RankedGraph) -> tuple[float, float]:
    """A key that sorts the most promising graph first: its bound, to three figures, and then its hops."""
    return float(f"{graph.bound_ms:.3g}"), graph.mean_hops


def is_proposed(graph: RankedGraph) -> bool:
    """Whether the search made this graph. The others are the ring-tree and the scenario's own graph."""
    return graph.values.get(f"{_KEY}kind") not in (None, RING_TREE)


def _reference_graphs(scenario: Scenario, budget_gb_s: float) -> Iterator[tuple[str, Values]]:
    """The ring-tree and the scenario's own graph, scaled to the budget. The network between nodes stays as it is."""
    topology, nic_gb_s = scenario.hardware.topology, scenario.hardware.cluster.nic_gb_s
    own = {"your graph" if topology.kind == "custom" else topology.kind: Values()}
    for name, values in (own | {RING_TREE: {f"{_KEY}kind": RING_TREE}}).items():
        scale = budget_gb_s / _chip_gb_s(load_scenario(scenario, values))
        values = values | _scaled(scale, nic_gb_s * topology.link_scale, scenario)
        yield name, values


def _proposed_graphs(scenario: Scenario, ports: int, budget_gb_s: float) -> Iterator[tuple[str, Values]]:
    from v7xsim.studies.search.candidate_graphs import propose

    topology = scenario.hardware.topology
    shared = _scaled(1.0, scenario.hardware.cluster.nic_gb_s * topology.link_scale, scenario)
    switch = {"kind": "switch", "chip_bandwidth_gb_s": budget_gb_s, "link_bandwidth_gb_s": 0.0}
    yield "switch", shared | {_KEY + key: value for key, value in switch.items()}
    for name, graph in propose(topology.chips, ports, stream(scenario.seed, "graphs")).items():
        links = [
            {"a": a, "b": b, "bandwidth_gb_s": edge["share"] * budget_gb_s, "latency_ns": topology.link_latency_ns}
            for a, b, edge in graph.edges(data=True)
        ]
        yield name, shared | {f"{_KEY}kind": "custom", f"{_KEY}links": links}


def _scaled(scale: float, nic_gb_s: float, scenario: Scenario) -> Values:
    """The overrides that scale the links inside a node, and let the graph use its fastest all-reduce."""
    values = {f"{_KEY}link_scale": scale, "hardware.collectives.all_reduce": "auto"}
    return values | ({"hardware.cluster.nic_gb_s": nic_gb_s / scale} if scenario.hardware.cluster.nodes > 1 else {})


def _ranked(name: str, values: Values, scenario: Scenario, workload: WorkloadSummary) -> RankedGraph:
    import networkx as nx

    design = load_scenario(scenario, values)
    Planner(design.hardware).require_connected()
    wires, chips = node_graph(design.hardware).wires, range(design.hardware.topology.chips)
    hops = dict(nx.all_pairs_shortest_path_length(nx.Graph([wire[:2] for wire in wires])))
    return RankedGraph(
        name=name,
        values=values,
        ports=max(Counter(chip for chip, _ in _ports(wires)).values()),
        mean_hops=float(np.mean([hops[a][b] for a in chips for b in chips if a != b])),
        bound_ms=_collectives_bound_ms(design, workload),
        is_simulated=False,
    )


def _collectives_bound_ms(scenario: Scenario, workload: WorkloadSummary) -> float:
    """The least time for the collectives of the mean request: those of its prompt, and its share of its decode steps.

    The banks are made huge here, because the bound does not depend on whether the model fits.
    """
    deployment = Deployment(load_scenario(scenario, {"hardware.hbm.bank_capacity_gb": 1e6}))
    scheduler, planner, prompt = scenario.scheduler, deployment.planner, float(np.mean(workload.prompts))
    chunk = math.ceil(min(prompt, scheduler.max_batch_tokens))
    batch = min(scenario.workload.concurrency or _USUAL_BATCH, scheduler.max_batch_size)
    prefiller, decoder = instance_for(deployment, "prefill"), instance_for(deployment, "decode")
    steps = (
        (prefiller, prefiller.uniform_shape("prefill", 1, chunk), prompt / chunk),
        (decoder, decoder.uniform_shape("decode", batch, math.ceil(prompt)), workload.mean_output / batch),
    )
    return sum(
        count * times * _least_ps(planner, program, each) / MS
        for instance, shape, count in steps
        for program in instance.programs
        if len(program.stage.chips) > 1
        for operators, times in program.layers(shape)
        for each in operators
        if isinstance(each, Collective)
    )


def _least_ps(planner: Planner, program: Program, collective: Collective) -> float:
    """The least time for one collective. An exchange with the experts counts as an all-to-all of each token, once."""
    if collective.kind == "mirror":
        return 0.0
    op = "all_to_all" if collective.kind == "dispatch" or collective.kind == "combine" else collective.kind
    groups = [chips for chips in program.communicator_chips(collective) if len(chips) > 1]
    return max(
        planner.communicator(planner.network(), chips).bounds.time_ps(op, collective.size_bytes) for chips in groups
    )


def _chip_gb_s(scenario: Scenario) -> float:
    """The mean bandwidth of a chip's links inside the node, before `link_scale` is applied."""
    return sum(gb_s for _, gb_s in _ports(node_graph(scenario.hardware).wires)) / scenario.hardware.topology.chips


def _ports(wires: list[Wire]) -> list[tuple[int, float]]:
    """The chip and the bandwidth of each end of a wire that is on a chip."""
    return [(end, wire.bandwidth_gb_s) for wire in wires for end in wire[:2] if isinstance(end, int)]
