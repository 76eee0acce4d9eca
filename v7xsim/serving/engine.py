"""The request loop of one replica, or of one micro-batch of a pipeline: plan a step, time it, hand out tokens."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import simpy
from simpy import Timeout

from v7xsim.errors import InputError
from v7xsim.hardware.simulation import Condition, Process
from v7xsim.metrics.counters import CAUSES
from v7xsim.metrics.entries import Cost
from v7xsim.metrics.ledger import PREFILL, Ledger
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
_FAULTS = CAUSES.index("faults")

Chunks = Sequence[tuple[int, int]]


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
        # Requests that arrive during a step wait for only a part of it.
        self._step_start_ps = self._not_yet_waiting_ps = 0.0
        self._was_stalled = False
        self._seen: list[ObservedStep] = []
        self._wake: simpy.Event | None = None
        self.observer: Callable[[ObservedStep], None] | None = None
        self.read_remote_kv: Callable[[Cost], Process] | None = None
        self._env.process(self._run())

    def submit(self, request: Request) -> None:
        self.bench.waiting.add(request)
        self._not_yet_waiting_ps += self._env.now - self._step_start_ps
        self.wake()

    def wake(self) -> None:
        if self._wake:
            self._wake.succeed()
            self._wake = None

    def _run(self) -> Process:
        env, node, bench, kv = self._env, self._node, self.bench, self.kv
        is_alone = self._is_alone and not node.links_are_shared and not self.read_remote_kv
        while True:
            now_ps, next_event_ps = env.now, env.peek()
            if next_event_ps == now_ps:
                yield env.timeout(0)  # whatever arrives at this very moment can still join the step
                next_event_ps = env.peek()
            if now_ps >= node.next_tick_ps:
                node.tick()
            if node.outages.open and bench.load:
                yield from self._wait_out_stall()
                continue
            if self._timeout_ps:
                for request in bench.waiting.take_older_than(now_ps - self._timeout_ps):
                    self._outcomes.time_out(request)
            while kv.grows_with_each_step and bench.decoding and not kv.steps_of_room(bench.step):
                bench.make_room()
            batch = self._scheduler.plan(bench)
            decodes = len(bench.decoding) if batch.decode else 0
            if not decodes and not batch.chunks:
                yield from self._idle()
                continue
            chunks, logit_rows = self._checked_chunks(batch, decodes) if batch.chunks else ((), decodes)
            self._step_start_ps, self._not_yet_waiting_ps = now_ps, 0.0
            if is_alone:
                steps, slope_ps = 1, 0.0
                if not chunks and bench.due_steps[0] - bench.step > 1 and self._may_stretch:
                    steps, slope_ps = self._stretch(decodes, min(next_event_ps, node.next_tick_ps) - now_ps)
                cost, time_ps = self._price(now_ps, decodes, chunks, logit_rows, steps, slope_ps)
                yield Timeout(env, time_ps)
            else:
                cost, steps, slope_ps = (yield from self._pass_through_stages(decodes, chunks, logit_rows)), 1, 0.0
            self._finish(batch, decodes, logit_rows, cost, now_ps, steps, slope_ps)

    @staticmethod
    def _checked_chunks(batch: Batch, logit_rows: int) -> tuple[Chunks, int]:
        chunks = []
        for request, tokens in batch.chunks:
            left = request.context_tokens - request.prefilled
            if not 0 < tokens <= left or request.admitted_ps < 0:
                raise InputError(
                    f"scheduler.policy planned {tokens} tokens for request {request.number}. "
                    "A chunk needs an admitted request, and from 1 to its prefill_left tokens."
                )
            chunks.append((tokens, request.prefilled))
            logit_rows += tokens == left
        return chunks, logit_rows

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
        self._was_stalled = True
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

    def _stretch(self, decodes: int, left_ps: float) -> tuple[int, float]:
        """How many like steps can go before anything else happens, and how much longer each is than the last."""
        bench, kv, stage = self.bench, self.kv, self._stages[0]
        quiet_ps = stage.chance.quiet_ps(decodes)
        if not quiet_ps or (bench.waiting.length and (kv.copies or self._timeout_ps)):
            return 1, 0.0
        timer, step = stage.timer, float(bench.step)
        first_ps = timer.decode_ps(decodes, kv.attended.at(step))
        if kv.copies and kv.copies.time_ps > self._overheads.harmless_copy_share * first_ps:
            return 1, 0.0
        with_host_ps = first_ps + self._overheads.host_ps(decodes)
        steps = int(min(bench.due_steps[0] - step, LONGEST_STRETCH, left_ps / with_host_ps + 1, quiet_ps / first_ps))
        if kv.grows_with_each_step:
            steps = min(steps, kv.steps_of_room(bench.step))
        if not self._outcomes.is_warm:
            steps = min(steps, self._outcomes.steps_before_warm())
        if steps < 2:
            return 1, 0.0
        slope_ps = (timer.decode_ps(decodes, kv.attended.at(step + steps - 1)) - first_ps) / (steps - 1)
        while steps > 1 and (
            (steps - 1) * (with_host_ps + slope_ps * (steps - 2) / 2) >= left_ps
            or steps * (first_ps + slope_ps * (steps - 1) / 2) >= quiet_ps
        ):
            steps -= 1
        return steps, slope_ps

    def _price(
        self, start_ps: float, decodes: int, chunks: Chunks, logit_rows: int, steps: int, slope_ps: float
    ) -> tuple[Cost, int]:
        """With no other group in the way, a stretch is one event. Returns its middle step's cost, and its time."""
        stage, kv = self._stages[0], self.kv
        chance = stage.chance
        kv_tokens = kv.attended.at(self.bench.step + (steps - 1) / 2) if decodes else ()
        routing = chance.routing(StepPlan(decodes, (), chunks).tokens) if chance.routes else 0.0
        cost = stage.timer.cost(decodes, kv_tokens, chunks, logit_rows, routing)
        operators_ps = cost.time_ps
        chance.add_delays(cost, steps)
        once_ps = self._overheads.add(cost, decodes + len(chunks), kv.copies, steps)
        kv.copies = None
        if self.observer:
            plan = StepPlan(decodes, kv_tokens, tuple(chunks), logit_rows, routing)
            self._seen = self._unfold(plan, start_ps, cost.time_ps, once_ps, operators_ps, steps, slope_ps)
        return cost, round(cost.time_ps * steps + once_ps)

    def _pass_through_stages(self, decodes: int, chunks: Chunks, logit_rows: int) -> Process:
        env, kv, start_ps, condition = self._env, self.kv, self._env.now, self._node.condition
        plan = StepPlan(decodes, kv.attended.at(self.bench.step) if decodes else (), tuple(chunks), logit_rows)
        plan = plan._replace(routing=self._stages[0].chance.routing(plan.tokens))
        cost, operators_ps = Cost(), 0.0
        if self.read_remote_kv and decodes:
            yield from self.read_remote_kv(cost)
        for stage in self._stages:
            operators_ps += yield from stage.serve(plan, cost)
        before_ps = cost.time_ps
        once_ps = self._overheads.add(cost, decodes + len(chunks), kv.copies)
        kv.copies = None
        if after_ps := round(cost.time_ps - before_ps + once_ps):
            yield env.timeout(after_ps)
        if self.observer:
            self._seen = [ObservedStep(0, start_ps, env.now - start_ps, operators_ps, self.instance, condition, plan)]
        return cost

    def _finish(
        self, batch: Batch, decodes: int, logit_rows: int, cost: Cost, start_ps: float, steps: int, slope_ps: float
    ) -> None:
        bench, kv, books, end_ps = self.bench, self.kv, self._node.books, int(self._env.now)
        is_usual = not (bench.late_joiners or self._was_stalled)
        self._ledger.steps(
            start_ps,
            end_ps,
            cost,
            steps,
            slope_ps,
            decodes,
            logit_rows,
            bench.waiting.length * (end_ps - start_ps) - self._not_yet_waiting_ps,
            len(bench.decoding) + len(bench.prefilling),
            decodes if is_usual else 0,
            bench.last_decode_ps,
        )
        if self.observer:
            for step in self._seen:
                self.observer(step._replace(number=books.steps + step.number))
        books.steps += steps
        if kv.retired:
            kv.finish_copies()
        if decodes:
            if not is_usual:
                self._record_odd_gaps(decodes, start_ps)
            bench.step += steps
            bench.last_decode_ps = end_ps
        for request, tokens in batch.chunks:
            request.prefilled += tokens
            if request.prefilled == request.context_tokens:
                bench.finish_prefill(request, end_ps)
        while bench.due_steps[0] <= bench.step:
            bench.finish_due(cost.time_ps)
        if not self._outcomes.is_warm:
            self._outcomes.end_warmup_if_due()

    def _record_odd_gaps(self, decodes: int, start_ps: float) -> None:
        bench, waited_for = self.bench, _FAULTS if self._was_stalled else PREFILL
        for request, cause in bench.late_joiners.items():
            self._ledger.odd_gap(1, start_ps - request.last_token_ps, waited_for if cause < 0 else cause)
        if others := decodes - len(bench.late_joiners):
            self._ledger.odd_gap(others, start_ps - bench.last_decode_ps, waited_for)
        bench.late_joiners.clear()
        self._was_stalled = False

    def _unfold(
        self,
        plan: StepPlan,
        start_ps: float,
        time_ps: float,
        once_ps: float,
        operators_ps: float,
        steps: int,
        slope_ps: float,
    ) -> list[ObservedStep]:
        """The steps of a stretch one by one, numbered from 0."""
        seen = []
        for index in range(steps):
            extra_ps = slope_ps * (index - (steps - 1) / 2)
            own_ps = time_ps + extra_ps + (0 if index else once_ps)
            if steps > 1:
                plan = plan._replace(kv_tokens=self.kv.attended.at(self.bench.step + index))
            seen.append(
                ObservedStep(
                    index, start_ps, own_ps, operators_ps + extra_ps, self.instance, self._node.condition, plan
                )
            )
            start_ps += own_ps
        return seen
