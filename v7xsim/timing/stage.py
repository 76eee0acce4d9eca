"""A pipeline stage: it runs one batch at a time, and sends the activations on."""

from collections.abc import Iterator
from functools import lru_cache

import simpy

from v7xsim.hardware.fabric.plan import Schedule
from v7xsim.hardware.fabric.planner import Planner
from v7xsim.hardware.fluid import BankName, Resource
from v7xsim.hardware.simulation import Condition, Process, Simulation
from v7xsim.hardware.state import NodeState
from v7xsim.metrics.cost import Cost, negated, term
from v7xsim.metrics.counters import new_counters
from v7xsim.metrics.entries import LINKS_BUSY_COLUMN, Entries
from v7xsim.randomness import Random
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.runtime.launcher import Launcher
from v7xsim.runtime.program import Program
from v7xsim.timing.demands import Demand, Layers, demands_after
from v7xsim.timing.probe import Prober
from v7xsim.timing.probed import ProbedCosts
from v7xsim.timing.rare_delays import RareDelays
from v7xsim.timing.sharing import Contention, FastStep, Sharing, StageTask, Transfer
from v7xsim.timing.transfers import activations

_SIZE_BITS = 5  # contexts that agree in this many leading bits share a probe of their demands


class Stage:
    """At the fast resolution."""

    def __init__(
        self,
        env: simpy.Environment,
        programs: tuple[Program, Program | None],
        planner: Planner,
        costs: ProbedCosts,
        sharing: Sharing,
        state: NodeState,
        entries: Entries,
        random: Random,
        is_shared: bool,
    ) -> None:
        """`programs` are its own and the next stage's. `is_shared` says that others may use its links or banks."""
        self._env = env
        self._program, self._receiver = programs
        self._planner = planner
        self._costs = costs
        self._sharing = sharing
        self._state = state
        self._entries = entries
        self._random = random
        self._is_shared = is_shared
        self._chips, self._sender = simpy.Resource(env), simpy.Resource(env)
        self.rare_delays = RareDelays(self._program, entries, state, random)
        self._layers = lru_cache(256)(self._probe_layers)
        self._send = lru_cache(None)(self._plan_send)
        self.set_condition(state.condition())

    @property
    def peak_queue_depth(self) -> int:
        return self._costs.peak_queue_depth

    @property
    def is_free(self) -> bool:
        """Whether nothing uses its links or banks at the moment."""
        return self._sharing.is_free(self.resources)

    def set_condition(self, condition: Condition) -> None:
        self.condition = condition
        self.step_cost = self._costs.of(self._program, condition)
        self.resources = resources_of(self._program, self._planner, condition) if self._is_shared else []

    def run(self, shape: BatchShape, cost: Cost, contentions: list[Contention]) -> Process:
        """Adds what it spends to `cost`. Returns the time of its operators, had they been alone."""
        with self._chips.request() as turn:
            yield from self.queue_for(turn, cost)
            operators_ps = yield from self._run_operators(shape, cost, contentions)
        if self._receiver:
            with self._sender.request() as turn:
                yield from self.queue_for(turn, cost)
                start_ps, (schedule, entry) = self._env.now, self._send(self.condition, shape.tokens)
                yield from self._sharing.run(Transfer(self._env, schedule, operators_ps), contentions)
                yield self._env.timeout(round(schedule.latency_ps))
                cost.count(entry, 1)
                cost.spend(self._entries.unit(("time", "send", "collectives")), self._env.now - start_ps)
        return operators_ps

    def queue_for(self, turn: simpy.Event, cost: Cost) -> Process:
        if not turn.triggered:
            start_ps = self._env.now
            yield turn
            cost.spend(self._entries.unit(("time", "pipeline_wait", "queueing")), self._env.now - start_ps)

    def _run_operators(self, shape: BatchShape, cost: Cost, contentions: list[Contention]) -> Process:
        env, own = self._env, self.step_cost.cost(shape)
        start_ps, alone_ps, waited_ps = env.now, own.time_ps, 0.0
        self.rare_delays.add_to(own)
        if self.resources:
            task = StageTask(self._program, self.condition, shape)
            step = FastStep(
                env,
                task,
                self.resources,
                alone_ps,
                lambda: self._entries.sum(own.whole())[LINKS_BUSY_COLUMN],
                lambda done_ps: self._demands_after(task, alone_ps, done_ps),
            )
            yield from self._sharing.run(step, contentions)
            if (waited_ps := env.now - start_ps - round(alone_ps)) > 1:
                met_kv = self._program.shares_banks and any(isinstance(task, Schedule) for _, task in step.met)
                wait = ("kv_transfer_wait", "kv_copies") if met_kv else ("link_wait", "collectives")
                own.spend(self._entries.unit(("time", *wait)), waited_ps)
        if (left_ps := start_ps + round(own.time_ps) - env.now) > 0:
            yield env.timeout(left_ps)
        cost.include(own)
        return alone_ps

    def _demands_after(self, task: StageTask, alone_ps: float, done_ps: float) -> Iterator[Demand]:
        return demands_after(self._layers(task.condition, task.shape.rounded(_SIZE_BITS)), alone_ps, done_ps)

    def _probe_layers(self, condition: Condition, shape: BatchShape) -> Layers:
        prober = Prober(self._program, self._planner, condition)
        return [(prober.pattern(operators), count) for operators, count in self._program.layers(shape) if operators]

    def _plan_send(self, condition: Condition, tokens: int) -> tuple[Schedule, int]:
        assert self._receiver
        schedule, counters = activations(self._planner, condition, self._program, self._receiver, tokens)
        return schedule, self._entries.add(counters)


class EventStage(Stage):
    """At the event resolution: the components themselves run, on the run's clock."""

    _launcher: Launcher | None = None

    @property
    def peak_queue_depth(self) -> int:
        return max(super().peak_queue_depth, self._launcher.sim.peak_queue_depth if self._launcher else 0)

    def _run_operators(self, shape: BatchShape, cost: Cost, contentions: list[Contention]) -> Process:
        if not self._launcher:
            sim = Simulation(self._env, self._program.hardware, self.condition, self._random)
            self._launcher = Launcher(sim, self._program, self._planner, self._sharing.fluid)
        sim, start_ps = self._launcher.sim, self._env.now
        sim.condition, sim.error_scale, sim.counters = self.condition, self._state.error_scale, new_counters()
        yield from self._launcher.run(self._program.layers(shape, sim.random))
        time_ps = self._env.now - start_ps
        (cost.add_prefill if shape.chunks else cost.add)(term(self._entries.add(sim.counters), 1), time_ps)
        if shape.chunks and shape.decodes:
            # Only to tell the two phases apart in the results: what the decodes alone would have cost.
            decodes = self.step_cost.cost(BatchShape(shape.decodes, shape.kv_tokens, logit_rows=shape.decodes))
            cost.include(decodes)
            cost.add_prefill(*negated((decodes.terms, decodes.time_ps)))
        return time_ps


def resources_of(program: Program, planner: Planner, condition: Condition) -> list[Resource]:
    """The links that a stage's collectives could use, and its banks if transfers use them too."""
    network, chips = planner.network(condition), program.stage.chips
    resources: list[Resource] = []
    if len(chips) > 1:
        resources.extend(network.resources[index] for index in sorted(planner.team(network, chips).resources()))
    if program.hardware.kv.mirror:
        resources.extend(planner.collective(network, "mirror", (chips,), 1e9).uses)
    if program.shares_banks:
        resources.extend(BankName(chips[0], bank) for bank in range(program.hardware.hbm.banks + 1))
    return list(dict.fromkeys(resources))
