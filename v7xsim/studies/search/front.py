"""The Pareto front of a search, which sets the objective against a second metric, called the trade-off."""

import math
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from v7xsim.experiments.metrics import figure
from v7xsim.metrics.record import RunRecord
from v7xsim.studies.search.objective import Evaluation, Objective
from v7xsim.studies.search.screen import Screen
from v7xsim.studies.search.space import Design

Item = TypeVar("Item")


def signed_means(objective: Objective, runs: Sequence[RunRecord | None]) -> tuple[float, float]:
    """The means of the objective and of the trade-off over these runs, each signed so that less is better."""

    def signed_mean(metric: str, sign: int) -> float:
        values = [value for run in runs if (value := figure(run, metric)) is not None]
        return -sign * float(f"{sum(values) / len(values):.9g}") if values else math.inf

    return signed_mean(objective.metric, objective.sign), signed_mean(*objective.trade_off)


def unbeaten(items: Sequence[Item], is_as_good: Callable[[Item, Item], bool]) -> list[Item]:
    """The items that no other item beats. `is_as_good(a, b)` says that `a` is no worse than `b` in any respect.

    Of several items that are equal in every respect, only the first is kept.
    """
    kept: list[Item] = []
    for item in items:
        if not any(is_as_good(other, item) for other in kept):
            kept = [*(other for other in kept if not is_as_good(item, other)), item]
    return kept


def is_no_worse(signed_values: Sequence[float], others: Sequence[float]) -> bool:
    return all(value <= other for value, other in zip(signed_values, others, strict=True))


def designs_for_the_front(
    screen: Screen, objective: Objective, tried: Sequence[Evaluation], full: Sequence[Evaluation], count: int
) -> list[Design]:
    """Chooses up to `count` designs that were ruled out only because they cannot beat the leader's objective.

    A dearer design cannot be the cheapest, but it may be faster, and then it belongs on the front. So this takes the
    design with the best bound on the trade-off, and others at even steps between that one and the leader. Designs that
    take longer to simulate than the leader are left out.
    """
    leader = min(full, key=lambda each: each.rank, default=None)
    if not (leader and leader.meets and count > 0):
        return []
    metric, sign = objective.trade_off

    def bounds(design: Design) -> tuple[float, float]:
        return screen.signed_bound(design), -sign * screen.best_possible(design, metric, sign)

    done = {each.design for each in tried}
    designs = [
        each
        for each in screen.open_designs_like(leader.design)
        if screen.signed_bound(each) >= leader.signed_objective and screen.effort(each) <= screen.effort(leader.design)
    ]
    designs.sort(key=lambda each: (bounds(each), screen.effort(each), each))
    # If the bounds do not tell the designs apart in the trade-off, each value of the objective is worth a try.
    promising = unbeaten(designs, lambda a, b: is_no_worse(bounds(a), bounds(b)))
    if len(promising) == 1:
        promising = list({screen.signed_bound(each): each for each in reversed(designs)}.values())[::-1]
    untried = [each for each in promising if each not in done]
    steps = np.linspace(len(untried) - 1, 0, min(count, len(untried)))
    return [untried[round(step)] for step in steps]
