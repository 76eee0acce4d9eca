"""Runs a stage's steps at event level, on chips that have a power limit."""

from v7xsim.hardware.power.energy import LOGIC_ENERGY
from v7xsim.hardware.simulation import Condition, Process
from v7xsim.metrics.cost import Cost
from v7xsim.metrics.counters import CAUSES
from v7xsim.metrics.packing import term
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.timing.power_limit import Governor, slowed_share
from v7xsim.timing.sharing import Contention
from v7xsim.timing.step_cost import RunContext, StepCost, StepRunner
from v7xsim.timing.transfers import KvCopies

_POWER_LIMIT = CAUSES.index("power_limit")


class GovernedRunner:
    """A `StepRunner` that sets the clock of another runner's components before each step.

    The governor chooses the clock from an estimate of the step. The components then run at that clock, and the
    governor charges for the energy that they really counted.
    """

    def __init__(
        self, context: RunContext, runner: StepRunner, governor: Governor, condition: Condition, ranks: int
    ) -> None:
        self._env, self._entries = context.env, context.entries
        self._runner = runner
        self._governor = governor
        self._condition = condition
        self._ranks = ranks

    @property
    def step_cost(self) -> StepCost:
        return self._runner.step_cost

    @property
    def peak_queue_depth(self) -> int:
        return self._runner.peak_queue_depth

    def set_condition(self, condition: Condition) -> None:
        self._condition = condition
        self._runner.set_condition(condition)

    def must_simulate(self, copies: KvCopies, shape: BatchShape) -> bool:
        return self._runner.must_simulate(copies, shape)

    def swap_pointers(self, resizes: float, cost: Cost) -> Process:
        return self._runner.swap_pointers(resizes, cost)

    def run(self, shape: BatchShape, cost: Cost, contentions: list[Contention], has_copies: bool) -> Process:
        unit, own = self._entries.unit, Cost()
        throttle = self._governor.choose(self.step_cost.cost(shape))
        self._runner.set_condition(self._condition._replace(clock=throttle.clock if throttle else 1.0))
        time_ps = yield from self._runner.run(shape, own, contentions, has_copies)
        pause_ps = round(self._governor.charge(own))
        cost.add_cost(own)
        add = cost.add_prefill if shape.chunks else cost.add
        if throttle:
            add(term(unit(("clock_deficit",)), (1 - throttle.clock) * time_ps), 0.0)
            # The components counted the slowest rank's saving on every chip, but the others save less.
            unslowed = 1 - slowed_share(shape.tokens, shape.group_tokens, self._ranks)
            add(term(unit(LOGIC_ENERGY), -throttle.logic_change_j * unslowed), 0.0)
        if pause_ps:
            yield self._env.timeout(pause_ps)
            add(term(unit(("time", "power_pause", "power_limit")), pause_ps), pause_ps)
        return time_ps - self._entries.sum(own.whole())[_POWER_LIMIT]
