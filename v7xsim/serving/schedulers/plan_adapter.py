"""Runs plugins that have `plan(bench)`, the simpler protocol in which decodes advance all together or not at all."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from v7xsim.errors import InputError
from v7xsim.serving import batch as serving
from v7xsim.serving.queues import Queues
from v7xsim.serving.request import Request


class Batch(NamedTuple):
    """The answer of `plan(bench)`: whether the decodes advance, and the prompt tokens to compute for each request."""

    decode: bool = True
    chunks: Sequence[tuple[Request, int]] = ()


class Bench:
    """What `plan` sees."""

    def __init__(self, queues: Queues, max_batch_tokens: int) -> None:
        self._queues = queues
        self.waiting, self.prefilling, self.decoding = queues.waiting, queues.prompts, queues.decodes.requests
        self.max_batch_tokens, self.now_ps = max_batch_tokens, queues.now_ps
        self.tokens_emitted = queues.decodes.emitted_tokens

    def admit(self, request: Request) -> bool:
        """The whole prompt's memory is set aside, so that any chunk of it will fit."""
        return self._queues.admit(request) and self._queues.make_room(request, request.context_tokens)


class PlanAdapter:
    def __init__(self, plan: Callable[[Bench], Batch], every_step: bool) -> None:
        self._plan = plan
        self.is_steady = not every_step

    def schedule(self, queues: Queues, batch: serving.Batch) -> None:
        planned = self._plan(Bench(queues, batch.budget)) if queues.waiting or queues.prompts else Batch()
        for request, tokens in planned.chunks:
            if request not in queues.prompts or not 0 < tokens <= request.prefill_left:
                raise InputError(
                    f"scheduler.policy planned {tokens} tokens for request {request.number}. "
                    "A chunk needs an admitted request, and from 1 to its prefill_left tokens."
                )
        if planned.decode:
            batch.add_decodes()
        for request, tokens in planned.chunks:
            batch.add(request, tokens)
