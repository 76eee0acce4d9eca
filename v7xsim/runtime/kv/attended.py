"""How many tokens the decoding requests attend to, kept so that a step costs O(1) whatever the batch.

Each request's count is linear in the step number, so the totals are too: base + rate × step.
They change only when a request joins, leaves, moves to another bank or crosses a window.
"""

from collections.abc import Sequence
from itertools import chain

from v7xsim.runtime.plan import KvTokens
from v7xsim.runtime.request import Request

NEVER = 2**62


class AttendedTokens:
    def __init__(self, windows: Sequence[int | None], pools: int) -> None:
        self._limited = [window for window in windows if window]
        self._pools = pools
        self._windows = [(window, index, index * pools) for index, window in enumerate(windows)]
        # For each window, and within it for each pool.
        self.bases = [0.0] * (len(windows) * pools)
        self.rates = self.bases.copy()
        # For each window.
        self.total_bases = [0.0] * len(windows)
        self.total_rates = self.total_bases.copy()

    @classmethod
    def holding(cls, kv_tokens: KvTokens) -> "AttendedTokens":
        """The same tokens at every step."""
        attended = cls([None] * len(kv_tokens), len(kv_tokens[0]) if kv_tokens else 0)
        attended.bases = list(chain.from_iterable(kv_tokens))
        attended.total_bases = list(map(sum, kv_tokens))
        return attended

    def at(self, step: float) -> list[list[float]]:
        tokens = [base + rate * step for base, rate in zip(self.bases, self.rates, strict=True)]
        return [tokens[first : first + self._pools] for _, _, first in self._windows]

    def add(self, request: Request, pool: int, step: int) -> None:
        """From `step` on. The prompt's tokens are in pool 0, and the generated ones in `pool`."""
        before = request.first_step - 1.0
        generated, prompt = step - before, 1.0 * request.context_tokens
        request.lines = []
        for window, index, first in self._windows:
            # The base and rate of the prompt's tokens, and those of the generated ones.
            if window is None or prompt + generated < window:
                request.lines.append((index, first, prompt, 0.0, -before, 1.0))
            elif generated < window:
                request.lines.append((index, first, window + before, -1.0, -before, 1.0))
            else:
                request.lines.append((index, first, 0.0, 0.0, float(window), 0.0))
        bases, rates = self.bases, self.rates
        for index, first, prompt_base, prompt_rate, base, rate in request.lines:
            bases[first] += prompt_base
            rates[first] += prompt_rate
            bases[first + pool] += base
            rates[first + pool] += rate
            self.total_bases[index] += prompt_base + base
            self.total_rates[index] += prompt_rate + rate

    def remove(self, request: Request, pool: int) -> None:
        bases, rates = self.bases, self.rates
        for index, first, prompt_base, prompt_rate, base, rate in request.lines:
            bases[first] -= prompt_base
            rates[first] -= prompt_rate
            bases[first + pool] -= base
            rates[first + pool] -= rate
            self.total_bases[index] -= prompt_base + base
            self.total_rates[index] -= prompt_rate + rate
        request.lines = []

    def move(self, request: Request, old_pool: int, pool: int) -> None:
        bases, rates = self.bases, self.rates
        for _, first, _, _, base, rate in request.lines:
            bases[first + old_pool] -= base
            rates[first + old_pool] -= rate
            bases[first + pool] += base
            rates[first + pool] += rate

    def next_crossing(self, request: Request, step: int) -> int:
        """The first later step at which the window starts to leave the prompt, or has left it."""
        if not self._limited:
            return NEVER
        ends = [request.first_step - 1 + window for window in self._limited]
        crossings = ends + [end - request.context_tokens for end in ends]
        return min((crossing for crossing in crossings if crossing > step), default=NEVER)
