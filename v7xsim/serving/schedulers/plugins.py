"""Runs users' schedulers: what they see of the queues, and the checks on what they answer."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from v7xsim.errors import InputError
from v7xsim.serving.batch import Batch
from v7xsim.serving.queues import Queues
from v7xsim.serving.request import Request


class QueuesView:
    """The lists are copies, so a plugin may admit and preempt as it goes through them."""

    def __init__(self, queues: Queues, batch: Batch) -> None:
        self._queues, self._batch = queues, batch
        self.waiting, self.preempt = queues.waiting, queues.preempt

    @property
    def now_ps(self) -> float:
        self._batch.would_repeat = False
        return self._batch.start_ps

    @property
    def running(self) -> list[Request]:
        return list(self._queues.running)

    @property
    def prefilling(self) -> list[Request]:
        return list(self._queues.prefilling)

    @property
    def decoding(self) -> list[Request]:
        return list(self._queues.decoding.requests)

    def admit(self, request: Request) -> bool:
        return request in self.waiting and self._queues.admit(request)


class SchedulePlugin:
    def __init__(self, plugin: Any) -> None:
        self._plugin = plugin
        self.victim = self._victim if hasattr(plugin, "victim") else None

    def schedule(self, queues: Queues, batch: Batch) -> None:
        self._plugin.schedule(QueuesView(queues, batch), batch)

    def _victim(self, running: list[Request]) -> Request:
        victim: Request = self._plugin.victim(list(running))
        if victim not in running:
            raise InputError(f"scheduler.policy chose the victim {victim!r}. Return one of the running requests.")
        return victim


# The simpler protocol, in which decodes advance all together or not at all.


class Plan(NamedTuple):
    """The answer of `plan(bench)`: whether the decodes advance, and the prompt tokens to compute for each request."""

    decode: bool = True
    chunks: Iterable[tuple[Request, int]] = ()


class Bench(QueuesView):
    @property
    def max_batch_tokens(self) -> int:
        return self._batch.budget

    def tokens_emitted(self, request: Request) -> int:
        self._batch.would_repeat = False
        return self._queues.decoding.emitted_tokens(request)

    def admit(self, request: Request) -> bool:
        """The whole prompt's memory is set aside, so that any chunk of it will fit."""
        return super().admit(request) and self._queues.make_room(request, request.prefill_tokens)


class PlanPlugin(SchedulePlugin):
    def __init__(self, plugin: Any) -> None:
        super().__init__(plugin)
        self.is_steady = not (getattr(plugin, "every_step", False) or self.victim)

    def schedule(self, queues: Queues, batch: Batch) -> None:
        plan = self._plugin.plan(Bench(queues, batch)) if queues.waiting or queues.prefilling else Plan()
        if not isinstance(plan, Plan):
            raise InputError(f"scheduler.policy planned {plan!r:.60}. Return a v7xsim.Batch(decode, chunks).")
        chunks = list(plan.chunks)
        for request, tokens in chunks:
            if request not in queues.prefilling or not 0 < tokens <= request.prefill_left:
                raise InputError(
                    f"scheduler.policy planned {tokens} tokens for request {request.number}. "
                    "A chunk needs an admitted request, and from 1 to its prefill_left tokens."
                )
        if plan.decode:
            batch.add_decodes()
        for request, tokens in chunks:
            batch.add(request, tokens)
