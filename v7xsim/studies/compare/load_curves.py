"""Adds runs at lighter loads to a comparison at capacity, for its plot of latency against load."""

import math
from collections.abc import Sequence

from v7xsim.experiments.capacity import Edges, without_links
from v7xsim.experiments.goals import Attempt
from v7xsim.experiments.rate_search import LIGHTER_LOAD, rounded
from v7xsim.experiments.runner import Runner

CURVE_LOADS = (0.5, LIGHTER_LOAD)  # as shares of the capacity
_MOST_REQUESTS_FOR_A_REPEAT = 10_000  # longer runs are not spent on a curve that would lie on top of another
_SAME_CURVE = 0.02  # the share by which two designs' latencies may differ, if one curve is to stand for both


def load_curves(runner: Runner, designs: Sequence[Edges | None]) -> list[list[Attempt]]:
    """Each design's runs on the first seed, by rate. A design without a capacity has none."""
    drawn: list[Edges] = []
    for design in filter(None, designs):
        if not any(_repeats(design, earlier) for earlier in drawn):
            drawn.append(design)
    runner.expected_runs -= (len(designs) - len(drawn)) * len(CURVE_LOADS)  # the caller counted on all of them
    points = [(design.by_seed[0], load) for design in drawn for load in CURVE_LOADS]
    runner.side_by_side(lambda it: it[0].search.run(rounded(it[1] * (it[0].rate_per_s or 0))), points)
    return [design.by_seed[0].search.attempts() if design else [] for design in designs]


def _repeats(design: Edges, earlier: Edges) -> bool:
    """Whether a design's curve is costly, and would show nothing new.

    That is so if it differs from the earlier design only in its links, and they change neither its edge nor its
    latencies there. Near the edge, queueing magnifies any difference in speed.
    """
    own, other = design.by_seed[0], earlier.by_seed[0]
    rate_per_s = other.rate_per_s
    if not (own.rate_per_s and rate_per_s and rate_per_s in own.tried_per_s):
        return False
    return (
        own.search.run(rate_per_s).requests.total > _MOST_REQUESTS_FOR_A_REPEAT
        and without_links(own.search.scenario) == without_links(other.search.scenario)
        and abs(math.log(own.rate_per_s / rate_per_s)) <= 2 * own.tolerance
        and own.search.agrees_with(other.search, rate_per_s, _SAME_CURVE)
    )
