"""The batch shapes of the drafter's passes. These run on the last stage, after the served model's own pass."""

from collections.abc import Sequence

from v7xsim.models.caches import Window
from v7xsim.runtime.batch_shape import BatchShape


def first_pass(batch: BatchShape) -> BatchShape:
    """The first drafting pass.

    It reads all the step's tokens into the drafter's KV, and drafts one token a sequence.
    """
    decodes, drafts = batch.decodes, batch.drafts
    return BatchShape(decodes, batch.kv_tokens, batch.chunks, batch.yielding, 0.0, drafts, batch.group_tokens)


def later_pass(batch: BatchShape, windows: Sequence[Window | None], pools: int) -> BatchShape:
    """A later drafting pass, which drafts one more token for each decode and for each prompt that has just ended.

    The prompts that ended come first in `batch.chunks`.
    """
    sequences, kv_tokens = batch.yielding, batch.kv_tokens or [[0.0] * pools] * len(windows)
    if ended := [new + past for new, past in batch.chunks[: sequences - batch.decodes]]:
        kv_tokens = [
            [prompts + sum(map(window.attended, ended) if window else ended), *others]
            for window, (prompts, *others) in zip(windows, kv_tokens, strict=True)
        ]
    return BatchShape(sequences, kv_tokens, (), sequences, 0.0, 0, batch.group_tokens * sequences // batch.tokens)
