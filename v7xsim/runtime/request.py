"""A request while the node serves it."""

from v7xsim.runtime.kv.allocator import Buffer
from v7xsim.workload.request import Arrival


class Request:
    __slots__ = (
        "admitted_ps",
        "arrival",
        "arrival_ps",
        "buffer_tokens",
        "cached_tokens",
        "clean_tokens",
        "context_tokens",
        "decode_buffer",
        "due_step",
        "emitted",
        "first_step",
        "first_token_ps",
        "last_step",
        "last_token_ps",
        "lines",
        "number",
        "output_tokens",
        "preemptions",
        "prefill_buffer",
        "prefilled",
        "priority",
        "prompt_tokens",
    )

    def __init__(self, number: int, arrival: Arrival, arrival_ps: int) -> None:
        self.number = number
        self.arrival = arrival
        self.arrival_ps = arrival_ps
        self.prompt_tokens = self.context_tokens = arrival.prompt_tokens  # after a preemption, the context is longer
        self.output_tokens = self.clean_tokens = arrival.output_tokens  # those before any corruption
        self.priority = arrival.priority
        self.prefilled = self.emitted = self.cached_tokens = self.preemptions = 0
        self.admitted_ps = self.first_token_ps = self.last_token_ps = -1
        # While it decodes, its progress follows from the engine's count of decode steps.
        self.first_step = self.last_step = self.due_step = self.buffer_tokens = 0
        self.lines: list[tuple[int, int, float, float, float, float]] = []  # see AttendedTokens
        self.prefill_buffer: Buffer | None = None
        self.decode_buffer: Buffer | None = None

    @property
    def prefill_left(self) -> int:
        return self.context_tokens - self.prefilled
