"""Works out, before a run, whether its chip groups can get in each other's way. If not, it can be simulated faster."""

from collections import Counter
from itertools import pairwise
from typing import NamedTuple

from v7xsim.config.workload import MAX_REQUESTS
from v7xsim.metrics.entries import Entries
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.runtime.deployment import Deployment
from v7xsim.runtime.partitions import Partition
from v7xsim.runtime.program import Program
from v7xsim.timing.contention.shared_links import lightly_shared_links
from v7xsim.timing.fast.cost import FastStepCost, FastStepCosts
from v7xsim.timing.fast.runner import resources_of
from v7xsim.timing.mean_wait import SharedLinks
from v7xsim.timing.sharing import NEGLIGIBLE
from v7xsim.timing.stage import CompetingSends
from v7xsim.timing.transfers import activations
from v7xsim.units import NS
from v7xsim.workload.arrivals import Load

# Waits for the CAR matter once all groups together hold it for this share of the time. Groups that start their steps
# together wait for about half of that.
_BUSY_CAR = 0.04
# The delay by sends is estimated as a mean, so its limit leaves room for the steps that have bad luck.
_NEGLIGIBLE_FOR_SENDS = NEGLIGIBLE / 2
# Mean waits lag behind the load by a few steps, which would matter in a shorter run. Such a run is quick as flows.
_FEWEST_REQUESTS_FOR_MEANS = 200


class Interference(NamedTuple):
    steps_compete: bool  # whether a step may have to share bandwidth as flows
    competing_sends: CompetingSends
    lightly_shared_links: SharedLinks | None  # for which steps get a mean wait, instead of competing with each other


def interference_of(
    deployment: Deployment, load: Load, costs: FastStepCosts, entries: Entries, at_event_level: bool
) -> Interference:
    if at_event_level:
        return Interference(True, "all", None)
    stages_meet, meets_transfers = stages_share_links(deployment), _has_transfers(deployment)
    takes_means = stages_meet and _suits_mean_waits(deployment, load)
    shared = lightly_shared_links(deployment, costs, entries) if takes_means else None
    if stages_meet and shared is None:
        return Interference(True, "all", None)
    if meets_transfers or _delay_by_sends(deployment, costs, entries) > _NEGLIGIBLE_FOR_SENDS:
        return Interference(True, "some", shared)
    return Interference(False, "none", shared)


def _has_transfers(deployment: Deployment) -> bool:
    """Whether steps may meet KV on its way to other chips or to a tier, or the traffic that a fault sends elsewhere."""
    programs = _programs(deployment)
    rerouted = len(programs) > 1 and any(fault.kind == "link-cut" for fault in deployment.scenario.faults)
    return rerouted or deployment.instances[0].replica.role != "both" or programs[0].shares_banks


def stages_share_links(deployment: Deployment) -> bool:
    """Whether the collectives of two stages, in one replica or in two, could use the same link."""
    if len(programs := _programs(deployment)) == 1:
        return False
    used = [resources_of(program, deployment.planner, deployment.idle_condition) for program in programs]
    return sum(map(len, used)) > len(set().union(*used))


def _suits_mean_waits(deployment: Deployment, load: Load) -> bool:
    """Mean waits need a long run in which the stages' steps start at unrelated times, and links that do not change.

    They also need every collective to be exposed, because a wait behind computation would delay nothing.
    """
    if any(each.hardware.collectives.overlap or each.split.two_batch_overlap for each in _programs(deployment)):
        return False
    links_change = any(fault.kind.startswith("link-") for fault in deployment.scenario.faults)
    return not (links_change or load.is_in_step or load.expected_count < _FEWEST_REQUESTS_FOR_MEANS)


def _programs(deployment: Deployment) -> list[Program]:
    return [program for instance in deployment.instances for program in instance.programs]


def _delay_by_sends(deployment: Deployment, costs: FastStepCosts, entries: Entries) -> float:
    """Estimates how far the activations that pipeline stages send delay steps, as a share of a step's time.

    A send and a step delay each other only while both use a link. So the delay is the product of the shares of time for
    which they do. Both are largest in the largest step. A smaller step can meet the largest step's send only if it is
    next to that step in the pipeline. With its wait, it then takes about as long.
    """
    planner, condition = deployment.planner, deployment.idle_condition
    if not (pipelines := [instance for instance in deployment.instances if len(instance.programs) > 1]):
        return 0.0
    tokens = deployment.scenario.scheduler_of(pipelines[0].replica.role).max_batch_tokens
    hops = [hop for instance in pipelines for hop in pairwise(instance.programs)]
    sends = [activations(planner, condition, sender, receiver, tokens)[0] for sender, receiver in hops]
    stage_links = [set(resources_of(each, planner, condition)) for instance in pipelines for each in instance.programs]
    sends_at_a_stage = max(sum(not links.isdisjoint(send.uses) for send in sends) for links in stage_links)
    rival_sends = max(Counter(link for send in sends for link in send.uses).values(), default=1) - 1

    cost = costs.of(hops[0][0], condition).cost(BatchShape(chunks=((tokens, 0),), logit_rows=1))
    send_share = max(send.busy_ps for send in sends) / cost.time_ps
    step_share = entries.links_busy_ps(cost) / cost.time_ps
    return send_share * (sends_at_a_stage * step_share + rival_sends * send_share)


def contended_car_share(deployment: Deployment, costs: FastStepCosts) -> float | None:
    """Returns the share of a step's time for which it can hold the CAR, or None if waits for the CAR are negligible.

    Bandwidth sharing cannot model the order of arbitration, so a run with a busy CAR is simulated at event level.
    """
    shares = (_contended_car_share_in(partition, deployment, costs) for partition in deployment.partitions)
    return max((share for share in shares if share is not None), default=None)


def _contended_car_share_in(partition: Partition, deployment: Deployment, costs: FastStepCosts) -> float | None:
    hardware, condition = partition.scenario.hardware, partition.idle_condition
    instances = [each for each in deployment.instances if each.replica.chips[0] in partition.chips]
    first_chips = [program.stage.chips[0] for instance in instances for program in instance.programs]
    groups = max(Counter(chip // hardware.topology.chips for chip in first_chips).values())  # on one node
    remaps = instances[0].programs[0].router and hardware.moe.switch == "remap"
    if not hardware.car.enabled or not (groups > 1 or remaps):
        return None
    programs = {instance.replica.role: instance.programs[0] for instance in instances}.values()
    step_costs = [costs.of(program, condition) for program in programs]
    share, swaps_share = max(cost.car_share() for cost in step_costs), 0.0
    if hardware.kv.policy == "two-buffer" and groups > 1:
        swaps_share = max(_pointer_swaps_share(partition, len(instances), cost) for cost in step_costs)
    if share <= NEGLIGIBLE and share * groups <= _BUSY_CAR and swaps_share * (groups - 1) <= 2 * _BUSY_CAR:
        return None
    return share + swaps_share


def _pointer_swaps_share(partition: Partition, replicas: int, cost: FastStepCost) -> float:
    """Returns the share of a step's time that the CAR needs if every request of a full batch resizes its KV buffer."""
    scenario = partition.scenario
    at_once = min(scenario.workload.concurrency or MAX_REQUESTS, scenario.workload.requests or MAX_REQUESTS)
    batch = min(scenario.scheduler_of("decode").max_batch_size, -(-at_once // replicas))
    return batch * scenario.hardware.car.validate_ns * NS / cost.least_ps(batch)
