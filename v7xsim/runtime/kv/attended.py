"""How many tokens the decoding requests attend to, kept so that a step costs O(1) whatever the batch.

Each request's count is linear in the step number, so the totals are too: base + rate × step.
They change only when a request joins, leaves, moves to another bank or crosses a window.
"""

from collections.abc import Sequence

from v7xsim.runtime.request import Request

NEVER = 2**62


class AttendedTokens:
    def __init__(self, windows: Sequence[int | None], pools: int) -> None:
        self._windows = windows
        self._limited = [window for window in windows if window]
        self.bases = [[0.0] * pools for _ in windows]
        self.rates = [[0.0] * pools for _ in windows]
        self._classes = list(zip(windows, self.bases, self.rates, strict=True))
        self._pools = range(pools)

    def at(self, step: float) -> list[list[float]]:
        totals, step = [], float(step)
        for _, bases, rates in self._classes:
            in_pools = bases.copy()
            for pool in self._pools:
                in_pools[pool] += rates[pool] * step
            totals.append(in_pools)
        return totals

    def add(self, request: Request, pool: int, step: int) -> None:
        """From `step` on. The prompt's tokens are in pool 0, and the generated ones in `pool`."""
        before = request.first_step - 1.0
        generated, prompt = step - before, request.context_tokens
        request.terms = terms = []
        for window, bases, rates in self._classes:
            if window is None or prompt + generated < window:
                term = (bases, rates, float(prompt), 0.0, -before, 1.0)
            elif generated < window:
                term = (bases, rates, window + before, -1.0, -before, 1.0)
            else:
                term = (bases, rates, 0.0, 0.0, float(window), 0.0)
            terms.append(term)
            bases[0] += term[2]
            rates[0] += term[3]
            bases[pool] += term[4]
            rates[pool] += term[5]

    def remove(self, request: Request, pool: int) -> None:
        for bases, rates, prompt_base, prompt_rate, base, rate in request.terms:
            bases[0] -= prompt_base
            rates[0] -= prompt_rate
            bases[pool] -= base
            rates[pool] -= rate
        request.terms = []

    def move(self, request: Request, old_pool: int, pool: int) -> None:
        for bases, rates, _, _, base, rate in request.terms:
            bases[old_pool] -= base
            rates[old_pool] -= rate
            bases[pool] += base
            rates[pool] += rate

    def next_crossing(self, request: Request, step: int) -> int:
        """The first later step at which the window starts to leave the prompt, or has left it."""
        if not self._limited:
            return NEVER
        ends = [request.first_step - 1 + window for window in self._limited]
        crossings = ends + [end - request.context_tokens for end in ends]
        return min((crossing for crossing in crossings if crossing > step), default=NEVER)
