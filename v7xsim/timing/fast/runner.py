"""Gives a stage's steps their costs from the tables, under the node's current condition."""

from v7xsim.hardware.fabric.collectives.planner import Planner
from v7xsim.hardware.flow import BankName, Resource
from v7xsim.hardware.simulation import Condition, Process
from v7xsim.metrics.cost import Cost
from v7xsim.metrics.entries import BANK_COLUMNS, SAMPLED_BANKS
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.runtime.program import Program
from v7xsim.timing.fast.cost import FastStepCosts
from v7xsim.timing.fast.rare_delays import RareDelays
from v7xsim.timing.sharing import NEGLIGIBLE
from v7xsim.timing.step_cost import RunContext
from v7xsim.timing.transfers import KvCopies
from v7xsim.units import ps_per_byte


class FastRunnerBase:
    """The part of the fast resolution's `StepRunner` that reads the tables. `CompetingRunner` runs the steps."""

    def __init__(
        self,
        context: RunContext,
        program: Program,
        condition: Condition,
        costs: FastStepCosts,
        rare_delays: RareDelays,
        is_shared: bool,
    ) -> None:
        """`is_shared` says that other work may use this stage's links or banks."""
        self._env, self._planner, self._sharing, self._entries = context
        self._program = program
        self._costs = costs
        self.rare_delays = rare_delays
        self._is_shared = is_shared
        self.set_condition(condition)

    @property
    def peak_queue_depth(self) -> int:
        return self._costs.peak_queue_depth

    def set_condition(self, condition: Condition) -> None:
        self.condition = condition
        self.step_cost = self._costs.of(self._program, condition)
        self.shared_resources = resources_of(self._program, self._planner, condition) if self._is_shared else []
        # Copies that take no longer than this cannot noticeably delay even the shortest step.
        self.negligible_copy_ps = NEGLIGIBLE * self.step_cost.least_ps(1) * min(self._program.bank_rates(condition))

    def must_simulate(self, copies: KvCopies, shape: BatchShape) -> bool:
        if copies.time_ps <= self.negligible_copy_ps:
            return False
        hbm, step = self._program.hardware.hbm, self.step_cost.cost(shape)
        if hbm.chip_bandwidth_gb_s or self.condition.odd_chips or copies.time_ps > step.time_ps / 2:
            return True
        # The step and the copies each use their common banks for some time. The delay is at most the shorter time.
        pools = zip(self._program.pools, copies.pool_bytes, strict=True)
        common = [bank % SAMPLED_BANKS for banks, size_bytes in pools if size_bytes for bank in banks]
        chip_bytes = self._entries.sum(step.whole())[BANK_COLUMNS][common].max() / len(self._program.stage.chips)
        return min(float(chip_bytes) * ps_per_byte(hbm.bank_bandwidth_gb_s), copies.time_ps) > NEGLIGIBLE * step.time_ps

    def swap_pointers(self, resizes: float, cost: Cost) -> Process:
        """Takes no time. If a wait for the CAR could matter, the builder chooses the event runner instead."""
        yield from ()


def resources_of(program: Program, planner: Planner, condition: Condition) -> list[Resource]:
    """Lists the links that a stage's collectives could use, and also its banks if KV transfers use them."""
    network, chips = planner.network(condition), program.stage.chips
    resources: list[Resource] = []
    if len(chips) > 1:
        resources.extend(network.resources[index] for index in sorted(planner.communicator(network, chips).resources()))
    if program.hardware.kv.mirror:
        resources.extend(planner.collective(network, "mirror", (chips,), 1e9).uses)
    if program.shares_banks:
        resources.extend(banks_of(program))
    return list(dict.fromkeys(resources))


def banks_of(program: Program) -> list[Resource]:
    return [BankName(program.stage.chips[0], bank) for bank in range(program.hardware.hbm.banks + 1)]
