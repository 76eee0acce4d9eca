"""Continuous batching with chunked prefill, after Sarathi-Serve and vLLM V1."""

from v7xsim.serving.schedulers.base import Batch, Workbench


class Chunked:
    """Decodes go first, and prompts fill what is left of the token budget."""

    def plan(self, bench: Workbench) -> Batch:
        budget = bench.max_batch_tokens - len(bench.decoding)
        chunks = []
        for request in bench.prefilling:
            if budget > 0:
                left = request.prefill_left
                chunks.append((request, left if left < budget else budget))
                budget -= left
        while budget > 0 and bench.waiting and bench.admit(request := bench.waiting.first()):
            left = request.prefill_left
            chunks.append((request, left if left < budget else budget))
            budget -= left
        return Batch(True, chunks)
