"""More of a link never slows a collective or a step, and the chips' numbers do not matter."""

import random

import networkx as nx
from hypothesis import given
from hypothesis import strategies as st
from networks import Whole, custom, random_graph
from pytest import approx
from support import FAST, closed, one_step, run, seeded

SEEDS = st.integers(0, 10_000)
CASES = [(op, size) for op in ("all_reduce", "all_gather", "all_to_all") for size in (1e3, 1e6, 1e9)]


def times_ps(graph):
    whole = Whole(custom(graph))
    return [whole.schedule(*case).duration_ps for case in CASES]


def with_more(graph, seed):
    chance, more = random.Random(seed), graph.copy()
    a, b = chance.sample(list(graph), 2)
    if more.has_edge(a, b):
        more[a][b]["bandwidth_gb_s"] *= chance.choice([1.02, 3])
    else:
        more.add_edge(a, b, bandwidth_gb_s=chance.choice([1, 50]), latency_ns=chance.choice([100, 2000]))
    return more


def renumbered(graph, seed):
    chips = [node for node in graph if isinstance(node, int)]
    return nx.relabel_nodes(graph, dict(zip(chips, random.Random(seed).sample(chips, len(chips)), strict=True)))


def eight_chips(seed):
    graph = nx.connected_watts_strogatz_graph(8, 4, 0.5, seed=seed)
    chance = random.Random(seed)
    nx.set_edge_attributes(graph, {edge: chance.choice([1, 2, 10]) for edge in graph.edges}, "bandwidth_gb_s")
    return graph


@seeded(8)
@given(SEEDS)
def test_another_link_or_a_faster_one_never_slows_a_collective(seed):
    graph = random_graph(seed, 9)
    for before_ps, after_ps in zip(times_ps(graph), times_ps(with_more(graph, seed)), strict=True):
        assert after_ps <= 1.01 * before_ps


@seeded(8)
@given(SEEDS)
def test_renumbering_changes_no_collective(seed):
    graph = random_graph(seed, 9)
    assert times_ps(renumbered(graph, seed)) == approx(times_ps(graph), rel=0.01)


@seeded(4)
@given(SEEDS, st.sampled_from(["decode", "prefill"]))
def test_another_link_never_slows_a_step(seed, phase):
    graph = eight_chips(seed)
    before, after = (
        one_step(FAST, custom(each), {"parallel.tensor": 8}, phase=phase).time_ms
        for each in (graph, with_more(graph, seed))
    )
    assert after <= 1.01 * before


SPLITS = [
    {"parallel.tensor": 2},
    {"parallel.tensor": 4, "parallel.pipeline": 2},
    {"parallel.tensor": 2, "parallel.data": 4},
    {"parallel.tensor": 4, "scheduler.policy": "disaggregated"},
]


@seeded(8)
@given(SEEDS, st.sampled_from(SPLITS))
def test_renumbering_changes_no_run(seed, split):
    graph = eight_chips(seed)
    before, after = (run(closed(4, 256, 4), custom(each), split) for each in (graph, renumbered(graph, seed)))
    assert (after.ttft_ms.mean, after.e2e_ms.mean) == approx((before.ttft_ms.mean, before.e2e_ms.mean), rel=0.05)
