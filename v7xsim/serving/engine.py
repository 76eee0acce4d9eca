"""The request loop of one replica, or of one micro-batch of a pipeline: plan a step, time it, hand out tokens."""

from collections.abc import Callable
from typing import NamedTuple

import simpy

from v7xsim.errors import InputError
from v7xsim.hardware.simulation import Condition, Process
from v7xsim.metrics.counters import CAUSES
from v7xsim.metrics.entries import Cost
from v7xsim.metrics.ledger import Ledger
from v7xsim.randomness import stream
from v7xsim.runtime.deployment import Instance
from v7xsim.runtime.kv.cache import KvCache
from v7xsim.runtime.kv.paged import PagedCache
from v7xsim.runtime.kv.two_buffer import TwoBufferCache
from v7xsim.runtime.plan import StepPlan
from v7xsim.runtime.request import Request
from v7xsim.serving.bench import OUT_OF_MEMORY, Bench
from v7xsim.serving.node import Node
from v7xsim.serving.outcomes import Outcomes
from v7xsim.serving.schedulers import make_scheduler
from v7xsim.serving.schedulers.base import Batch
from v7xsim.serving.timing.overheads import Overheads
from v7xsim.serving.timing.stages import StageServer
from v7xsim.units import S

# A stretch of decode steps is timed at its ends and its middle. This keeps it as good as straight.
LONGEST_STRETCH = 128
_PREFILL, _FAULTS = CAUSES.index("prefill"), CAUSES.index("faults")


class ObservedStep(NamedTuple):
    number: int  # from 0, in the order in which steps end
    start_ps: float
    time_ps: float
    operators_ps: float  # without host time, KV copies, rare delays and waits for other groups
    instance: Instance
    condition: Condition
    plan: StepPlan


