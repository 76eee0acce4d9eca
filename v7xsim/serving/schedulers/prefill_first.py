"""Continuous batching with whole prompts first, after vLLM V0."""

from v7xsim.serving.batch import Batch
from v7xsim.serving.queues import Queues
from v7xsim.serving.schedulers.policy import SteadyPolicy


class PrefillFirst(SteadyPolicy):
    """Decodes wait while any prompt can be admitted. A prompt beyond the token budget takes a step alone."""

    def schedule(self, queues: Queues, batch: Batch) -> None:
        for request in [*queues.prefilling]:  # it found no room in an earlier step
            batch.add(request, request.prefill_left)
        while queues.waiting.length:
            request = queues.waiting.first()
            if (batch.chunks and request.prefill_left > batch.budget) or not batch.add(request, request.prefill_left):
                break
        if not batch.chunks:
            batch.add_decodes()
