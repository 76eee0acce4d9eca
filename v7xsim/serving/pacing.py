"""How long an engine's next step takes: alone on the node, or through stages that it shares."""

from collections.abc import Callable
from typing import NamedTuple

from v7xsim.hardware.simulation import Condition, Process
from v7xsim.metrics.cost import Cost
from v7xsim.runtime.deployment import Instance
from v7xsim.runtime.plan import Chunks, StepPlan
from v7xsim.serving.bench import Bench
from v7xsim.serving.node import Node
from v7xsim.timing.overheads import Overheads
from v7xsim.timing.stages import StageServer

# A stretch of decode steps is timed at its ends and its middle. This keeps it as good as straight.
LONGEST_STRETCH = 128


class ObservedStep(NamedTuple):
    number: int  # from 0, in the order in which steps end
    start_ps: float
    time_ps: float
    operators_ps: float  # without host time, KV copies, rare delays and waits for other groups
    instance: Instance
    condition: Condition
    plan: StepPlan


class Pacer:
    def __init__(
        self, node: Node, instance: Instance, stages: list[StageServer], bench: Bench, overheads: Overheads
    ) -> None:
        self._node = node
        self._instance = instance
        self._stages = stages
        self._stage = stages[0]  # the only one, when alone
        self._chance = stages[0].chance
        self._bench = bench
        self._kv = bench.kv
        self._overheads = overheads
        self._cost = Cost()  # when alone, each step overwrites the last
        self._has_timeouts = bool(node.scenario.scheduler.queue_timeout_s)
        self.read_remote_kv: Callable[[Cost], Process] | None = None
        self.is_watched = False
        self._seen: tuple[ObservedStep, float]  # the last stretch's middle step, and what only its first step paid

    @property
    def is_alone(self) -> bool:
        """No other group can get in the way, so a step's time is known when it starts."""
        is_shared = len(self._stages) > 1 or self._node.links_are_shared or self.read_remote_kv
        return self._node.scenario.fidelity == "fast" and not is_shared

    def stretch(self, decodes: int, steps: int, left_ps: float) -> tuple[int, float]:
        """How many of `steps` decode steps can go before anything else happens, and how much longer each gets."""
        kv, bench = self._kv, self._bench
        quiet_ps = self._chance.quiet_ps(decodes)
        if quiet_ps == 0.0 or (bench.waiting.length and (kv.copy_ps or self._has_timeouts)):
            return 1, 0.0
        timer, step = self._stage.timer, 1.0 * bench.step
        first_ps = timer.decode_ps(decodes, kv.attended, step)
        if kv.copy_ps > self._overheads.harmless_copy_share * first_ps:
            return 1, 0.0
        with_host_ps = first_ps + self._overheads.host_ps(decodes)
        if steps > LONGEST_STRETCH:
            steps = LONGEST_STRETCH
        later = steps - 1.0  # the steps after the first
        if later * with_host_ps >= left_ps or steps * first_ps >= quiet_ps or bench.step + steps > kv.full_at_step:
            steps = int(min(steps, kv.full_at_step - step, left_ps / with_host_ps + 1, quiet_ps / first_ps))
            later = steps - 1.0
            if steps < 2:
                return 1, 0.0
        slope_ps = (timer.decode_ps(decodes, kv.attended, step + later) - first_ps) / later
        while steps > 1 and (
            later * (with_host_ps + slope_ps * (later - 1.0) * 0.5) >= left_ps
            or (later + 1.0) * (first_ps + slope_ps * later * 0.5) >= quiet_ps
        ):
            steps -= 1
            later -= 1.0
        return steps, slope_ps

    def price(self, decodes: int, chunks: Chunks, logit_rows: int, steps: int) -> tuple[Cost, int]:
        """When alone. Returns the cost of a stretch's middle step, and the time of them all."""
        kv, chance, timer, cost = self._kv, self._chance, self._stage.timer, self._cost
        count = 1.0 * steps
        step = (count - 1.0) * 0.5 + self._bench.step
        routing = chance.routing(StepPlan(decodes, (), chunks).tokens) if chance.routes else 0.0
        timer.price(cost, decodes, kv.attended, step, chunks, logit_rows, routing)
        operators_ps = cost.time_ps
        is_struck = chance.may_strike(operators_ps * count) and steps == 1
        if is_struck or kv.copy_ps > self._overheads.harmless_copy_share * operators_ps:
            # Errors and long copies depend on all the bytes that the step moves.
            timer.count_kv(cost, kv.attended.at(step) if decodes else ())
            if is_struck:
                chance.add_delays(cost)
        once_ps = self._overheads.add(cost, decodes + len(chunks), count)
        if self.is_watched:
            plan = StepPlan(decodes, kv.attended.at(step) if decodes else (), chunks, logit_rows, routing)
            middle = self._observed(plan, self._node.env.now, cost.time_ps, operators_ps, self._node.condition)
            self._seen = middle, once_ps
        return cost, round(cost.time_ps * count + once_ps)

    def pass_through_stages(self, decodes: int, chunks: Chunks, logit_rows: int) -> Process:
        """When not alone. Returns the step's cost once it has ended."""
        env, kv, condition = self._node.env, self._kv, self._node.condition
        plan = StepPlan(decodes, kv.attended.at(self._bench.step) if decodes else (), chunks, logit_rows)
        if self._chance.routes:
            plan = plan._replace(routing=self._chance.routing(plan.tokens))
        cost, start_ps, operators_ps = Cost(), env.now, 0.0
        if self.read_remote_kv and decodes:
            yield from self.read_remote_kv(cost)
        for stage in self._stages:
            operators_ps += yield from stage.serve(plan, cost)
        before_ps = cost.time_ps
        once_ps = self._overheads.add(cost, decodes + len(chunks))
        if after_ps := round(cost.time_ps - before_ps + once_ps):
            yield env.timeout(after_ps)
        if self.is_watched:
            self._seen = self._observed(plan, start_ps, env.now - start_ps, operators_ps, condition), 0.0
        return cost

    def _observed(
        self, plan: StepPlan, start_ps: float, time_ps: float, operators_ps: float, condition: Condition
    ) -> ObservedStep:
        return ObservedStep(0, start_ps, time_ps, operators_ps, self._instance, condition, plan)

    def seen_steps(self, steps: int, slope_ps: float) -> list[ObservedStep]:
        """Those of the last stretch, numbered from 0."""
        middle, once_ps = self._seen
        seen, start_ps, plan = [], middle.start_ps, middle.plan
        for index in range(steps):
            extra_ps = slope_ps * (index - (steps - 1) / 2)
            time_ps = middle.time_ps + extra_ps + (0 if index else once_ps)
            if steps > 1:
                plan = plan._replace(kv_tokens=self._kv.attended.at(self._bench.step + index))
            operators_ps = middle.operators_ps + extra_ps
            seen.append(ObservedStep(index, start_ps, time_ps, operators_ps, self._instance, middle.condition, plan))
            start_ps += time_ps
        return seen