class Engine:
    def __init__(
        self, node: Node, instance: Instance, stages: list[StageServer], outcomes: Outcomes, number: int
    ) -> None:
        scenario = node.scenario
        self._node = node
        self._env = node.env
        self._stages = stages
        self._outcomes = outcomes
        self.instance = instance
        self.number = number
        self._ledger = Ledger(node.books)
        node.ledgers.append(self._ledger)
        self.kv: KvCache
        if scenario.hardware.kv.policy == "paged":
            self.kv = PagedCache(instance, node.counters)
        else:
            self.kv = TwoBufferCache(instance, node.counters, stream(scenario.seed, f"kv {number}"))
        self.bench = Bench(node, self.kv, self._ledger, outcomes)
        self._scheduler = make_scheduler(scenario.scheduler.policy, instance.replica.role)
        self._overheads = Overheads(instance, node.books.entries)
        self._timeout_ps = (scenario.scheduler.queue_timeout_s or 0) * S
        self._may_stretch = not getattr(self._scheduler, "every_step", False)
        self._is_alone = len(stages) == 1 and scenario.fidelity == "fast"
        self._gap_cause = _PREFILL
        self._last_step_ps = 0.0
        self._wake: simpy.Event | None = None
        self.observer: Callable[[ObservedStep], None] | None = None
        self.read_remote_kv: Callable[[Cost], Process] | None = None
        self._env.process(self._run())

    def submit(self, request: Request) -> None:
        self.bench.waiting.add(request)
        self.wake()

    def wake(self) -> None:
        if self._wake:
            self._wake.succeed()
            self._wake = None

    def _run(self) -> Process:
        env, node, bench = self._env, self._node, self.bench
        while True:
            if env.peek() == env.now:
                yield env.timeout(0)  # whatever arrives at this very moment can still join the step
            if env.now >= node.next_tick_ps:
                node.tick()
            if node.outages.open and bench.load:
                yield from self._wait_out_stall()
                continue
            batch = self._plan()
            decodes = len(bench.decoding) if batch.decode else 0
            if not decodes and not batch.chunks:
                yield from self._idle()
            elif self._is_alone and not node.links_are_shared and not self.read_remote_kv:
                yield from self._step_alone(batch, decodes)
            else:
                yield from self._step_through_stages(batch, decodes)

    def _plan(self) -> Batch:
        bench = self.bench
        if self._timeout_ps:
            for request in bench.waiting.take_older_than(self._env.now - self._timeout_ps):
                self._outcomes.time_out(request)
        while bench.decoding and not self.kv.steps_of_room(bench.step):
            bench.make_room()
        batch = self._scheduler.plan(bench)
        for request, tokens in batch.chunks:
            if request not in bench.prefilling or not 0 < tokens <= request.prefill_left:
                raise InputError(
                    f"scheduler.policy planned {tokens} tokens for request {request.number}. "
                    "A chunk needs an admitted request, and from 1 to its prefill_left tokens."
                )
        return batch

    def _idle(self) -> Process:
        bench = self.bench
        if bench.prefilling or bench.decoding:
            raise InputError("scheduler.policy planned an empty step while admitted requests had work left.")
        if bench.waiting and not bench.lent:
            # Nothing runs that could free memory, so the first in line either gets in now or never.
            if not self.kv.finish_copies() and not bench.admit(bench.waiting.first()):
                self._node.counters["HBM3E_OOM"] += 1
                bench.fail([bench.waiting.first()], OUT_OF_MEMORY)
            return
        self.kv.finish_copies()
        self._wake = self._env.event()
        yield self._wake

    def _wait_out_stall(self) -> Process:
        node, bench = self._node, self.bench
        self._gap_cause = _FAULTS
        node.outages.notice()
        repaired = node.outages.repaired
        if repaired not in (yield repaired | self._env.timeout(round(node.scenario.hardware.host.watchdog_s * S))):
            node.outages.stalled = True
            node.counters["watchdog_timeouts"] += 1
            node.on_signal("watchdog")
            bench.fail(
                [*bench.decoding, *bench.prefilling, *bench.waiting],
                "the node stalled until the watchdog fired",
            )

    def _step_plan(self, batch: Batch, decodes: int) -> StepPlan:
        logit_rows, tokens, chunks = decodes, decodes, []
        for request, new in batch.chunks:
            chunks.append((new, request.prefilled))
            tokens += new
            logit_rows += new == request.prefill_left
        kv_tokens = self.kv.attended.at(self.bench.step) if decodes else ()
        return StepPlan(decodes, kv_tokens, tuple(chunks), logit_rows, self._stages[0].chance.routing(tokens))

    def _step_alone(self, batch: Batch, decodes: int) -> Process:
        """With no other group in the way, like decode steps up to the next event are taken as one stretch."""
        stage, start_ps = self._stages[0], int(self._env.now)
        plan, steps, slope_ps = self._step_plan(batch, decodes), 1, 0.0
        if not batch.chunks and self._may_stretch:
            steps, slope_ps = self._stretch(plan)
        if steps > 1:
            plan = StepPlan(decodes, self.kv.attended.at(self.bench.step + (steps - 1) / 2), (), decodes)
        condition = self._node.condition
        cost = stage.timer.cost(plan)
        operators_ps = cost.total_ps
        stage.chance.add_delays(cost, steps)
        once_ps = self._add_overheads(batch, decodes, cost, steps)
        yield self._env.timeout(round(cost.total_ps * steps + once_ps))
        if self.observer:
            self._observe(plan, condition, start_ps, cost.total_ps, operators_ps, steps, slope_ps)
        self._finish(batch, plan, cost, start_ps, steps, slope_ps)

    def _stretch(self, plan: StepPlan) -> tuple[int, float]:
        """How many like steps can go before anything else happens, and how much longer each is than the last."""
        node, bench, kv, stage = self._node, self.bench, self.kv, self._stages[0]
        steps = min(bench.next_due_step - bench.step, self._outcomes.steps_before_warm(), LONGEST_STRETCH)
        if steps < 2 or (bench.waiting.length and (kv.copies or self._timeout_ps)):
            return 1, 0.0
        timer, decodes = stage.timer, plan.decodes
        first_ps = timer.decode_ps(decodes, plan.kv_tokens)
        if kv.copies and self._overheads.may_stall(kv.copies, first_ps):
            return 1, 0.0
        host_ps = self._overheads.host_ps(decodes)
        left_ps = min(self._env.peek(), node.next_tick_ps) - self._env.now
        quiet_ps = stage.chance.quiet_ps(decodes)
        steps = int(min(steps, kv.steps_of_room(bench.step), left_ps / (first_ps + host_ps) + 1, quiet_ps / first_ps))
        if steps < 2:
            return 1, 0.0
        slope_ps = (timer.decode_ps(decodes, kv.attended.at(bench.step + steps - 1)) - first_ps) / (steps - 1)
        while steps > 1 and (
            (steps - 1) * (first_ps + host_ps + slope_ps * (steps - 2) / 2) >= left_ps
            or steps * (first_ps + slope_ps * (steps - 1) / 2) >= quiet_ps
        ):
            steps -= 1
        return steps, slope_ps

    def _step_through_stages(self, batch: Batch, decodes: int) -> Process:
        start_ps, condition = int(self._env.now), self._node.condition
        plan, cost, operators_ps = self._step_plan(batch, decodes), Cost(), 0.0
        if self.read_remote_kv and decodes:
            yield from self.read_remote_kv(cost)
        for stage in self._stages:
            operators_ps += yield from stage.serve(plan, cost)
        before_ps = cost.total_ps
        once_ps = self._add_overheads(batch, decodes, cost, 1)
        yield self._env.timeout(round(cost.total_ps - before_ps + once_ps))
        if self.observer:
            self._observe(plan, condition, start_ps, self._env.now - start_ps, operators_ps, 1, 0.0)
        self._finish(batch, plan, cost, start_ps, 1, 0.0)

    def _add_overheads(self, batch: Batch, decodes: int, cost: Cost, steps: int) -> float:
        copies, self.kv.copies = self.kv.copies, None
        return self._overheads.add(cost, decodes + len(batch.chunks), copies, steps)

    def _finish(self, batch: Batch, plan: StepPlan, cost: Cost, start_ps: int, steps: int, slope_ps: float) -> None:
        bench, ledger, end_ps, decodes = self.bench, self._ledger, int(self._env.now), plan.decodes
        running = len(bench.decoding) + len(bench.prefilling)
        ledger.steps(start_ps, end_ps, cost, steps, slope_ps, decodes, plan.logit_rows, bench.waiting.length, running)
        self._node.books.steps += steps
        self._last_step_ps = cost.total_ps
        self.kv.finish_copies()
        if decodes:
            first_end_ps = end_ps - (steps - 1) * (cost.time_ps + slope_ps / 2)
            self._record_gaps(decodes, first_end_ps, first_end_ps - start_ps - (cost.total_ps - cost.time_ps))
            bench.step += steps
            bench.last_decode_ps = end_ps
        for request, tokens in batch.chunks:
            request.prefilled += tokens
            if not request.prefill_left:
                bench.finish_prefill(request, end_ps)
        bench.finish_due(self._last_step_ps)
        if ledger.is_full:
            ledger.settle()
        self._outcomes.after_step()

    def _record_gaps(self, decodes: int, end_ps: float, own_ps: float) -> None:
        bench, ledger = self.bench, self._ledger
        if bench.late_joiners:
            for request, cause in bench.late_joiners.items():
                gap_ps = end_ps - request.last_token_ps
                ledger.gap(gap_ps, 1, gap_ps - own_ps, self._gap_cause if cause < 0 else cause)
            decodes -= len(bench.late_joiners)
            bench.late_joiners.clear()
        if decodes:
            gap_ps = end_ps - bench.last_decode_ps
            ledger.gap(gap_ps, decodes, gap_ps - own_ps, self._gap_cause)
        self._gap_cause = _PREFILL

    def _observe(
        self,
        plan: StepPlan,
        condition: Condition,
        start_ps: float,
        time_ps: float,
        operators_ps: float,
        steps: int,
        slope_ps: float,
    ) -> None:
        assert self.observer
        for index in range(steps):
            extra_ps = slope_ps * (index - (steps - 1) / 2)
            if steps > 1:
                plan = plan._replace(kv_tokens=self.kv.attended.at(self.bench.step + index))
            number = self._node.books.steps + index
            self.observer(
                ObservedStep(
                    number,
                    start_ps,
                    time_ps + extra_ps,
                    operators_ps + extra_ps,
                    self.instance,
                    condition,
                    plan,
                )
            )
            start_ps += time_ps + extra_ps
