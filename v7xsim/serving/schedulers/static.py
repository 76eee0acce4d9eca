"""Static batching, after FasterTransformer."""

from v7xsim.serving.batch import Batch
from v7xsim.serving.queues import Queues
from v7xsim.serving.schedulers.policy import SteadyPolicy


class Static(SteadyPolicy):
    """A batch is prefilled in one step, whatever the token budget, and none joins until all have ended."""

    def schedule(self, queues: Queues, batch: Batch) -> None:
        is_empty = not queues.running
        batch.add_decodes()
        for request in [*queues.prefilling]:  # it found no room in an earlier step
            batch.add(request, request.prefill_left)
        while is_empty and queues.waiting.length and batch.add(first := queues.waiting.first(), first.prefill_left):
            pass
