"""Disaggregated serving, after Splitwise and DistServe. A prefill group uses the `chunked` policy."""

from v7xsim.serving.batch import Batch
from v7xsim.serving.queues import Queues
from v7xsim.serving.schedulers.policy import SteadyPolicy


class DecodeSide(SteadyPolicy):
    """The policy of a decode group. It admits the requests whose KV cache has arrived, for as long as they fit.

    A request that is preempted here is also recomputed here, with at most one such request in a step.
    """

    def schedule(self, queues: Queues, batch: Batch) -> None:
        budget = batch.budget
        while queues.waiting.length and queues.admit(queues.waiting.first()):
            pass
        batch.add_decodes()
        if queues.prefilling:
            batch.add(next(iter(queues.prefilling)), budget)
