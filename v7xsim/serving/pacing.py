"""How long an engine's next step takes: alone on the node, or through stages that it shares."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from v7xsim.hardware.simulation import Condition, Process
from v7xsim.metrics.entries import Cost
from v7xsim.runtime.deployment import Instance
from v7xsim.runtime.plan import StepPlan
from v7xsim.serving.bench import Bench
from v7xsim.serving.node import Node
from v7xsim.serving.timing.overheads import Overheads
from v7xsim.serving.timing.stages import StageServer

# A stretch of decode steps is timed at its ends and its middle. This keeps it as good as straight.
LONGEST_STRETCH = 128

Chunks = Sequence[tuple[int, int]]


class ObservedStep(NamedTuple):
    number: int  # from 0, in the order in which steps end
    start_ps: float
    time_ps: float
    operators_ps: float  # without host time, KV copies, rare delays and waits for other groups
    instance: Instance
    condition: Condition
    plan: StepPlan


class Pacer:
    def __init__(self, node: Node, instance: Instance, stages: list[StageServer], bench: Bench) -> None:
        self._node = node
        self._instance = instance
        self._stages = stages
        self._chance = stages[0].chance
        self._bench = bench
        self._kv = bench.kv
        self._overheads = Overheads(instance, node.books.entries)
        self._has_timeouts = bool(node.scenario.scheduler.queue_timeout_s)
        self.read_remote_kv: Callable[[Cost], Process] | None = None
        self.seen: list[ObservedStep] | None = None  # the last steps, numbered from 0, if someone watches

    @property
    def is_alone(self) -> bool:
        """No other group can get in the way, so a step's time is known when it starts."""
        is_shared = len(self._stages) > 1 or self._node.links_are_shared or self.read_remote_kv
        return self._node.scenario.fidelity == "fast" and not is_shared

    def stretch(self, decodes: int, steps: int, left_ps: float) -> tuple[int, float]:
        """How many of `steps` decode steps can go before anything else happens, and how much longer each gets."""
        kv, step, copies = self._kv, self._bench.step, self._kv.copies
        quiet_ps = self._chance.quiet_ps(decodes)
        if not quiet_ps or (self._bench.waiting.length and (copies or self._has_timeouts)):
            return 1, 0.0
        timer = self._stages[0].timer
        first_ps = timer.decode_ps(decodes, kv.attended.at(step))
        if copies and copies.time_ps > self._overheads.harmless_copy_share * first_ps:
            return 1, 0.0
        with_host_ps = first_ps + self._overheads.host_ps(decodes)
        steps = int(
            min(steps, LONGEST_STRETCH, kv.full_at_step - step, left_ps / with_host_ps + 1, quiet_ps / first_ps)
        )
        if steps < 2:
            return 1, 0.0
        slope_ps = (timer.decode_ps(decodes, kv.attended.at(step + steps - 1)) - first_ps) / (steps - 1)
        while steps > 1 and (
            (steps - 1) * (with_host_ps + slope_ps * (steps - 2) / 2) >= left_ps
            or steps * (first_ps + slope_ps * (steps - 1) / 2) >= quiet_ps
        ):
            steps -= 1
        return steps, slope_ps

    def price(self, decodes: int, chunks: Chunks, logit_rows: int, steps: int, slope_ps: float) -> tuple[Cost, int]:
        """When alone. Returns the cost of a stretch's middle step, and the time of them all."""
        kv, chance = self._kv, self._chance
        kv_tokens = kv.attended.at(self._bench.step + (steps - 1) / 2) if decodes else ()
        routing = chance.routing(StepPlan(decodes, (), chunks).tokens) if chance.routes else 0.0
        cost = self._stages[0].timer.cost(decodes, kv_tokens, chunks, logit_rows, routing)
        operators_ps = cost.time_ps
        chance.add_delays(cost, steps)
        once_ps = self._overheads.add(cost, decodes + len(chunks), kv.copies, steps)
        kv.copies = None
        if self.seen is not None:
            plan = StepPlan(decodes, kv_tokens, tuple(chunks), logit_rows, routing)
            middle = self._observed(plan, self._node.env.now, cost.time_ps, operators_ps, self._node.condition)
            self.seen = self._unfolded(middle, once_ps, steps, slope_ps)
        return cost, round(cost.time_ps * steps + once_ps)

    def pass_through_stages(self, decodes: int, chunks: Chunks, logit_rows: int) -> Process:
        """When not alone. Returns the step's cost once it has ended."""
        env, kv, condition = self._node.env, self._kv, self._node.condition
        plan = StepPlan(decodes, kv.attended.at(self._bench.step) if decodes else (), tuple(chunks), logit_rows)
        if self._chance.routes:
            plan = plan._replace(routing=self._chance.routing(plan.tokens))
        cost, start_ps, operators_ps = Cost(), env.now, 0.0
        if self.read_remote_kv and decodes:
            yield from self.read_remote_kv(cost)
        for stage in self._stages:
            operators_ps += yield from stage.serve(plan, cost)
        before_ps = cost.time_ps
        once_ps = self._overheads.add(cost, decodes + len(chunks), kv.copies)
        kv.copies = None
        if after_ps := round(cost.time_ps - before_ps + once_ps):
            yield env.timeout(after_ps)
        if self.seen is not None:
            self.seen = [self._observed(plan, start_ps, env.now - start_ps, operators_ps, condition)]
        return cost

    def _observed(
        self, plan: StepPlan, start_ps: float, time_ps: float, operators_ps: float, condition: Condition
    ) -> ObservedStep:
        return ObservedStep(0, start_ps, time_ps, operators_ps, self._instance, condition, plan)

    def _unfolded(self, middle: ObservedStep, once_ps: float, steps: int, slope_ps: float) -> list[ObservedStep]:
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
