"""Continuous batching with whole prompts first, after vLLM V0."""

from v7xsim.runtime.request import Request
from v7xsim.serving.schedulers.base import Batch, Workbench


class PrefillFirst:
    """Decodes wait while any prompt can be admitted. A prompt beyond the token budget takes a step alone."""

    def plan(self, bench: Workbench) -> Batch:
        chunks: list[tuple[Request, int]] = []
        budget = bench.max_batch_tokens
        while bench.waiting:
            request = bench.waiting.first()
            if (chunks and request.prefill_left > budget) or not bench.admit(request):
                break
            chunks.append((request, request.prefill_left))
            budget -= request.prefill_left
        return Batch(not chunks, chunks)
