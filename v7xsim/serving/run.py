"""Builds a run from a scenario, and plays it to its end."""

from collections.abc import Callable
from dataclasses import dataclass

from v7xsim.runtime.deployment import Deployment
from v7xsim.serving.engine import Engine
from v7xsim.serving.faults import FaultProcess
from v7xsim.serving.frontend import Frontend
from v7xsim.serving.handover import Handover
from v7xsim.serving.instruments import check_watches
from v7xsim.serving.node import Node
from v7xsim.serving.outcomes import Outcomes, RequestRow
from v7xsim.serving.pacing import ObservedStep
from v7xsim.timing.stages import StageServer
from v7xsim.workload.arrivals import Load


@dataclass(frozen=True)
class Hooks:
    """Ways to watch a run. None of them changes its result."""

    on_request: Callable[[RequestRow], None] | None = None
    on_step: Callable[[ObservedStep], None] | None = None
    on_progress: Callable[[int, int], None] | None = None  # requests ended, and expected


class Run:
    def __init__(self, deployment: Deployment, load: Load, hooks: Hooks) -> None:
        check_watches(deployment.scenario)
        self.load = load
        self.node = node = Node(deployment)
        self.outcomes = Outcomes(node, hooks.on_request)
        self.faults = [FaultProcess(node, fault, index) for index, fault in enumerate(node.scenario.faults)]
        node.on_signal = self._tell_faults
        self.engines: list[Engine] = []
        replicas = []
        for instance in deployment.instances:
            stages = [StageServer(node, program, receiver) for program, receiver in instance.with_receivers]
            # One micro-batch for each stage keeps them all busy.
            lanes = [
                Engine(node, instance, stages, self.outcomes, len(self.engines) + lane) for lane in range(len(stages))
            ]
            self.engines += lanes
            if instance.replica.role != "decode":
                replicas.append(lanes)
        for engine in self.engines:
            if hooks.on_step:
                engine.observe(hooks.on_step)
        if decode := [engine for engine in self.engines if engine.instance.replica.role == "decode"]:
            Handover(node, [engine for lanes in replicas for engine in lanes], decode)
        node.links_are_shared = self._links_are_shared(transfers=bool(decode))
        self.frontend = Frontend(node, load, replicas, self.engines, self.outcomes)
        self.frontend.on_progress = hooks.on_progress

    def play(self) -> None:
        # SimPy raises if the events run out first, which would be a bug.
        self.node.env.run(self.frontend.all_ended)
        for engine in self.engines:
            engine.kv.finish_copies()
        self.outcomes.settle()
        self.node.settle()

    def _tell_faults(self, signal: str) -> None:
        for fault in self.faults:
            fault.hear(signal)

    def _links_are_shared(self, transfers: bool) -> bool:
        """Whether any link can carry both a group's collectives and other traffic."""
        node, deployment = self.node, self.node.deployment
        groups = [stage.chips for instance in deployment.instances for stage in instance.replica.stages]
        if len(groups) == 1 or all(len(chips) == 1 for chips in groups):
            return False
        rerouted = any(fault.kind == "link-cut" for fault in node.scenario.faults)
        if transfers or rerouted or len(groups) > len(deployment.instances):
            return True
        network = node.planner.network(node.condition)
        used = [node.planner.team(network, chips).resources() for chips in groups if len(chips) > 1]
        return sum(map(len, used)) > len(set().union(*used))
