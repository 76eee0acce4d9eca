"""The scheduler contract: what a scheduling policy is asked."""

from typing import Protocol

from v7xsim.serving.batch import Batch
from v7xsim.serving.queues import Queues


class SchedulingPolicy(Protocol):
    """It may also have `victim(running)`, which returns the request to preempt when KV memory runs out."""

    def schedule(self, queues: Queues, batch: Batch) -> None:
        """Adds tokens of any requests to the batch. Called before each step."""


class SteadyPolicy:
    """A promise that lets the speed-ups stand in for the policy.

    It adds decodes only through `add_decodes`, before any chunk, and reads no decoding request's progress. A batch of
    decodes alone would be its answer again, until a request arrives or ends.
    """

    is_steady = True
