"""What an engine needs of a KV policy. Steps are counted in decode steps, and sizes are for one chip."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from v7xsim.metrics.counters import Counters
from v7xsim.runtime.deployment import Instance
from v7xsim.runtime.kv.allocator import Buffer
from v7xsim.runtime.kv.attended import NEVER, AttendedTokens
from v7xsim.runtime.request import Request
from v7xsim.units import GB


class KvCache(ABC):
    def __init__(self, instance: Instance, counters: Counters) -> None:
        program = instance.programs[0]
        self._config = program.scenario.hardware.kv
        self._counters = counters
        self._decodes = instance.replica.role != "prefill"
        self._windows = program.windows
        self._is_windowed = any(self._windows)
        self._has_one_window = len(self._windows) == 1
        # Stages can differ by a layer; the fullest sets the sizes.
        by_stage = [each.kv_bytes_per_token() for each in instance.programs]
        self._token_bytes: list[float] = [max(sizes) for sizes in zip(*by_stage, strict=True)]
        # Each micro-batch of a pipeline has its own share of the memory.
        self.capacities: Sequence[float] = [size / len(by_stage) for size in instance.pool_capacities]
        self.attended = AttendedTokens(self._windows, len(self.capacities))
        # The copies that the next step has to carry.
        self.resizes = self.copy_ps = 0.0
        self.copied = [0.0] * len(self.capacities)  # bytes in each pool
        self._nothing_copied = self.copied.copy()
        self.retired: list[Buffer] = []  # old buffers, while they are being copied
        self.full_at_step = NEVER  # the first decode step that would not fit, where memory grows with each

    def size_bytes(self, tokens: float) -> float:
        if not self._is_windowed:
            return self._token_bytes[0] * tokens
        sizes = zip(self._windows, self._token_bytes, strict=True)
        return sum(size * min(tokens, window or tokens) for window, size in sizes)

    @property
    @abstractmethod
    def peak_bytes(self) -> float: ...

    @abstractmethod
    def used_bytes(self, step: int) -> float: ...

    @abstractmethod
    def can_ever_hold(self, request: Request) -> bool: ...

    @abstractmethod
    def admit(self, request: Request, step: int) -> bool:
        """Sets memory aside for its prompt, if there is room."""

    @abstractmethod
    def start_decoding(self, request: Request) -> int:
        """Returns the step before which `tend` is due."""

    @abstractmethod
    def tend(self, request: Request, step: int, last_step_ps: float) -> int | None:
        """Readies a request for `step`. Returns when it is next due, or None if memory ran out."""

    @abstractmethod
    def release(self, request: Request, step: int, finished: bool) -> None: ...

    def end_copies(self) -> None:
        """A step has carried them."""
        self.resizes = self.copy_ps = 0.0
        self.copied = self._nothing_copied.copy()
        self.finish_copies()

    def finish_copies(self) -> bool:
        """The pointers are swapped, so the old buffers are free. Says whether there were any."""
        return False

    def refusal(self) -> str:
        return f"its KV can never fit in the {sum(self.capacities) / GB:.3g} GB that a chip has for it"
