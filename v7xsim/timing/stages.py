"""The pipeline stages of a replica, as servers that its micro-batches pass through."""

import simpy

from v7xsim.hardware.fabric.network import LinkName
from v7xsim.hardware.fabric.plan import Use
from v7xsim.hardware.simulation import Process, Simulation
from v7xsim.metrics.cost import Cost, negated, pairs, term
from v7xsim.metrics.counters import new_counters
from v7xsim.randomness import stream
from v7xsim.runtime.executor import Executor
from v7xsim.runtime.plan import StepPlan
from v7xsim.runtime.program import Program
from v7xsim.serving.node import Node
from v7xsim.timing.chance import Chance
from v7xsim.timing.event import activation_messages
from v7xsim.timing.fast import FastTimer


class StageServer:
    def __init__(self, node: Node, program: Program, receiver: Program | None) -> None:
        self._node = node
        self._program = program
        self._receiver = receiver
        self._entries = node.books.entries
        random = stream(node.scenario.seed, f"hardware {program.stage.chips[0]}")
        self.chance = Chance(program, self._entries, node.state, random)
        self._turn = simpy.Resource(node.env)
        self.timer: FastTimer = node.timer(program)
        node.condition_listeners.append(self._take_up_condition)
        self._executor: Executor | None = None
        if node.scenario.fidelity == "event":
            sim = Simulation(node.env, node.scenario.hardware, node.condition, random)
            self._executor = Executor(sim, program, node.planner, node.links)

    def _take_up_condition(self) -> None:
        self.timer = self._node.timer(self._program)

    def serve(self, plan: StepPlan, cost: Cost) -> Process:
        """Runs the step and passes it on. Returns the time that it would take with the node to itself."""
        env, arrived_ps = self._node.env, self._node.env.now
        with self._turn.request() as turn:
            yield turn
            cost.spend(self._entries.unit(("time", "pipeline_wait", "queueing")), env.now - arrived_ps)
            alone_ps: float = yield from (self._run_events if self._executor else self._run_fast)(plan, cost)
        if self._receiver:
            node, messages = self._node, activation_messages(self._program, self._receiver, plan.tokens)
            time_ps = yield from node.links.send(node.link_simulation(), node.planner, messages, "send")
            cost.spend(self._entries.unit(("time", "send", "collectives")), time_ps)
        return alone_ps

    def _run_fast(self, plan: StepPlan, cost: Cost) -> Process:
        own = self.timer.cost_of(plan)
        alone_ps = own.time_ps
        if self.chance.may_strike(own.time_ps):
            self.chance.add_delays(own)
        env, time_ps = self._node.env, round(own.time_ps)
        if self._node.links_are_shared:
            end_ps = env.now + time_ps
            yield self._node.links.flow(self._link_uses(own), time_ps)
            own.spend(self._entries.unit(("time", "link_wait", "collectives")), max(env.now - end_ps, 0))
        else:
            yield env.timeout(time_ps)
        cost.include(own)
        return alone_ps

    def _link_uses(self, own: Cost) -> dict[LinkName, Use]:
        """The step's collectives, as one flow that is spread over the step."""
        uses: dict[LinkName, Use] = {}
        for entry, weight in pairs(own.whole()):
            for link, use in self._node.link_uses(entry):
                busy_ps, size_bytes = uses.get(link, (0.0, 0.0))
                uses[link] = Use(busy_ps + use.busy_ps * weight, size_bytes + use.size_bytes * weight)
        return uses

    def _run_events(self, plan: StepPlan, cost: Cost) -> Process:
        assert self._executor
        node, sim = self._node, self._executor.sim
        sim.condition, sim.error_scale, sim.counters = node.condition, node.state.error_scale, new_counters()
        start_ps = node.env.now
        yield from self._executor.run(self._program.layers(plan, sim.random))
        node.peak_queue_depth = max(node.peak_queue_depth, sim.peak_queue_depth)
        time_ps = node.env.now - start_ps
        (cost.add_prefill if plan.chunks else cost.add)(term(self._entries.add(sim.counters), 1), time_ps)
        if plan.chunks and plan.decodes:
            # Only to tell the two phases apart in the results: what the decodes alone would have cost.
            alone = self.timer.cost_of(StepPlan(plan.decodes, plan.kv_tokens, logit_rows=plan.decodes))
            cost.include(alone)
            cost.add_prefill(*negated((alone.terms, alone.time_ps)))
        return time_ps
