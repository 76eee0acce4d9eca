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
        self.bases = [[0] * pools for _ in windows]
        self.rates = [[0] * pools for _ in windows]

    def at(self, step: float) -> tuple[tuple[float, ...], ...]:
        return tuple(
            [
                tuple([base + rate * step for base, rate in zip(bases, rates)])  # noqa: B905 (hot)
                for bases, rates in zip(self.bases, self.rates)  # noqa: B905
            ]
        )

    def add(self, request: Request, pool: int, step: int) -> None:
        """From `step` on. The prompt's tokens are in pool 0, and the generated ones in `pool`."""
        before = request.first_step - 1
        generated, prompt = step - before, request.context_tokens
        request.terms = terms = []
        for window, bases, rates in zip(self._windows, self.bases, self.rates):  # noqa: B905
            if window is None or prompt + generated < window:
                term = (prompt, 0, -before, 1)
            elif generated < window:
                term = (window + before, -1, -before, 1)
            else:
                term = (0, 0, window, 0)
            terms.append(term)
            bases[0] += term[0]
            rates[0] += term[1]
            bases[pool] += term[2]
            rates[pool] += term[3]

    def remove(self, request: Request, pool: int) -> None:
        for term, bases, rates in zip(request.terms, self.bases, self.rates):  # noqa: B905
            bases[0] -= term[0]
            rates[0] -= term[1]
            bases[pool] -= term[2]
            rates[pool] -= term[3]
        request.terms = []

    def move(self, request: Request, old_pool: int, pool: int) -> None:
        for (_, _, base, rate), bases, rates in zip(request.terms, self.bases, self.rates):  # noqa: B905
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
