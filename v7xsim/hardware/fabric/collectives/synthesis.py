"""Synthesises a collective for a given graph, by finding the mix of trees that least loads the busiest link.

The method is column generation. A linear programme divides the buffer among the trees that are known so far, and puts a
price on each link. A search then looks for trees that are cheaper at those prices. The two alternate until the search
finds none. This reaches the optimum for large messages, as in Blink and ForestColl. For an all-to-all, the problem is a
multi-commodity flow.

Small messages need shallow trees, which have less latency. So the method is repeated under a rising series of limits on
a tree's depth. That series is called the ladder, and each limit is a rung.
"""

import math
from collections.abc import Hashable, Iterator
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np

from v7xsim.hardware.fabric.collectives import tree_search as search
from v7xsim.hardware.fabric.collectives.packing import Packing, PackingSolution
from v7xsim.hardware.fabric.collectives.trees import Op, depths, subtree_sizes
from v7xsim.hardware.fabric.graph.arrays import Floats, Ints, sums
from v7xsim.hardware.fabric.graph.usable_subgraph import UsableSubgraph
from v7xsim.hardware.fabric.routing.hops import Hops

MOST_CHIPS = 64
QUICK_CHIPS = 32  # a larger group takes seconds per packing, so it gets only the one with no limit on depth
MOST_ENDPOINTS = 128
CLOSE_ENOUGH = 1.003  # a packing is worth making only if it could be faster than the best plan by this factor

_FULL_LADDER_CHIPS = 16
_MOST_ROUNDS = 80
_RUNG_GROWTH = 1.01
_VARIANTS = 4


class TreePacking(NamedTuple):
    """A set of trees, with the share of the buffer that each one carries."""

    parents: Ints
    shares: Floats
    depth_ps: float
    slowest_hop_ps: float
    link_bytes: Floats  # each link's load from the roots to the leaves, per byte of the buffer
    ps_per_byte: float


@lru_cache(maxsize=64)
def _found_for(*problem: Hashable) -> dict[int | None, TreePacking]:
    """The packings found so far, by rung. Groups that are wired alike share them, in one run or in many."""
    return {}


