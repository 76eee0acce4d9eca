"""The running requests whose prompt is computed, and which now compute one token in each step."""

from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import Any

from v7xsim.metrics.step_recorder import StepRecorder
from v7xsim.models.caches import Window, attended_tokens
from v7xsim.runtime.batch_shape import KvTokens
from v7xsim.serving.request import Request

_LAST_TOKEN_PS = attrgetter("last_token_ps")


class Decoding:
    """The plain implementation, which visits each request in each step. `speedups/lockstep.py` has a quicker one."""

    def __init__(self, windows: Sequence[Window | None], pools: int, stages: int, recorder: StepRecorder) -> None:
        self.requests: dict[Request, Any] = {}  # in the order in which they joined
        self.draft_tokens = 0  # the drafts that each request verifies in a step; see `features/speculation.py`
        self._windows = windows
        self._pools = pools
        self._stages = stages
        self._recorder = recorder
        self._ready: list[Request] | None = None  # the next step's requests, if all of them have just had room

    def add(self, request: Request) -> None:
        self.requests[request] = None

    def remove(self, request: Request) -> None:
        del self.requests[request]

    def is_in_flight(self, request: Request) -> bool:
        return request.in_flight > 0

    def emitted_tokens(self, request: Request) -> int:
        return request.emitted_tokens

    def room_needed(self, request: Request) -> int:
        """Returns the number of tokens for which the request needs KV memory in its next step."""
        return request.computed_tokens + 1

    def short_of_room(self) -> list[Request]:
        """Returns the requests of the next step that need more KV memory for their next token."""
        ready = self._next()
        short = [request for request in ready if request.computed_tokens >= request.kv.room_tokens]
        self._ready = None if short else ready  # Making room may preempt requests, and so change the choice.
        return short

    def schedule_next(self) -> Collection[Request]:
        """Schedules one token for each request of the next step that has room for it, and returns those requests."""
        requests, self._ready = self._ready, None
        if requests is None:
            requests = [request for request in self._next() if request.computed_tokens < request.kv.room_tokens]
        for request in requests:
            request.computed_tokens += 1
            request.in_flight += 1
        return requests

    def schedule_drafts(self, requests: Collection[Request], budget: int) -> tuple[int, int]:
        """Adds drafts to requests whose token is scheduled.

        Returns the number of drafts, and the extra output tokens that the accepted ones will give.
        """
        return 0, 0

    def kv_tokens(self, requests: Collection[Request]) -> KvTokens:
        """Returns the tokens that the requests attend to, for each attention window and each KV pool.

        Prompts are always in pool 0. A window drops the oldest tokens first.
        """
        totals = []
        for window in self._windows:
            in_pools, in_first_pool = [0.0] * self._pools, 0
            window_tokens, restarts = window or (0, False)
            for request in requests:
                tokens, generated = request.computed_tokens, request.computed_tokens - request.prompt_tokens
                if window_tokens:
                    tokens = attended_tokens(tokens, window_tokens, restarts)
                    generated = min(generated, tokens)
                if request.kv.pool:
                    in_pools[request.kv.pool] += generated
                    tokens -= generated
                in_first_pool += tokens
            in_pools[0] += in_first_pool
            totals.append(in_pools)
        return totals

    def emit(self, requests: Collection[Request], start_ps: float, end_ps: float, cause: str) -> list[Request]:
        """Gives each request the token of a finished step, and returns the requests that are now complete.

        If a request had to wait before that step, `cause` is recorded as the reason.
        """
        done = []
        for request in requests:
            request.in_flight -= 1
            if request in self.requests:  # the watchdog may have failed it
                self._record_wait(request, start_ps, cause)
                request.emitted_tokens += 1
                request.last_token_ps = end_ps
                if request.emitted_tokens == request.output_tokens:
                    done.append(request)
        return done

    def _record_wait(self, request: Request, start_ps: float, cause: str) -> None:
        if start_ps > request.last_token_ps:
            copy_ps = max(request.kv_arrived_ps - request.last_token_ps, 0)
            self._recorder.waited(1, start_ps - request.last_token_ps, cause, copy_ps)
        request.waits_for = ""

    def _next(self) -> list[Request]:
        """Returns the requests for the next step, which are those that are not in a batch in flight.

        In a pipeline each batch takes an equal share of the requests, which keeps all stages busy.
        """
        ready = [request for request in self.requests if not request.in_flight]
        if len(ready) > (share := (len(self.requests) + self._stages - 1) // self._stages):
            ready.sort(key=_LAST_TOKEN_PS)  # longest wait first
            del ready[share:]
        return ready
