"""Admission rules that keep KV memory free for the output that running requests have yet to generate.

Without such a rule a request starts as soon as its prompt fits, and requests are preempted when memory runs out later.
A request's output limit is taken to be its real output length.
"""

from collections.abc import Collection

from v7xsim.config.scenario import SchedulerConfig
from v7xsim.serving.decoding import Decoding
from v7xsim.serving.kv.manager import KvManager
from v7xsim.serving.kv.paged import Paged
from v7xsim.serving.request import Request

# After a preemption, SGLang assumes that each running request will generate at least this many more tokens.
_TOKENS_AFTER_PREEMPTION = 20


def generated_tokens(request: Request, decoding: Decoding) -> int:
    """Returns how many of a request's output tokens have KV, or will have it once the scheduled steps have run."""
    decoding.emitted_tokens(request)  # This brings the request's counts up to date, if a speed-up has left them behind.
    return max(request.computed_tokens, request.prefill_tokens) - request.prompt_tokens


class WholeOutputReserve:
    """Reserves the memory that every running request needs to finish, like TensorRT-LLM's GUARANTEED_NO_EVICT."""

    def __init__(self, kv: KvManager, decoding: Decoding, running: Collection[Request]) -> None:
        self._kv = kv
        self._decoding = decoding
        self._running = running
        self._block_tokens = kv.policy.block_tokens or 1
        self.share = 1.0  # of a running request's remaining output that is reserved
        self._most_tokens = float("inf")  # of one request's remaining output that count
        self._spare_bytes: float | None = None  # free and not reserved; computed at a step's first admission
        self._admitted_this_step = False

    def begin_step(self) -> None:
        self._spare_bytes, self._admitted_this_step = None, False

    def admit(self, request: Request) -> bool:
        """Admits a request to the KV memory if that leaves room for all reserves, and returns whether it did."""
        if self._spare_bytes is None:
            reserved_bytes = 0.0
            for each in self._running:
                reserved_bytes += self._missing_bytes(each, self.share)
            self._spare_bytes = sum(self._kv.memory.free_bytes) - reserved_bytes
        needed_bytes = self._missing_bytes(request, 1.0) - self._kv.shared_hit_bytes(request)
        if (self._running and needed_bytes > self._spare_bytes) or not self._kv.admit(request):
            return False
        self._spare_bytes -= needed_bytes
        self._admitted_this_step = True
        return True

    @property
    def refusal_may_pass(self) -> bool:
        """Whether a request that was just refused might fit after more decode steps, even if no request ends.

        With paged KV and a constant share it cannot, because a step takes at least as much as it frees of the reserve.
        """
        return self._admitted_this_step or not isinstance(self._kv.policy, Paged)

    def before_decodes(self, decodes: Collection[Request]) -> None:
        """The scheduler calls this when it has planned a step with these decodes."""

    def after_decodes(self) -> None:
        """The scheduler calls this when such a step has run, before the requests get their tokens."""

    def after_preemption(self) -> None:
        """The queues call this when they have preempted a request."""

    def _missing_bytes(self, request: Request, share: float) -> float:
        """Returns the memory that a request lacks for its tokens so far and this share of its remaining output."""
        generated = generated_tokens(request, self._decoding)
        remaining = max(request.output_tokens - 1 - generated, 0)  # The last token is never fed back, so it has no KV.
        tokens = request.prompt_tokens + generated + int(share * min(remaining, self._most_tokens))
        size_bytes = self._kv.memory.size_bytes(tokens + -tokens % self._block_tokens)
        return max(size_bytes - request.kv.held_bytes - request.kv.decode_buffer[2], 0.0)


class FallingShareReserve(WholeOutputReserve):
    """Reserves a share of each running request's remaining output, like SGLang. A new request needs all of its own.

    The share falls with every decode step. It starts again when the engine is empty, and is estimated afresh after a
    preemption.
    """

    def __init__(
        self, kv: KvManager, decoding: Decoding, running: Collection[Request], config: SchedulerConfig
    ) -> None:
        super().__init__(kv, decoding, running)
        self._most_tokens = config.reserve_most_tokens
        self._first_share = config.reserve_first_share
        self._last_share = min(config.reserve_last_share, config.reserve_first_share)
        self._fall_per_step = (self._first_share - self._last_share) / config.reserve_fall_steps
        self._restart(self._first_share)
        # Fast-forward runs many steps as one. Their number is the number of tokens that any one request has gained.
        self._watched: tuple[Request, int] | None = None

    def begin_step(self) -> None:
        WholeOutputReserve.begin_step(self)
        if not self._running:
            self._restart(self._first_share)

    @property
    def refusal_may_pass(self) -> bool:
        return self.share > self._last_share or super().refusal_may_pass

    def before_decodes(self, decodes: Collection[Request]) -> None:
        request = next(iter(decodes))
        self._watched = request, generated_tokens(request, self._decoding)

    def after_decodes(self) -> None:
        self._steps += 1
        if self._watched:
            request, tokens_before = self._watched
            self._steps += max(generated_tokens(request, self._decoding) - tokens_before, 0)
            self._watched = None
        self.share = max(self._start_share - self._steps * self._fall_per_step, self._last_share)

    def after_preemption(self) -> None:
        """Sets the share to the part of their outputs that the remaining requests have generated, plus a margin."""
        if self._running:
            tokens = sum(generated_tokens(each, self._decoding) + 1 for each in self._running)
            tokens += _TOKENS_AFTER_PREEMPTION * len(self._running)
            self._restart(min(tokens / sum(each.output_tokens for each in self._running), 1.0))

    def _restart(self, share: float) -> None:
        self.share = self._start_share = max(share, self._last_share)
        self._steps = 0


def make_reserve(
    config: SchedulerConfig, kv: KvManager, decoding: Decoding, running: Collection[Request]
) -> WholeOutputReserve | None:
    if config.admission == "falling-share":
        return FallingShareReserve(kv, decoding, running, config)
    return WholeOutputReserve(kv, decoding, running) if config.admission == "whole-output" else None
