"""What one step does, in totals: all that its time depends on."""

from typing import NamedTuple


class StepPlan(NamedTuple):
    decodes: int = 0
    # Tokens that the decodes attend to: for each attention window of the model, in each KV pool.
    kv_tokens: tuple[tuple[float, ...], ...] = ()
    chunks: tuple[tuple[int, int], ...] = ()  # prefill: (new tokens, tokens before them)
    logit_rows: int = 0
    routing: float = 0.0  # standard deviations from the usual expert routing

    @property
    def tokens(self) -> int:
        return self.decodes + sum(new for new, _ in self.chunks)
