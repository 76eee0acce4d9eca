"""The request loop of one replica, or of one micro-batch of a pipeline: plan a step, time it, hand out tokens."""

from collections.abc import Callable

import simpy

from v7xsim.errors import InputError
from v7xsim.hardware.simulation import Process
from v7xsim.metrics.cost import Cost
from v7xsim.metrics.counters import CAUSES
from v7xsim.metrics.ledger import PREFILL, ROWS_HELD, Ledger
from v7xsim.metrics.step_log import KvMeter
from v7xsim.randomness import stream
from v7xsim.runtime.deployment import Instance
from v7xsim.runtime.kv.cache import KvCache
from v7xsim.runtime.kv.paged import PagedCache
from v7xsim.runtime.kv.two_buffer import TwoBufferCache
from v7xsim.runtime.plan import Chunks
from v7xsim.runtime.request import Request
from v7xsim.serving.bench import OUT_OF_MEMORY, Bench
from v7xsim.serving.node import Node
from v7xsim.serving.outcomes import Outcomes
from v7xsim.serving.pacing import ObservedStep, Pacer
from v7xsim.serving.schedulers import make_scheduler
from v7xsim.serving.schedulers.base import Planned
from v7xsim.timing.overheads import Overheads
from v7xsim.timing.stages import StageServer
from v7xsim.units import S

_FAULTS = CAUSES.index("faults")


