"""Replays each schedule with real numbers, and compares the fast ways of timing it with the plain ways."""

import numpy as np
import pytest
from networks import OPS, Whole, custom, dgx1, random_graph, shape, two_boxes
from pytest import approx
from support import hw

from v7xsim.hardware.fabric.collectives import synthesis
from v7xsim.hardware.fabric.collectives.algorithms import ALGORITHMS, ONLY_ALL_REDUCE
from v7xsim.hardware.fabric.collectives.trees import Trees
from v7xsim.hardware.fabric.graph.network import Network
from v7xsim.hardware.fabric.routing.routes import route_choices
from v7xsim.hardware.fabric.routing.traffic import tree_traffic


def nodes(network, count=4, **more):
    return hw(cluster__nodes=count, cluster__network=network, cluster__nodes_per_switch=2, **more)


SUMS = hw(collectives__in_switch_efficiency=1)
DESIGNS = {
    "pair": shape("ring", 2),
    "odd ring": shape("ring", 7),
    "ring-tree": shape("ring-tree", topology__inter_pair_bandwidth_gb_s=30),
    "torus": shape("torus", 24, topology__axes=3),
    "open torus": shape("torus", 15, topology__wraparound=False),
    "DGX-1": dgx1(),
    "boxes": two_boxes(),
    "five nodes": shape("switch", 3) | hw(cluster__nodes=5) | SUMS,
    "rails": shape("switch", 4) | nodes("rail", 6) | SUMS,
    "fat tree of ring-trees": shape("ring-tree", 4) | nodes("fat-tree"),
    "dragonfly of lines": shape("torus", 3, topology__wraparound=False) | nodes("dragonfly"),
}


def messages(trees, tree):
    """(parent, child) in an order that the phases allow. A child is sent to only once its parent has the data."""
    parents = trees.parents[tree].tolist()
    phases = [0] * len(parents) if trees.phases is None else trees.phases[tree].tolist()
    (root,) = [rank for rank, parent in enumerate(parents) if rank == parent]
    reached, order = [root], []
    for phase in sorted(set(phases)):
        for parent in reached:
            children = [at for at, above in enumerate(parents) if above == parent != at and phases[at] == phase]
            reached += children
            order += [(parent, child) for child in children]
    return root, order


def play(trees, op):
    """Rank r's value is 2^r, so a sum shows whose data are in it. Returns [rank][slice] → share that is right."""
    count = len(trees.chips)
    everyone, right = 2**count - 1, np.zeros((count, count))
    for tree, share in enumerate(trees.shares):
        root, down = messages(trees, tree)
        held = [2**rank for rank in range(count)]
        if op in ("all_reduce", "reduce_scatter"):
            for parent, child in reversed(down):
                held[parent] += held[child]
        if op == "all_to_all":
            parcels = {root: set(range(count))}
            for parent, child in down:
                below = {child}
                for above, further in down:
                    below |= {further} if above in below else set()
                parcels[child], parcels[parent] = parcels[parent] & below, parcels[parent] - below
            right[[rank for rank in parcels if parcels[rank] == {rank}], root] += share * count
            continue
        for parent, child in down * (op != "reduce_scatter"):
            held[child] = held[parent]
        has_it = [rank for rank in range(count) if held[rank] == (2**root if op == "all_gather" else everyone)]
        if op == "all_reduce":
            right[has_it] += share
        else:
            right[has_it, root] += share * count
    return right


def check_data_flow(trees, op):
    count = len(trees.chips)
    op = "all_gather" if trees.style == "one-shot" else op
    assert play(trees, op) == approx(np.eye(count) if op == "reduce_scatter" else np.ones((count, count)))


def known_trees(whole):
    for name in whole.communicator.offered("all_reduce"):
        for trees in whole.communicator.trees(name)[:3] if name in ALGORITHMS else ():
            yield trees, OPS[:1] if name in ONLY_ALL_REDUCE else OPS


@pytest.mark.parametrize("name", DESIGNS)
def test_every_rank_ends_with_the_right_slices(name):
    whole = Whole(DESIGNS[name])
    for trees, ops in known_trees(whole):
        assert sorted(trees.chips) == sorted(whole.chips)
        for op in ops:
            check_data_flow(trees.written_out(), op)


@pytest.mark.parametrize("op", OPS)
@pytest.mark.parametrize("seed", [1, 3])
def test_every_rank_ends_with_the_right_slices_in_a_synthesised_schedule(seed, op):
    whole = Whole(custom(random_graph(seed, 10)))
    made = whole.communicator.synthesis("all_gather" if op == "reduce_scatter" else op)
    for packed in (made.deepest(), made.rung(0)):
        check_data_flow(Trees(whole.communicator.grid.chips, packed.parents, packed.shares), op)


def test_a_synthesis_finds_the_same_trees_whatever_others_have_found_before():
    def new_synthesis():
        return Whole(custom(random_graph(3, 10))).communicator.synthesis("all_gather")

    synthesis._found_for.cache_clear()
    first = new_synthesis()
    middle = len(first.ladder_ps()) // 2
    alone = first.rung(middle)
    synthesis._found_for.cache_clear()
    deepest = new_synthesis().deepest()
    assert new_synthesis().deepest() is deepest
    later = new_synthesis().rung(middle)
    assert (later.parents.tolist(), later.shares.tolist()) == (alone.parents.tolist(), alone.shares.tolist())


def test_the_replay_notices_a_rank_that_is_left_out():
    trees = Whole(shape("switch", 4)).communicator.trees("tree")[0]
    too_early = trees._replace(phases=1 - trees.phases)
    assert play(too_early, "all_reduce").max() == 0


@pytest.mark.parametrize("name", DESIGNS)
def test_symmetry_changes_no_load_and_no_latency(name):
    whole = Whole(DESIGNS[name])
    plain_network = Network(whole.network.hardware)
    plain_network.has_faults = True  # which leaves it no symmetry
    routes, plain_routes = route_choices(whole.network)[0], route_choices(plain_network)[0]
    assert len(plain_routes.symmetry.representatives) == len(whole.chips)
    for trees, ops in known_trees(whole):
        for op in ops[::3]:
            quick, plain = tree_traffic(routes, trees, op), tree_traffic(plain_routes, trees.written_out(), op)
            assert np.allclose(quick.busy_ps, plain.busy_ps)
            assert (quick.latency_ps, quick.cross_pair_bytes) == approx((plain.latency_ps, plain.cross_pair_bytes))
