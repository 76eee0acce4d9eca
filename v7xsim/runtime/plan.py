"""What one step does, in totals: all that its time depends on."""

from collections.abc import Sequence
from typing import NamedTuple

# Tokens that the decodes attend to: for each attention window of the model, in each KV pool.
KvTokens = Sequence[Sequence[float]]
# Prefill: new tokens, and the tokens before them.
Chunks = Sequence[tuple[int, int]]


class StepPlan(NamedTuple):
    decodes: int = 0
    kv_tokens: KvTokens = ()
    chunks: Chunks = ()
    logit_rows: int = 0
    routing: float = 0.0  # standard deviations from the usual expert routing

    @property
    def tokens(self) -> int:
        return self.decodes + sum(new for new, _ in self.chunks)