class Synthesis:
    """Finds the packings of one collective on one group. They do not depend on the order of the requests for them."""

    def __init__(self, subgraph: UsableSubgraph, op: Op, least_ps_per_byte: float) -> None:
        self._subgraph, self._count = subgraph, subgraph.members
        self._scatters, self._reduces = op == "all_to_all", op == "all_reduce"
        self._least_ps_per_byte = least_ps_per_byte
        self._hops = hops = Hops(subgraph)
        self._random = np.random.default_rng(0)
        # rows[link, row] is the time that one byte on the link costs each resource of the linear programme. It loads
        # the link itself, the reverse link in an all-reduce, and any limited switch that it enters.
        links = np.arange(len(subgraph.links))
        rows = np.column_stack(
            [np.diag(subgraph.ps_per_byte), *((subgraph.heads == at) * ps for at, ps in subgraph.limits.items())]
        )
        if self._reduces:
            rows = np.delete(rows + rows[links ^ 1], links[1::2], axis=1)
        self._rows: Floats = rows / least_ps_per_byte / (1 if self._reduces else self._count)

        ties = 1e-3 * (hops.links @ subgraph.ps_per_byte) / subgraph.ps_per_byte.max()
        self._shallowest = search.shortest_path_trees(hops, hops.latency_ps + ties, self._count)
        root_depths_ps = self._depths_ps(self._shallowest)
        self.least_depth_ps = float(root_depths_ps.min() if self._reduces else root_depths_ps.max())
        self._found = _found_for(subgraph.wiring, op, least_ps_per_byte)
        self._deepest = cache(lambda: self._pack(self._new_packing(), [], math.inf))
        self._rungs: list[TreePacking] = []
        self._climb = self._climb_ladder()

    def ladder_ps(self) -> list[float]:
        """The limits on depth to try, from the least possible depth up to that of the unlimited packing."""
        if self._count > QUICK_CHIPS:
            return []
        step_ps = math.gcd(*map(round, self._subgraph.latency_ps.tolist()))
        growth = _RUNG_GROWTH if self._count <= _FULL_LADDER_CHIPS else 2.0
        ladder_ps = [self.least_depth_ps]
        while step_ps and ladder_ps[-1] < self.deepest().depth_ps:
            ladder_ps.append((math.floor(ladder_ps[-1] * growth / step_ps + 1e-9) + 1) * step_ps)
        return ladder_ps

    def deepest(self) -> TreePacking:
        """The packing that has no limit on depth."""
        if None not in self._found:
            self._found[None] = self._deepest()
        return self._found[None]

    def rung(self, index: int) -> TreePacking:
        if index not in self._found:
            while len(self._rungs) <= index:
                self._rungs.append(next(self._climb))
            self._found.update(enumerate(self._rungs))
        return self._found[index]

    def _climb_ladder(self) -> Iterator[TreePacking]:
        """Yields the packing of each rung. Each starts from the trees that the rungs before it found."""
        packing = self._new_packing()
        columns: list[Ints] = []
        self._deepest()  # even if its result is known, because the rungs go on from the state that it leaves
        for depth_ps in self.ladder_ps():
            yield self._pack(packing, columns, depth_ps + 0.5)

    def _new_packing(self) -> Packing:
        return Packing(np.zeros(self._rows.shape[1], np.int64), 1 if self._reduces else self._count)

    def _pack(self, packing: Packing, columns: list[Ints], most_depth_ps: float) -> TreePacking:
        """Runs column generation with trees no deeper than `most_depth_ps`, and appends them to `columns`."""
        starts = self._shallowest[self._depths_ps(self._shallowest) <= most_depth_ps]
        good_enough = 1 if most_depth_ps == math.inf else self.deepest().ps_per_byte / self._least_ps_per_byte
        found, smoothed = starts, np.full(self._rows.shape[1], 1 / self._rows.shape[1])
        for _ in range(_MOST_ROUNDS):
            for tree, loads in zip(found, self._link_bytes(found) @ self._rows, strict=True):
                packing.add(self._group(tree), loads)
                columns.append(tree)
            solution = packing.solve()
            if solution.load <= good_enough * (1 + 1e-4):
                break
            # The prices jump from link to link between rounds, so their running mean leads to better trees.
            smoothed = 0.7 * smoothed + 0.3 * solution.prices
            in_use = np.vstack([starts, *(columns[at] for at in np.flatnonzero(solution.shares))])
            found = self._helpful(solution, [self._search(smoothed, in_use, most_depth_ps)])
            for attempt in range(_VARIANTS):
                if len(found) < self._count or not attempt:
                    # If the local search is stuck, restart it from very different trees.
                    is_stuck = attempt and not len(found) and most_depth_ps < math.inf
                    near = self._distant_trees(solution.prices, in_use, most_depth_ps) if is_stuck else in_use
                    noise = 1 if is_stuck else self._random.uniform(1 - attempt / _VARIANTS, 1, len(smoothed))
                    found = self._helpful(solution, [found, self._search(solution.prices * noise, near, most_depth_ps)])
            if not len(found):
                break
        return self._packed(np.array(columns[: len(solution.shares)]), solution.shares)

    def _search(self, prices: Floats, starts: Ints, most_depth_ps: float) -> Ints:
        """Looks for trees that are cheap at these prices and no deeper than the limit."""
        hops = self._hops
        # Most links have a price of zero. A tiny random price keeps a tree from using more of them than it needs.
        link_costs = self._rows @ (prices + 1e-5 * self._random.random(len(prices)) / len(prices))
        hops.add_cheapest(link_costs)
        costs = hops.links @ link_costs
        if most_depth_ps < math.inf:
            return search.improved(hops, starts, costs, most_depth_ps, self._scatters)
        if self._scatters:
            return search.shortest_path_trees(hops, costs, self._count)
        if not self._reduces:
            return search.cheapest_trees(hops, costs, self._count, range(self._count))
        nearby = search.improved(hops, starts[-self._count :], costs, math.inf, False)
        return np.vstack([search.cheapest_trees(hops, costs, self._count, range(1)), nearby])

    def _distant_trees(self, prices: Floats, trees: Ints, most_depth_ps: float) -> Ints:
        """New starting points for the search: trees within the limit, with a random weight on latency against price."""
        hops, link_costs = self._hops, self._rows @ (prices + 1e-5 / len(prices))
        per_ps = link_costs.max() / (most_depth_ps * self._random.uniform(0.05, 2))
        hops.add_cheapest(link_costs + per_ps * self._subgraph.latency_ps)
        costs = hops.links @ link_costs + per_ps * hops.latency_ps
        paths = search.shortest_path_trees(hops, costs, self._count)
        shaken = search.improved(hops, trees, costs * self._random.random(len(costs)), most_depth_ps, scatters=True)
        return np.vstack([paths[self._depths_ps(paths) <= most_depth_ps], shaken])

    def _helpful(self, solution: PackingSolution, found: list[Ints]) -> Ints:
        """Keeps the trees that would lower the programme's load, with the most promising first."""
        trees = np.array(list(dict.fromkeys(map(tuple, np.vstack(found).tolist()))))
        costs = self._link_bytes(trees) @ (self._rows @ solution.prices)
        savings = solution.group_prices[[self._group(tree) for tree in trees]] - costs
        best = np.argsort(-savings, kind="stable")[: 3 * self._count]
        helpful: Ints = trees[best[savings[best] > 1e-6]]
        return helpful

    def _group(self, tree: Ints) -> int:
        """The tree's group in the linear programme.

        Each root has its own group, because its slice must start from it. An all-reduce has only one group, because a
        sum can be made at any root.
        """
        return 0 if self._reduces else int(tree.argmin())

    def _link_bytes(self, trees: Ints) -> Floats:
        """The bytes on each link, by [tree, link], if each tree carries one byte to each member."""
        hops = self._hops
        if not len(trees):
            return np.zeros((0, len(self._subgraph.links)))
        amounts = subtree_sizes(search.parents_of(hops, trees)) if self._scatters else np.ones(trees.shape)
        loads: Floats = np.einsum("tm,tml->tl", amounts * (trees >= 0), hops.links[trees])
        return loads

    def _depths_ps(self, trees: Ints) -> Floats:
        edges_ps = search.on_edges(trees, self._hops.latency_ps)
        deepest_ps: Floats = depths(search.parents_of(self._hops, trees), edges_ps).max(axis=1)
        return deepest_ps

    def _packed(self, trees: Ints, shares: Floats) -> TreePacking:
        trees, shares = trees[shares > 1e-9], shares[shares > 1e-9]
        groups = np.array([self._group(tree) for tree in trees])
        shares = shares / sums(groups, shares, self._count)[groups]
        link_bytes = shares @ self._link_bytes(trees)
        each = 1 if self._reduces else self._count
        return TreePacking(
            search.parents_of(self._hops, trees),
            shares / each,
            float(self._depths_ps(trees).max()),
            float(search.on_edges(trees, self._hops.latency_ps).max()),
            link_bytes / each,
            float((link_bytes @ self._rows).max()) * self._least_ps_per_byte,
        )
