"""What a scheduler sees, and what it answers."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple, Protocol

from v7xsim.runtime.request import Request

Planned = Sequence[tuple[Request, int]]  # admitted requests, and prompt tokens to compute for each


class Batch(NamedTuple):
    """One step. The decoding requests all advance together or not at all, so a step costs O(1)."""

    decode: bool = True
    chunks: Planned = ()


class Queue(Protocol):
    """The requests that wait, in the order that `scheduler.order` asks for."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Request]: ...

    def first(self) -> Request: ...


class Workbench(Protocol):
    """The requests of one chip group."""

    @property
    def waiting(self) -> Queue: ...

    @property
    def prefilling(self) -> Collection[Request]: ...

    @property
    def decoding(self) -> Collection[Request]: ...

    @property
    def max_batch_tokens(self) -> int: ...

    @property
    def now_ps(self) -> float: ...

    def admit(self, request: Request) -> bool:
        """Moves a waiting request to `prefilling`, unless the batch or the KV memory is full."""

    def tokens_emitted(self, request: Request) -> int: ...


class Scheduler(Protocol):
    """Asked before a step, whenever some request waits or is being prefilled.

    An answer of decodes alone may stand until a request arrives or ends, unless the class sets `every_step = True`.
    """

    def plan(self, bench: Workbench) -> Batch: ...


DECODE_ONLY = Batch()
