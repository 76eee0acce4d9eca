"""An engine serves requests on one replica of the model. `Engine._serve` is the request loop, so read it first."""

from collections.abc import Callable, Sequence

import simpy

from v7xsim.hardware.simulation import Process
from v7xsim.metrics.losses import STALLED
from v7xsim.metrics.step_recorder import StepRecorder
from v7xsim.runtime.deployment import Instance
from v7xsim.serving.batch import Batch
from v7xsim.serving.executor import Executor, Step
from v7xsim.serving.health.monitor import Monitor
from v7xsim.serving.health.outages import Outages
from v7xsim.serving.request import Request
from v7xsim.serving.scheduler import Scheduler
from v7xsim.serving.warmup import Warmup

StepObserver = Callable[[Batch, Step, float], None]  # It is given a finished step and the time of its end.


class Engine:
    def __init__(
        self,
        env: simpy.Environment,
        instance: Instance,
        chips: tuple[int, ...],
        scheduler: Scheduler,
        executor: Executor,
        recorder: StepRecorder,
        monitor: Monitor,
        outages: Outages,
        warmup: Warmup,
        observers: Sequence[StepObserver],
    ) -> None:
        self._env = env
        self.instance, self.role = instance, instance.replica.role
        self.chips = chips  # the chips that hold its KV
        self.scheduler, self.queues = scheduler, scheduler.queues
        self.executor = executor
        self._kv_policy = scheduler.queues.kv.policy
        self._reads_bank_use = self._kv_policy.reads_bank_use
        self._recorder = recorder
        self._monitor = monitor
        self._outages = outages
        self._warmup = warmup
        self._observers = tuple(observers)
        self._reading_ahead = 0  # the number of requests whose cached prefix is being read from storage
        self._idle_loops: list[simpy.Event] = []  # the event that each idle request loop waits for
        self._outage_over: simpy.Event | None = None
        outages.subscribe_to_watchdog(self._give_up_stuck_steps)
        self._start_loops()

    def _start_loops(self) -> None:
        """Starts one request loop for each pipeline stage, so each stage can have a batch. They share a scheduler."""
        for _ in self.instance.programs:
            self._env.process(self._serve())

    def submit(self, request: Request) -> None:
        """Accepts a request from the frontend or from a prefill group."""
        self.executor.interrupt()  # A look-up in the prefix cache has to see the KV memory as it is now.
        if read := self.queues.kv.read_ahead(request):
            self._env.process(self._enqueue_after(read, request))
        else:
            self._enqueue(request)

    def _enqueue_after(self, read: simpy.Event, request: Request) -> Process:
        self._reading_ahead += 1
        yield read
        self._reading_ahead -= 1
        self.executor.interrupt()
        self._enqueue(request)

    def _enqueue(self, request: Request) -> None:
        self.scheduler.submit(request)
        self.wake()

    def wake(self) -> None:
        """Makes one idle request loop ask the scheduler for a batch again. That loop wakes the next if work is left."""
        if self._idle_loops:
            self._idle_loops.pop().succeed()

    def _serve(self) -> Process:
        """The request loop: schedule a batch, run its step, record it, and give the requests their tokens."""
        env, monitor, warmup = self._env, self._monitor, self._warmup
        while True:
            now_ps = env.now
            if env.peek() == now_ps:
                yield self._let_arrivals_in()
            if now_ps >= monitor.next_tick_ps:
                monitor.tick()
            if self._outages.open and self._busy_schedulers():
                self._outage_over = self._outage_over or env.process(self._wait_out_outage())
                yield self._outage_over
                continue

            batch = self._schedule(now_ps)
            if not batch:
                self._idle_loops.append(work_arrived := simpy.Event(env))
                yield work_arrived
                continue
            if self._idle_loops and self.scheduler.has_work_left():  # A pipeline can take another batch.
                self.wake()
            outcome = self.executor.run(batch)
            step = outcome if isinstance(outcome, Step) else (yield from outcome)
            now_ps = env.now
            self._complete(batch, step, now_ps)
            if not warmup.is_over:
                warmup.end_if_due(now_ps)

    # The subclass in `features/ranks.py` overrides the next four methods, so that data-parallel ranks share one loop.

    def _let_arrivals_in(self) -> simpy.Event:
        """Lets the requests that arrive at this same instant join the next batch."""
        return self._env.timeout(0)

    def _schedule(self, now_ps: float) -> Batch | None:
        return self.scheduler.schedule(now_ps)

    def _complete(self, batch: Batch, step: Step, now_ps: float) -> None:
        self._record(batch, step, now_ps)
        self._update(batch, step, now_ps)

    def _busy_schedulers(self) -> list[Scheduler]:
        return [self.scheduler] if self.load else []

    def _record(self, batch: Batch, step: Step, now_ps: float) -> None:
        for observer in self._observers:
            observer(batch, step, now_ps)
        step.record(self._recorder, batch, now_ps)

    def _update(self, batch: Batch, step: Step, now_ps: float) -> None:
        if self._reads_bank_use and batch.shape.decodes:
            step.report_kv_reads(self._kv_policy, batch)
        self.scheduler.update(batch, now_ps)

    def _wait_out_outage(self) -> Process:
        for scheduler in self._busy_schedulers():
            scheduler.wait_cause = "faults"
        if self._outages.open and not (yield from self._outages.wait_for_repair()):
            for scheduler in self._busy_schedulers():
                scheduler.fail_all(STALLED)
        self._outage_over = None

    def _give_up_stuck_steps(self) -> None:
        if self.scheduler.batches_in_flight:
            self.scheduler.fail_all(STALLED)

    # Routers read the following.

    @property
    def load(self) -> int:
        """The number of requests that wait or run here."""
        return self._count_requests()

    def _count_requests(self) -> int:
        return (
            self.queues.waiting.length
            + len(self.scheduler.late_arrivals)
            + len(self.queues.running)
            + self._reading_ahead
        )

    @property
    def kv_use(self) -> float:
        """The share of this engine's KV memory that is in use."""
        memory = self.queues.kv.memory
        return memory.used_bytes / (sum(memory.capacities) or 1)

    def cached_tokens(self, request: Request) -> int:
        """Returns how many leading tokens of the request's prompt are in this engine's prefix cache."""
        return self.queues.kv.look_up(request)
