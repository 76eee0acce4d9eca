"""Topologies, routes and collectives, against closed forms."""

import networkx as nx
import pytest
from pytest import approx
from support import HIDDEN, LAYERS, component_simulation, hw, one_step, tiny

from v7xsim import InputError
from v7xsim.hardware.fabric import collectives
from v7xsim.hardware.fabric.cost import describe_fabric
from v7xsim.hardware.fabric.links import Links, Planner
from v7xsim.hardware.fabric.network import Network
from v7xsim.hardware.fabric.topology import wires
from v7xsim.runtime.deployment import Deployment

KINDS = ("ring-tree", "mesh", "ring", "torus", "switch")
SIZE_BYTES = 64e6


def shape(kind, chips=8, **more):
    return hw(topology__kind=kind, topology__chips=chips, **more)


def collective_ns(design, algorithm="auto", kind="all_reduce", size_bytes=SIZE_BYTES):
    hardware = tiny(design, hw(collectives__all_reduce=algorithm)).hardware
    chips = tuple(range(hardware.topology.chips))
    return Planner(hardware).collective(Network(hardware), kind, (chips,), size_bytes).duration_ps / 1000


@pytest.mark.parametrize("chips", [3, 8, 64])
@pytest.mark.parametrize("size_bytes", [1024, SIZE_BYTES])
def test_all_reduce_on_an_idle_ring_matches_the_closed_form(chips, size_bytes):
    expected_ns = 2 * (chips - 1) * (100 + size_bytes / chips / 128)
    assert collective_ns(shape("ring", chips), "ring", size_bytes=size_bytes) == approx(expected_ns)


@pytest.mark.parametrize(
    ("kind", "algorithm", "collective", "expected_ns"),
    [
        ("mesh", "direct", "all_reduce", 2 * (100 + SIZE_BYTES / 8 / (256 / 7))),
        ("mesh", "tree", "all_reduce", 2 * 3 * (100 + SIZE_BYTES / (256 / 7))),
        ("switch", "ring", "all_reduce", 14 * (200 + SIZE_BYTES / 8 / 256)),
        ("switch", "direct", "all_reduce", 2 * (200 + 7 * SIZE_BYTES / 8 / 256)),
        # Half in each pair and back; between, a ring of four through the host for each half.
        (
            "ring-tree",
            "hierarchical",
            "all_reduce",
            2 * (100 + SIZE_BYTES / 2 / 256) + 6 * (1000 + SIZE_BYTES / 8 / 63),
        ),
        ("mesh", "auto", "all_gather", 100 + SIZE_BYTES / 8 / (256 / 7)),
        ("switch", "auto", "all_to_all", 200 + 7 * SIZE_BYTES / 8 / 256),
    ],
)
def test_collectives_take_the_time_worked_by_hand(kind, algorithm, collective, expected_ns):
    assert collective_ns(shape(kind), algorithm, collective) == approx(expected_ns)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("size_bytes", [1024, SIZE_BYTES])
def test_auto_takes_the_fastest_all_reduce(kind, size_bytes):
    each_ns = [collective_ns(shape(kind), name, size_bytes=size_bytes) for name in collectives.ALL_REDUCES]
    assert collective_ns(shape(kind), "auto", size_bytes=size_bytes) == min(each_ns)


@pytest.mark.parametrize("chips", [(0, 1), (0, 1, 2), (0, 2, 4, 6), (5, 4, 1, 0, 3, 2), tuple(range(16))])
@pytest.mark.parametrize("name", collectives.ALL_REDUCES)
def test_an_all_reduce_takes_every_chips_data_to_every_chip(name, chips):
    heard, sent_bytes = {chip: {chip} for chip in chips}, 0
    for messages in collectives.ALL_REDUCES[name](chips, 1.0):
        before = {chip: set(sources) for chip, sources in heard.items()}
        for source, target, size_bytes in messages:
            heard[target] |= before[source]
            sent_bytes += size_bytes
    assert all(sources == set(chips) for sources in heard.values())
    assert sent_bytes == approx(2 * (len(chips) - 1))  # the least that any algorithm can send


@pytest.mark.parametrize("chips", [2, 3, 7, 12, 64])
@pytest.mark.parametrize("kind", KINDS)
def test_routes_are_the_shortest_paths_that_networkx_finds(kind, chips):
    hardware = tiny(shape(kind, chips)).hardware
    network, graph = Network(hardware), nx.Graph([wire[:2] for wire in wires(hardware)])
    for source in (0, chips - 1):
        hops = nx.shortest_path_length(graph, source)
        for target in set(range(chips)) - {source}:
            path = [source, *(name[1] for name, _ in network.route(source, target))]
            assert nx.is_path(graph, path)
            assert (path[-1], len(path) - 1) == (target, hops[target])


@pytest.mark.parametrize(
    ("design", "ports", "total_gb_s", "bisection_gb_s"),
    [
        (shape("ring-tree"), 16, 4 * 256 + 8 * 63, 4 * 63),
        (shape("ring-tree", topology__inter_pair_bandwidth_gb_s=100), 32, 4 * 256 + 8 * 163, 4 * 163),
        (shape("mesh"), 56, 1024, 16 * 256 / 7),
        (shape("ring"), 16, 1024, 2 * 128),
        (shape("switch"), 8, 2048, 4 * 256),
        (shape("torus", 64), 256, 128 * 64, 16 * 64),
        (shape("torus", 64, topology__axes=3, topology__link_bandwidth_gb_s=100), 384, 192 * 100, 32 * 100),
        (shape("torus", 32, topology__dimensions=[8, 4]), 128, 64 * 64, 8 * 64),
    ],
)
def test_ports_and_bandwidths_are_those_counted_by_hand(design, ports, total_gb_s, bisection_gb_s):
    fabric = describe_fabric(tiny(design).hardware)
    assert (fabric.ports, fabric.total_bandwidth_gb_s) == approx((ports, total_gb_s))
    assert fabric.bisection_bandwidth_gb_s == approx(bisection_gb_s)


