"""Continuous batching with chunked prefill, after Sarathi-Serve and vLLM V1."""

from v7xsim.serving.schedulers.base import Batch, Workbench


class Chunked:
    """Decodes go first, and prompts fill what is left of the token budget."""

    def plan(self, bench: Workbench) -> Batch:
        budget = bench.max_batch_tokens - len(bench.decoding)
        chunks = []
        started = list(bench.prefilling)
        while budget > 0:
            if started:
                request = started.pop(0)
            elif not (bench.waiting and bench.admit(request := bench.waiting.first())):
                break
            tokens = min(request.prefill_left, budget)
            chunks.append((request, tokens))
            budget -= tokens
        return Batch(True, chunks)
