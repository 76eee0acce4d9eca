"""The scheduler asks a policy to fill each batch, and gives the requests their tokens when the step has ended."""

from collections import deque
from collections.abc import Callable

from v7xsim.config import scenario
from v7xsim.errors import InputError
from v7xsim.metrics.counters import Counters
from v7xsim.metrics.losses import OUT_OF_MEMORY, Loss
from v7xsim.metrics.step_recorder import StepRecorder
from v7xsim.serving.batch import Batch
from v7xsim.serving.queues import Queues
from v7xsim.serving.request import Request
from v7xsim.serving.schedulers.policy import SchedulingPolicy
from v7xsim.units import S


class Scheduler:
    def __init__(
        self,
        config: scenario.SchedulerConfig,
        policy: SchedulingPolicy,
        queues: Queues,
        recorder: StepRecorder,
        counters: Counters,
        plans_ahead: bool,
        hand_over: Callable[[Request], None] | None,
    ) -> None:
        """With `plans_ahead`, each step is planned while the one before it runs, so a new request waits one more step.

        `hand_over` is given in a prefill group, and sends a request whose prompt is computed to a decode group.
        """
        self._budget = config.max_batch_tokens
        self._timeout_ps = (config.queue_timeout_s or 0) * S
        self._policy = policy
        self._recorder = recorder
        self._counters = counters
        self._plans_ahead = plans_ahead
        self.queues = queues
        self.late_arrivals: list[Request] = []  # requests that arrived after the next step was planned
        self.may_time_out: deque[Request] = deque()  # in the order of arrival
        self.missed_arrivals = False  # whether the last batch was planned without some requests that had arrived
        self.batches_in_flight = 0
        self.wait_cause = "queueing"  # the cause that is recorded if a decoding request misses a step
        self._hand_over = hand_over

    def submit(self, request: Request) -> None:
        if self._plans_ahead:
            self.late_arrivals.append(request)
        else:
            self._enqueue(request)

    def schedule(self, now_ps: float) -> Batch | None:
        """Returns the next batch, or None if nothing can run until a request arrives or memory is freed."""
        if self.may_time_out:
            self._time_out(now_ps)
        batch = self._ask_policy(now_ps)
        self.missed_arrivals = bool(batch and self.late_arrivals)
        if self.late_arrivals:
            self._enqueue_late_arrivals()
            batch = batch or self._ask_policy(now_ps)
        if not batch and not self.batches_in_flight:
            batch = self._resolve_standstill(now_ps)
        if batch:
            batch.close()
            self.batches_in_flight += 1
            if self.queues.output_reserve and batch.decodes:
                self.queues.output_reserve.before_decodes(batch.decodes)
        return batch

    def has_work_left(self) -> bool:
        """Whether a further batch could hold anything, beside those that are in flight."""
        if self.queues.waiting.length or self.queues.prefilling:
            return True
        for request in self.queues.decoding.requests:  # noqa: SIM110 (a generator would not compile)
            if not request.in_flight:
                return True
        return False

    def update(self, batch: Batch, now_ps: float) -> None:
        """Gives the requests of a finished batch their tokens, and ends those that are complete."""
        queues = self.queues
        self.batches_in_flight -= 1
        if batch.shape.logit_rows:
            queues.preemptions_without_a_token = 0
        if batch.copies:
            batch.copies.finish(queues.kv.memory)
        if batch.decodes:
            if queues.output_reserve:
                queues.output_reserve.after_decodes()
            for request in queues.decoding.emit(batch.decodes, batch.start_ps, now_ps, self.wait_cause):
                queues.finish(request)
        for request, is_last in batch.chunks:
            request.in_flight -= 1
            if is_last and request in queues.running:
                self._end_prefill(request, now_ps)
        if batch.chunks and self.wait_cause != "faults":
            self.wait_cause = "prefill"
        elif batch.shape.decodes:
            self.wait_cause = "queueing"

    def fail_all(self, loss: Loss) -> None:
        self._enqueue_late_arrivals()
        for request in [*self.queues.running, *self.queues.waiting]:
            self.queues.fail(request, loss)

    def _ask_policy(self, now_ps: float) -> Batch | None:
        batch = Batch(self.queues, self._budget, now_ps)
        self.queues.out_of_kv_this_step = False
        if reserve := self.queues.output_reserve:
            reserve.begin_step()
        self._policy.schedule(self.queues, batch)
        if reserve and self.queues.last_refusal == (now_ps, "kv_memory") and reserve.refusal_may_pass:
            batch.depends_on_clock = True
        return batch if batch.decodes or batch.chunks else None

    def _end_prefill(self, request: Request, now_ps: float) -> None:
        """Emits the token that the last chunk of a prompt yields.

        The request then ends, is handed over to a decode group, or starts to decode here.
        """
        request.emitted_tokens += 1
        if request.emitted_tokens == 1:
            request.first_token_ps = now_ps
            self._recorder.first_token(request.number, now_ps - request.arrival_ps)
        else:
            self._recorder.resumed(now_ps - request.last_token_ps)
        request.last_token_ps, request.waits_for = now_ps, ""
        if request.emitted_tokens == request.output_tokens:
            self.queues.finish(request)
        elif self._hand_over:
            self._hand_over(request)
        else:
            self.queues.decoding.add(request)

    def _resolve_standstill(self, now_ps: float) -> Batch | None:
        """Tries to make progress when the policy planned nothing and no batch is in flight.

        Only a finished hand-over can still free memory then. If none is pending, a waiting request that does not fit
        now will never fit, and so it fails.
        """
        queues = self.queues
        # Each round admits, fails or preempts a request. A policy that needs more rounds than this is stuck in a loop.
        for _ in range(2 * (len(queues.running) + len(queues.waiting)) + 1):
            if not (queues.running or queues.waiting):
                return None
            if queues.kv_holders and (queues.out_of_kv_this_step or not queues.running):
                return None
            if not queues.out_of_kv_this_step:
                if queues.running:
                    break
                first = queues.waiting.first()
                if queues.reservations and not queues.reservations.fits(first):
                    return None
                if not queues.admit(first):  # Nothing runs, so no more memory will become free.
                    self._counters["HBM3E_OOM"] += 1
                    queues.fail(first, OUT_OF_MEMORY)
            if batch := self._ask_policy(now_ps):
                return batch
        raise InputError("scheduler.policy planned an empty step while admitted requests had work left.")

    def _enqueue_late_arrivals(self) -> None:
        for request in self.late_arrivals:
            self._enqueue(request)
        self.late_arrivals.clear()

    def _enqueue(self, request: Request) -> None:
        self.queues.waiting.add(request)
        if self._timeout_ps and request.admitted_ps < 0:
            self.may_time_out.append(request)

    def _time_out(self, now_ps: float) -> None:
        """Rejects queued requests that waited past `queue_timeout_s`. Preempted requests are exempt."""
        while self.may_time_out:
            request = self.may_time_out[0]
            if request.admitted_ps < 0 and request in self.queues.waiting:
                if request.arrival_ps >= now_ps - self._timeout_ps:
                    return
                self.queues.time_out(request)
            self.may_time_out.popleft()
