"""The tokens that one step computes."""

from collections.abc import Collection

from v7xsim.errors import InputError
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.serving.kv.memory import Copies
from v7xsim.serving.queues import Queues
from v7xsim.serving.request import Request


class Batch:
    """A scheduling policy fills it through `add` and `add_decodes`, which also see to admission and KV memory."""

    __slots__ = (
        "_drafts",
        "_queues",
        "_sizes",
        "budget",
        "chunks",
        "copies",
        "decodes",
        "gained_tokens",
        "shape",
        "start_ps",
        "would_repeat",
    )

    def __init__(self, queues: Queues, budget: int, start_ps: float) -> None:
        self._queues = queues
        self.budget = budget  # the tokens that are left
        self.start_ps = start_ps
        self.would_repeat = True  # cleared by whoever knows that the mere passing of time could change it
        self.decodes: Collection[Request] = ()
        self.chunks: list[tuple[Request, bool]] = []  # of prompts, and whether each is the last
        self._sizes: tuple[tuple[int, int], ...] = ()
        self._drafts = 0
        self.gained_tokens = 0  # of output, once the step has ended

    def add(self, request: Request, tokens: int | None = None) -> int:
        """Schedules up to that many of the tokens that it lacks: by default, the budget. Returns how many.

        A waiting request is admitted first.
        """
        if tokens is None:
            return self._add(request, self.budget)
        if tokens >= (most := request.prompt_tokens + request.output_tokens + self._queues.decoding.draft_tokens):
            return self._add(request, most)
        if 0 < tokens < request.prompt_tokens + request.emitted_tokens - request.computed_tokens and tokens % 1:
            raise InputError(f"scheduler.policy gave request {request.number} {tokens} tokens. Give a whole number.")
        return self._add(request, int(tokens)) if tokens > 0 else 0

    def _add(self, request: Request, offered: int) -> int:
        queues = self._queues
        if offered <= 0 or not (request in queues.running or (request in queues.waiting and queues.admit(request))):
            return 0
        past = request.computed_tokens
        tokens = min(offered, request.prompt_tokens + request.emitted_tokens - past)
        if not tokens or not (past + tokens <= request.kv.room_tokens or queues.make_room(request, past + tokens)):
            return 0
        request.computed_tokens += tokens
        self.budget -= tokens
        if past >= request.prefill_tokens:
            request.in_flight += 1
            self.decodes = _with(self.decodes, request)
            if queues.decoding.draft_tokens:  # it lacks those too
                queues.make_room(request, queues.decoding.room_needed(request))
                tokens += self._add_drafts([request], offered - 1)
            return tokens
        if queues.kv.prefix:
            queues.kv.prefix.share(request)  # its blocks can be hit from now on, even by this batch
        if is_last := request.computed_tokens == request.prefill_tokens:
            del queues.prefilling[request]
        earlier_tokens = self._take_out_chunk(request) if request.in_flight else 0
        request.in_flight += 1
        self.chunks.append((request, is_last))
        self._sizes += ((earlier_tokens + tokens, past - earlier_tokens),)
        return tokens

    def add_decodes(self) -> None:
        """A token for every decoding request that can take one, whatever the budget, and drafts while that lasts."""
        queues, decoding = self._queues, self._queues.decoding
        for request in decoding.short_of_room():
            queues.make_room(request, decoding.room_needed(request))
        requests = decoding.schedule_next()
        self.budget -= len(requests)
        self.decodes = [*self.decodes, *requests] if self.decodes else requests
        if decoding.draft_tokens:
            self._add_drafts(requests, self.budget)

    def close(self) -> None:
        queues, decodes = self._queues, len(self.decodes)
        logit_rows = decodes
        for _, is_last in self.chunks:
            logit_rows += is_last
        kv_tokens = queues.decoding.kv_tokens(self.decodes) if decodes else ()
        self.shape = BatchShape(decodes, kv_tokens, self._sizes, logit_rows + self._drafts, 0.0, self._drafts)
        self.gained_tokens += logit_rows
        self.copies: Copies | None = queues.kv.take_copies()

    def _add_drafts(self, requests: Collection[Request], budget: int) -> int:
        drafts, gained_tokens = self._queues.decoding.schedule_drafts(requests, budget)
        self.budget -= drafts
        self._drafts += drafts
        self.gained_tokens += gained_tokens
        return drafts

    def _take_out_chunk(self, request: Request) -> int:
        """A request has one chunk in a batch. Returns the tokens of the one that it had."""
        if (request, False) not in self.chunks:
            return 0
        index = self.chunks.index((request, False))
        tokens, self._sizes = self._sizes[index][0], self._sizes[:index] + self._sizes[index + 1 :]
        del self.chunks[index]
        request.in_flight -= 1
        return tokens


def _with(decodes: Collection[Request], request: Request) -> list[Request]:
    requests = decodes if isinstance(decodes, list) else list(decodes)
    requests.append(request)
    return requests
