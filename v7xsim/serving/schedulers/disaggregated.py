"""Disaggregated serving, after Splitwise and DistServe. The prefill side batches as `chunked` does."""

from v7xsim.serving.batch import Batch
from v7xsim.serving.queues import Queues
from v7xsim.serving.schedulers.policy import SteadyPolicy


class DecodeSide(SteadyPolicy):
    """Takes in every request whose KV has arrived. One that was preempted is computed again here."""

    def schedule(self, queues: Queues, batch: Batch) -> None:
        budget = batch.budget
        while queues.waiting.length and queues.admit(queues.waiting.first()):
            pass
        batch.add_decodes()
        for request in list(queues.prefilling)[:1]:
            batch.add(request, budget)
