"""The requests of one engine, from admission to their end, and the KV memory that they hold."""

from collections.abc import Callable
from heapq import heappop, heappush

from v7xsim.metrics.counters import CAUSES
from v7xsim.metrics.ledger import Ledger
from v7xsim.runtime.kv.attended import NEVER
from v7xsim.runtime.kv.cache import KvCache
from v7xsim.runtime.kv.prefix import PrefixCache
from v7xsim.runtime.request import Request
from v7xsim.serving.node import Node
from v7xsim.serving.outcomes import Outcomes
from v7xsim.serving.schedulers.base import Planned
from v7xsim.serving.waiting import WaitingQueue

_PREEMPTION, _KV_COPIES = CAUSES.index("preemption"), CAUSES.index("kv_copies")
OUT_OF_MEMORY = "HBM3E_OOM: no KV memory is left for it"


class Bench:
    def __init__(self, node: Node, kv: KvCache, ledger: Ledger, outcomes: Outcomes) -> None:
        config = node.scenario.scheduler
        self._node = node
        self._env = node.env
        self._ledger = ledger
        self._outcomes = outcomes
        self.kv = kv
        self.max_batch_tokens = config.max_batch_tokens
        self._max_batch_size = config.max_batch_size
        self._by_priority = config.order == "priority"
        self.prefix = PrefixCache(kv.size_bytes(1)) if config.prefix_cache else None
        self.waiting = WaitingQueue(self._by_priority)
        self.prefilling: dict[Request, None] = {}
        self.decoding: dict[Request, None] = {}
        self.hand_over: Callable[[Request], None] | None = None  # set on the prefill side
        self.on_leave: Callable[[Request], None] | None = None
        self.lent = 0  # requests that have moved on, and whose KV is still here
        self.step = 1  # the number of the next decode step
        self.last_decode_ps = 0
        # Decoding requests whose last token did not come with the last decode step, and why.
        self.late_joiners: dict[Request, int] = {}
        # The requests that end, or whose KV needs tending, before each step; and those steps as a heap.
        self._due: dict[int, list[Request]] = {}
        self.due_steps = [NEVER]
        self._admission_is_open = True

    @property
    def now_ps(self) -> float:
        return self._env.now

    @property
    def load(self) -> int:
        return self.waiting.length + len(self.prefilling) + len(self.decoding)

    def tokens_emitted(self, request: Request) -> int:
        return request.emitted + (self.step - request.first_step if request in self.decoding else 0)

    def admit(self, request: Request) -> bool:
        running = len(self.prefilling) + len(self.decoding)
        if running >= self._max_batch_size or (running and not self._admission_is_open):
            return False
        if not self.kv.admit(request, self.step):
            return False
        self.waiting.remove(request)
        if request.admitted_ps < 0:
            request.admitted_ps = self._env.now
            self._ledger.admitted(request.number)
        if request.prefilled == request.context_tokens:  # its KV came from a prefill group
            self._start_decoding(request, _KV_COPIES)
            return True
        if self.prefix:
            self.prefix.shrink_to(sum(self.kv.capacities) - self.kv.used_bytes(self.step), request.arrival.block_tokens)
            request.prefilled = self.prefix.matched_tokens(request)
            request.cached_tokens = request.cached_tokens if request.preemptions else request.prefilled
        self.prefilling[request] = None
        return True

    def advance(self, decode_steps: int, planned: Planned, now_ps: int, last_step_ps: float) -> None:
        """Takes in the work of a step, or of a stretch of them."""
        if self.kv.copy_ps > 0.0:
            self.kv.end_copies()
        if decode_steps:
            self.step += decode_steps
            self.last_decode_ps = now_ps
        if planned:
            for request, tokens in planned:
                request.prefilled += tokens
                if request.prefilled == request.context_tokens:
                    self._finish_prefill(request, now_ps)
        while self.due_steps[0] <= self.step:
            self._finish_due(last_step_ps)

    def _finish_prefill(self, request: Request, now_ps: int) -> None:
        """The last chunk of a prompt yields a token."""
        del self.prefilling[request]
        request.emitted += 1
        if request.emitted == 1:
            request.first_token_ps = now_ps
            self._ledger.first_token(request.number, now_ps - request.arrival_ps)
        else:
            self._ledger.odd_gap(1, now_ps - request.last_token_ps, _PREEMPTION, with_step=False)
        request.last_token_ps = now_ps
        if self.prefix:
            self.prefix.remember(request)
        if request.emitted == request.output_tokens:
            self._release(request, finished=True)
            self._outcomes.complete(request)
        elif self.hand_over:
            self.hand_over(request)
        else:
            self._start_decoding(request, -1)

    def _finish_due(self, last_step_ps: float) -> None:
        """Ends the requests that are done, and readies the KV of the others for the next step."""
        step, kv = self.step, self.kv
        due = self._due.pop(heappop(self.due_steps))
        for request in due:
            if step > request.last_step:
                del self.decoding[request]
                request.emitted, request.last_token_ps = request.output_tokens, self.last_decode_ps
                self._release(request, finished=True)
                self._outcomes.complete(request)
        for request in due:
            if step <= request.last_step:
                next_step = kv.tend(request, step, last_step_ps)
                self._set_due(request, step if next_step is None else next_step)
                if next_step is None and not kv.finish_copies():
                    self.make_room()

    def _set_due(self, request: Request, step: int) -> None:
        if step > request.last_step:
            step = request.last_step + 1
        request.due_step = step
        if step in self._due:
            self._due[step].append(request)
        else:
            self._due[step] = [request]
            heappush(self.due_steps, step)

    def make_room(self) -> None:
        """Preempts the youngest of the least urgent. The oldest always goes on, so pressure cannot spiral."""
        self._node.counters["HBM3E_OOM"] += 1
        running = [*self.decoding, *self.prefilling]
        victim = max(running, key=lambda request: (request.priority * self._by_priority, request.number))
        self._evict(victim)
        if len(running) == 1:
            self._outcomes.fail(victim, OUT_OF_MEMORY)
            return
        self._node.counters["preemptions"] += 1
        victim.context_tokens, victim.prefilled = victim.prompt_tokens + victim.emitted, 0
        self.waiting.add(victim, in_front=True)
        self._admission_is_open = False  # until some request ends and really frees memory

    def fail(self, requests: list[Request], reason: str) -> None:
        for request in requests:
            if request in self.decoding or request in self.prefilling:
                self._evict(request)
            else:
                self.waiting.remove(request)
                if self.on_leave:
                    self.on_leave(request)
            if request.admitted_ps >= 0 and not request.emitted:
                self._ledger.first_token(request.number, 0)
            self._outcomes.fail(request, reason)

    def _start_decoding(self, request: Request, late_cause: int) -> None:
        request.first_step = self.step
        request.last_step = self.step + request.output_tokens - request.emitted - 1
        if not self.decoding and late_cause < 0:
            self.last_decode_ps = request.last_token_ps
        elif request.last_token_ps != self.last_decode_ps or late_cause >= 0:
            self.late_joiners[request] = late_cause
        self.decoding[request] = None
        # One that is admitted straight into a step is first tended after it.
        due, earliest = self.kv.start_decoding(request), self.step if late_cause < 0 else self.step + 1
        self._set_due(request, due if due > earliest else earliest)

    def _evict(self, request: Request) -> None:
        if request in self.decoding:
            request.emitted = self.tokens_emitted(request)
            if self.late_joiners.pop(request, None) is None:
                request.last_token_ps = self.last_decode_ps
            del self.decoding[request]
            if request in (due := self._due.get(request.due_step, [])):
                due.remove(request)
            request.last_step = 0  # in case its turn has already begun
        else:
            del self.prefilling[request]
        request.preemptions += 1
        self._release(request, finished=False)

    def _release(self, request: Request, finished: bool) -> None:
        self.kv.release(request, self.step, finished)
        if finished:
            self._admission_is_open = True
        if self.on_leave:
            self.on_leave(request)