class Engine:
    def __init__(
        self, node: Node, instance: Instance, stages: list[StageServer], outcomes: Outcomes, number: int
    ) -> None:
        scenario = node.scenario
        self._node = node
        self._env = node.env
        self._books = node.books
        self._outcomes = outcomes
        self.instance = instance
        self.number = number
        self.kv: KvCache
        if scenario.hardware.kv.policy == "paged":
            self.kv = PagedCache(instance, node.counters)
        else:
            self.kv = TwoBufferCache(instance, node.counters, stream(scenario.seed, f"kv {number}"))
        overheads, attended = Overheads(instance, self.kv, node.books.entries), self.kv.attended
        kinds, reads = len(instance.programs[0].stage.layers), stages[0].timer.kv_reads
        self._ledger = Ledger(node.books, KvMeter(overheads.copy_entries, kinds, reads, attended.bases, attended.rates))
        node.ledgers.append(self._ledger)
        self.bench = Bench(node, self.kv, self._ledger, outcomes)
        self._scheduler = make_scheduler(scenario.scheduler.policy, instance.replica.role)
        self.pacer = Pacer(node, instance, stages, self.bench, overheads)
        self._timeout_ps = (scenario.scheduler.queue_timeout_s or 0) * S
        self._may_stretch = not getattr(self._scheduler, "every_step", False)
        # Requests that arrive during a step wait for only a part of it.
        self._step_start_ps = self._not_yet_waiting_ps = 0
        self._was_stalled = False
        self._wake: simpy.Event | None = None
        self._observer: Callable[[ObservedStep], None] | None = None
        self._env.process(self._run())

    def observe(self, observer: Callable[[ObservedStep], None]) -> None:
        self._observer, self.pacer.is_watched = observer, True

    def submit(self, request: Request) -> None:
        self.bench.waiting.add(request)
        self._not_yet_waiting_ps += self._env.now - self._step_start_ps
        self.wake()

    def wake(self) -> None:
        if self._wake:
            self._wake.succeed()
            self._wake = None

    def _run(self) -> Process:
        env, node, bench, pacer, kv = self._env, self._node, self.bench, self.pacer, self.kv
        events, waiting, prefilling, decoding = env.events, bench.waiting, bench.prefilling, bench.decoding
        is_alone = pacer.is_alone
        while True:
            now_ps = env.now
            if events and events[0][0] == now_ps:
                yield env.timeout(0)  # whatever arrives at this very moment can still join the step
            if now_ps >= node.next_tick_ps:
                node.tick()
            if node.outages.open and bench.load:
                yield from self._wait_out_stall()
                continue
            if self._timeout_ps or bench.step >= kv.full_at_step:
                self._drop_and_preempt(now_ps)

            if prefilling or waiting.length:
                decodes, planned, chunks, logit_rows = self._plan()
            else:
                logit_rows = decodes = len(decoding)
                planned = chunks = ()
            if not decodes and not chunks:
                yield from self._idle()
                continue

            self._step_start_ps = now_ps
            self._not_yet_waiting_ps = 0
            if is_alone:
                if chunks or bench.due_steps[0] - bench.step <= 1:
                    steps, slope_ps = 1, 0.0
                else:
                    steps, slope_ps = self._stretch(decodes, now_ps)
                cost, time_ps = pacer.price(decodes, chunks, logit_rows, steps)
                end_ps = now_ps + time_ps
                if events and events[0][0] <= end_ps:
                    yield simpy.Timeout(env, time_ps)
                else:
                    env.now = end_ps
            else:
                cost = yield from pacer.pass_through_stages(decodes, chunks, logit_rows)
                end_ps, time_ps, steps, slope_ps = env.now, env.now - now_ps, 1, 0.0
            self._record(now_ps, time_ps, steps, slope_ps, decodes, logit_rows, cost)
            bench.advance(decodes and steps, planned, end_ps, cost.time_ps)
            if not self._outcomes.is_warm:
                self._outcomes.end_warmup_if_due()

    def _plan(self) -> tuple[int, Planned, Chunks, int]:
        """The decodes, the chunks as planned and as sizes, and the sequences that yield a token."""
        batch = self._scheduler.plan(self.bench)
        logit_rows = decodes = len(self.bench.decoding) if batch.decode else 0
        planned, chunks = batch.chunks, []
        for request, tokens in planned:
            left = request.context_tokens - request.prefilled
            if tokens <= 0 or tokens > left or request.admitted_ps < 0:
                raise InputError(
                    f"scheduler.policy planned {tokens} tokens for request {request.number}. "
                    "A chunk needs an admitted request, and from 1 to its prefill_left tokens."
                )
            chunks.append((tokens, request.prefilled))
            if tokens == left:
                logit_rows += 1
        return decodes, planned, tuple(chunks), logit_rows

    def _stretch(self, decodes: int, now_ps: int) -> tuple[int, float]:
        most = self.bench.due_steps[0] - self.bench.step
        if not self._outcomes.is_warm:
            most = min(most, self._outcomes.steps_before_warm())
        if most < 2 or not self._may_stretch:
            return 1, 0.0
        events, tick_ps = self._env.events, self._node.next_tick_ps
        until_ps = events[0][0] if events and events[0][0] < tick_ps else tick_ps
        return self.pacer.stretch(decodes, most, 1.0 * (until_ps - now_ps))

    def _drop_and_preempt(self, now_ps: int) -> None:
        """Drops what has waited too long, and makes room for the pages of the next step."""
        bench = self.bench
        if self._timeout_ps:
            for request in bench.waiting.take_older_than(now_ps - self._timeout_ps):
                self._outcomes.time_out(request)
        while bench.decoding and bench.step >= self.kv.full_at_step:
            bench.make_room()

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

    def _record(
        self, start_ps: int, time_ps: int, steps: int, slope_ps: float, decodes: int, tokens: int, cost: Cost
    ) -> None:
        bench, log = self.bench, self._ledger.log
        if log.rows == ROWS_HELD:
            self._ledger.settle()
        in_step = 0 if bench.late_joiners or self._was_stalled or bench.last_decode_ps != start_ps else decodes
        queued_ps = bench.waiting.length * time_ps - self._not_yet_waiting_ps if bench.waiting.length else 0.0
        running = len(bench.decoding) + len(bench.prefilling)
        row = start_ps, time_ps, steps, slope_ps, decodes, tokens, queued_ps, running, in_step
        log.write(row, cost, self.kv.resizes, self.kv.copied)
        if in_step != decodes:
            self._record_odd_gaps(decodes, start_ps)
        if self._observer:
            for step in self.pacer.seen_steps(steps, slope_ps):
                self._observer(step._replace(number=self._books.steps + step.number))
        self._books.steps += steps

    def _record_odd_gaps(self, decodes: int, start_ps: float) -> None:
        bench, waited_for = self.bench, _FAULTS if self._was_stalled else PREFILL
        for request, cause in bench.late_joiners.items():
            self._ledger.odd_gap(1, start_ps - request.last_token_ps, waited_for if cause < 0 else cause)
        if others := decodes - len(bench.late_joiners):
            self._ledger.odd_gap(others, start_ps - bench.last_decode_ps, waited_for)
        bench.late_joiners.clear()
        self._was_stalled = False
