"""The request loop of one replica, or of one micro-batch of a pipeline: plan a step, time it, hand out tokens."""

from collections.abc import Callable

import simpy

from v7xsim.errors import InputError
from v7xsim.hardware.simulation import Process
from v7xsim.metrics.counters import CAUSES
from v7xsim.metrics.entries import Cost
from v7xsim.metrics.ledger import PREFILL, Ledger
from v7xsim.randomness import stream
from v7xsim.runtime.deployment import Instance
from v7xsim.runtime.kv.cache import KvCache
from v7xsim.runtime.kv.paged import PagedCache
from v7xsim.runtime.kv.two_buffer import TwoBufferCache
from v7xsim.runtime.request import Request
from v7xsim.serving.bench import OUT_OF_MEMORY, Bench
from v7xsim.serving.node import Node
from v7xsim.serving.outcomes import Outcomes
from v7xsim.serving.pacing import Chunks, ObservedStep, Pacer
from v7xsim.serving.schedulers import make_scheduler
from v7xsim.serving.schedulers.base import DECODE_ONLY, Batch
from v7xsim.serving.timing.stages import StageServer
from v7xsim.units import S

_FAULTS = CAUSES.index("faults")


class Engine:
    def __init__(
        self, node: Node, instance: Instance, stages: list[StageServer], outcomes: Outcomes, number: int
    ) -> None:
        scenario = node.scenario
        self._node = node
        self._env = node.env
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
        self.pacer = Pacer(node, instance, stages, self.bench)
        self._timeout_ps = (scenario.scheduler.queue_timeout_s or 0) * S
        self._may_stretch = not getattr(self._scheduler, "every_step", False)
        # Requests that arrive during a step wait for only a part of it.
        self._step_start_ps = self._not_yet_waiting_ps = 0.0
        self._was_stalled = False
        self._wake: simpy.Event | None = None
        self._observer: Callable[[ObservedStep], None] | None = None
        self._env.process(self._run())

    def observe(self, observer: Callable[[ObservedStep], None]) -> None:
        self._observer, self.pacer.seen = observer, []

    def submit(self, request: Request) -> None:
        self.bench.waiting.add(request)
        self._not_yet_waiting_ps += self._env.now - self._step_start_ps
        self.wake()

    def wake(self) -> None:
        if self._wake:
            self._wake.succeed()
            self._wake = None

    def _run(self) -> Process:
        env, node, bench, pacer = self._env, self._node, self.bench, self.pacer
        kv, is_alone = self.kv, pacer.is_alone
        while True:
            now_ps, next_event_ps = env.now_and_next()
            if next_event_ps == now_ps:
                yield env.timeout(0)  # whatever arrives at this very moment can still join the step
                next_event_ps = env.peek()
            if now_ps >= node.next_tick_ps:
                node.tick()
                next_event_ps = env.peek()
            if node.outages.open and bench.load:
                yield from self._wait_out_stall()
                continue
            if self._timeout_ps or bench.step >= kv.full_at_step:
                self._drop_and_preempt(now_ps)
                next_event_ps = env.peek()

            batch = self._scheduler.plan(bench) if bench.prefilling or bench.waiting.length else DECODE_ONLY
            decodes = len(bench.decoding) if batch.decode else 0
            if not decodes and not batch.chunks:
                yield from self._idle()
                continue
            chunks, logit_rows = self._checked_chunks(batch, decodes) if batch.chunks else ((), decodes)
            self._step_start_ps, self._not_yet_waiting_ps = now_ps, 0.0
            steps, slope_ps = 1, 0.0
            if is_alone:
                if not chunks and (most := bench.due_steps[0] - bench.step) > 1 and self._may_stretch:
                    if not self._outcomes.is_warm:
                        most = min(most, self._outcomes.steps_before_warm())
                    steps, slope_ps = pacer.stretch(decodes, most, min(next_event_ps, node.next_tick_ps) - now_ps)
                cost, time_ps = pacer.price(decodes, chunks, logit_rows, steps, slope_ps)
                if (end_ps := now_ps + time_ps) < next_event_ps:
                    env.skip_to(end_ps)
                else:
                    yield simpy.Timeout(env, time_ps)
            else:
                cost = yield from pacer.pass_through_stages(decodes, chunks, logit_rows)
                end_ps = int(env.now)
            self._finish(batch, decodes, logit_rows, cost, now_ps, end_ps, steps, slope_ps)

    def _drop_and_preempt(self, now_ps: int) -> None:
        """Drops what has waited too long, and makes room for the pages of the next step."""
        bench = self.bench
        if self._timeout_ps:
            for request in bench.waiting.take_older_than(now_ps - self._timeout_ps):
                self._outcomes.time_out(request)
        while bench.decoding and bench.step >= self.kv.full_at_step:
            bench.make_room()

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

    def _finish(
        self,
        batch: Batch,
        decodes: int,
        logit_rows: int,
        cost: Cost,
        start_ps: int,
        end_ps: int,
        steps: int,
        slope_ps: float,
    ) -> None:
        bench, kv, books = self.bench, self.kv, self._node.books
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
        if self._observer:
            for step in self.pacer.seen or ():
                self._observer(step._replace(number=books.steps + step.number))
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
