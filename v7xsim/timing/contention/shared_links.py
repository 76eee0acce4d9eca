"""Finds out which links the stages of a deployment have in common, and how heavily they use them."""

from collections import defaultdict
from typing import NamedTuple

from v7xsim.hardware.flow import Resource
from v7xsim.metrics.entries import Entries
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.runtime.deployment import Deployment
from v7xsim.runtime.program import Program
from v7xsim.timing.fast.probe import Prober
from v7xsim.timing.mean_wait import MOST_BUSY_SHARE, SharedLink, SharedLinks
from v7xsim.timing.step_cost import StepCosts


class _LinkUse(NamedTuple):
    fills: dict[Resource, float]  # the share of each link's bandwidth that the stage's heaviest collective on it takes
    busy_share: float  # of a step's time
    step_ps: float
    stretch: float  # how many times longer its collectives take than the links alone would need


def lightly_shared_links(deployment: Deployment, costs: StepCosts, entries: Entries) -> SharedLinks | None:
    """Returns the links that stages share, or None if one of those stages is too busy on its links for a mean wait."""
    uses = {
        program.stage.chips[0]: _link_use(deployment, program, instance.replica.role, costs, entries)
        for instance in deployment.instances
        for program in instance.programs
    }
    users: dict[Resource, list[int]] = defaultdict(list)
    for stage, use in uses.items():
        for link in use.fills:
            users[link].append(stage)
    shared = {stage: links for stage, use in uses.items() if (links := _links_with_rivals(stage, use, users))}
    if any(uses[stage].busy_share > MOST_BUSY_SHARE for stage in shared):
        return None
    return SharedLinks(
        shared, {stage: uses[stage].stretch for stage in shared}, max(use.step_ps for use in uses.values())
    )


def _links_with_rivals(stage: int, use: _LinkUse, users: dict[Resource, list[int]]) -> list[SharedLink]:
    """A collective meets a rival on all their common links at once. So each rival counts only on the most crowded."""
    links, counted = [], {stage}
    for link in sorted(use.fills, key=lambda link: len(users[link]) * use.fills[link], reverse=True):
        if rivals := [other for other in users[link] if other not in counted]:
            links.append(SharedLink(rivals, use.fills[link]))
            counted.update(rivals)
    return links


def _link_use(deployment: Deployment, program: Program, role: str, costs: StepCosts, entries: Entries) -> _LinkUse:
    """Probes a stage's smallest and its largest step, whose collectives may take different routes."""
    fills, busy_share = dict[Resource, float](), 0.0
    prober = Prober(program, deployment.planner, deployment.idle_condition)
    for tokens in (1, deployment.scenario.scheduler_of(role).max_batch_tokens):
        shape = BatchShape(chunks=((tokens, 0),), logit_rows=1)
        layers = prober.patterns(shape, shares_banks=False)
        loads = [(demand.load, demand.load.alone_ps * count) for pattern, count in layers for demand in pattern.demands]
        step_ps = sum(pattern.length_ps * count for pattern, count in layers)
        collectives_ps = sum(busy_ps for _, busy_ps in loads)
        busy_share = max(busy_share, collectives_ps / step_ps)
        for load, _ in sorted(loads, key=lambda each: each[1]):
            fills |= {link: use.busy_ps / load.alone_ps for link, use in load.uses.items()}
    links_ps = entries.links_busy_ps(costs.of(program, prober.condition).cost(shape))
    return _LinkUse(fills, busy_share, step_ps, collectives_ps / links_ps if links_ps else 1.0)