def test_transfers_queue_for_a_link_that_they_share_but_not_for_its_other_direction():
    sim, links = component_simulation(), Links()
    network = Network(sim.hardware)
    ends_ps = [links.book(sim, network.schedule([[(a, b, 256_000)]]), "send") for a, b in ((0, 1), (0, 1), (1, 0))]
    assert ends_ps == approx([1_100_000, 2_100_000, 1_100_000])


def test_a_message_between_pairs_crosses_the_host_unless_they_have_a_link():
    def send_ns(*changes):
        return Network(tiny(*changes).hardware).schedule([[(0, 2, 63_000)]]).duration_ps / 1000

    assert send_ns() == approx(2 * 500 + 1000)
    assert send_ns(hw(topology__inter_pair_bandwidth_gb_s=126)) == approx(100 + 500)


@pytest.mark.parametrize("kind", ["ring-tree", "torus"])
def test_a_step_runs_on_64_chips_and_counts_the_bytes_between_pairs(kind):
    design = shape(kind, 64, collectives__all_reduce="ring")
    step = one_step(design, {"parallel.tensor": 64, "fidelity": "fast"}, model="wide")
    # Every second hop of the ring leaves a pair. The logits' all-gather adds less than one more all-reduce each way.
    one_all_reduce = 32 * 2 * 63 * HIDDEN * 2 / 64
    assert step.chips_used == 64
    assert 2 * LAYERS + 1 <= step.counters["cross_pair_bytes"] / one_all_reduce <= 2 * LAYERS + 2
    assert step.time_ms > 2 * LAYERS * 2 * 63 * 100e-6


def graph_of(edges, kind=nx.Graph, **attributes):
    graph = kind()
    graph.add_edges_from(edges, **{"bandwidth_gb_s": 128} | attributes)
    return graph


def step_on(*changes, tensor=4):
    return one_step({"parallel.tensor": tensor}, *changes, phase="prefill")


RING = [(0, 1), (1, 2), (2, 3), (3, 0)]


@pytest.mark.parametrize(
    "graph",
    [
        graph_of(RING),
        graph_of(RING).to_directed(),
        graph_of((str(a), str(b)) for a, b in RING),
        graph_of((a + 1, b + 1) for a, b in RING),
        graph_of(((0, a), (0, b)) for a, b in RING),
        graph_of(RING * 2, nx.MultiGraph, bandwidth_gb_s=64),
    ],
    ids=["plain", "directed", "read from text", "numbered from 1", "coordinates", "parallel links"],
)
def test_a_networkx_ring_gives_the_result_of_the_built_in_ring(graph):
    assert step_on({"hardware.topology": graph}) == step_on(shape("ring", 4))


def test_a_custom_graph_that_spells_out_the_ring_tree_gives_its_result():
    links = [{"a": chip, "b": chip + 1, "bandwidth_gb_s": 256} for chip in range(0, 8, 2)]
    links += [{"a": chip, "b": "host", "bandwidth_gb_s": 63, "latency_ns": 500} for chip in range(8)]
    assert step_on(shape("custom", topology__links=links), tensor=8) == step_on(tensor=8)


def test_the_order_of_ranks_decides_which_links_a_group_uses():
    in_a_pair = step_on(tensor=2)
    apart = step_on(hw(topology__rank_order=[0, 2, 1, 3, 4, 5, 6, 7]), tensor=2)
    times_ms = {row.name: row.causes_ms.get("collectives") for row in apart.operators}
    assert in_a_pair.counters["cross_pair_bytes"] == 0
    assert times_ms["all_reduce"] == approx(2 * LAYERS * 2 * (1000 + 64 * HIDDEN / 63) * 1e-6)


@pytest.mark.parametrize(
    ("design", "message"),
    [
        ({"hardware.topology": graph_of([(0, 1), (2, 3)])}, "disconnected: chip 0 cannot reach 2, 3"),
        ({"hardware.topology": graph_of([(0, 1), (1, 1)])}, "to itself"),
        ({"hardware.topology": graph_of([("left", "right")])}, "only switches"),
        ({"hardware.topology": graph_of([(0, (1, 2))])}, "cannot be sorted"),
        ({"hardware.topology": nx.cycle_graph(4)}, r"links\[0\].bandwidth_gb_s is missing"),
        (shape("custom", 2, topology__links=[{"a": 0, "b": 2, "bandwidth_gb_s": 1}]), "names chip 2"),
        (shape("torus", topology__dimensions=[3, 3]), "must multiply to chips"),
        (shape("ring", 65), "hardware.topology.chips"),
        (hw(topology__rank_order=[0, 0]), "rank_order"),
    ],
)
def test_a_graph_that_cannot_work_is_refused(design, message):
    with pytest.raises(InputError, match=message):
        Deployment(tiny(design))
