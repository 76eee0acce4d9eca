"""Runs a stage's steps at event level: the hardware components themselves execute them, on the run's clock."""

from v7xsim.hardware.dispatch.arbiter import Arbiter
from v7xsim.hardware.dispatch.arbitration import Bid
from v7xsim.hardware.simulation import Condition, Process, Simulation
from v7xsim.hardware.state import NodeState
from v7xsim.metrics.cost import Cost, negated
from v7xsim.metrics.counters import new_counters
from v7xsim.metrics.packing import term
from v7xsim.randomness import Random
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.runtime.launcher import Launcher
from v7xsim.runtime.program import Program
from v7xsim.timing.sharing import Contention
from v7xsim.timing.step_cost import RunContext, StepCosts
from v7xsim.timing.transfers import KvCopies
from v7xsim.units import NS


class EventStepRunner:
    """The event resolution's `StepRunner`."""

    def __init__(
        self,
        context: RunContext,
        program: Program,
        state: NodeState,
        estimates: StepCosts,
        arbiter: Arbiter,
        random: Random,
        simulate_one_chip: bool,
    ) -> None:
        """`arbiter` is that of the stage's node. With `simulate_one_chip`, one chip represents all identical ones."""
        self._env, self._planner, self._sharing, self._entries = context
        self._program = program
        self._state = state
        self._estimates = estimates
        self._arbiter = arbiter
        self._random = random
        self._simulate_one_chip = simulate_one_chip
        self._launcher: Launcher | None = None
        self._peak_queue_depth = 0
        self.set_condition(state.condition())

    @property
    def peak_queue_depth(self) -> int:
        return max(self._estimates.peak_queue_depth, self._peak_queue_depth)

    def set_condition(self, condition: Condition) -> None:
        self._condition = condition
        self.step_cost = self._estimates.of(self._program, condition)

    def must_simulate(self, copies: KvCopies, shape: BatchShape) -> bool:
        return True

    def run(self, shape: BatchShape, cost: Cost, contentions: list[Contention], has_copies: bool) -> Process:
        launcher, start_ps = self._ready_launcher(), self._env.now
        sim = launcher.sim
        launcher.group.shares_banks = self._program.shares_banks or has_copies
        yield from launcher.run(shape)
        self._peak_queue_depth, time_ps = max(self._peak_queue_depth, sim.peak_queue_depth), self._env.now - start_ps
        (cost.add_prefill if shape.chunks else cost.add)(term(self._entries.add(sim.counters), 1), time_ps)
        if shape.chunks and shape.decodes:
            # Results report prefill and decode apart. So move the estimated cost of the decodes out of the prefill's
            # share, which leaves the total as it is.
            decodes = self.step_cost.cost(shape.decodes_alone())
            cost.add_cost(decodes)
            cost.add_prefill(*negated((decodes.terms, decodes.time_ps)))
        return time_ps

    def swap_pointers(self, resizes: float, cost: Cost) -> Process:
        """Spends only the wait for the CAR's validator. `Overheads` adds the validation and the health check."""
        # The swap needs its own counters, because in a pipeline the stage may already be running the next batch.
        hardware, car = self._program.hardware, self._program.hardware.car
        sim = Simulation(self._env, hardware, self._condition.of(self._program.stage.chips))
        bid = Bid(self._program.stage.chips[0], "pointer_swap", self._env.now, resizes * car.validate_ns * NS)
        if car.enabled and (waited_ps := (yield from self._arbiter.take_turn(sim, bid))):
            cost.count(self._entries.add(sim.counters), 1)
            cost.spend(self._entries.unit(("time", "kv_resize", "dispatch")), waited_ps)

    def _ready_launcher(self) -> Launcher:
        """Returns the launcher with fresh counters. The chips keep their state unless the set of stragglers changes."""
        program, condition = self._program, self._condition.of(self._program.stage.chips)
        stragglers = [chip.number for chip in condition.odd_chips]
        if not self._launcher or stragglers != [chip.number for chip in self._launcher.sim.condition.odd_chips]:
            sim = Simulation(self._env, program.hardware, condition, self._random)
            self._launcher = Launcher(
                sim,
                program,
                self._planner,
                self._sharing.fluid,
                self._arbiter,
                simulate_one_chip=self._simulate_one_chip,
            )
        sim = self._launcher.sim
        sim.condition, sim.error_scale, sim.counters = condition, self._state.error_scale, new_counters()
        return self._launcher
