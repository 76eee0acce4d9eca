"""The passes that draft a step's next tokens. They follow the served model's own, on its last stage."""

from collections.abc import Sequence
from dataclasses import replace

from v7xsim.models.caches import Window
from v7xsim.runtime.batch_shape import BatchShape


def first_pass(batch: BatchShape) -> BatchShape:
    """It takes in all the step's tokens, which fills the drafter's KV, and gives each sequence its first draft."""
    return replace(batch, logit_rows=batch.yielding, routing=0.0)


def later_pass(batch: BatchShape, windows: Sequence[Window | None], pools: int) -> BatchShape:
    """One more token of each decode, and of each prompt that has just ended. Those come first among the chunks."""
    ended = [new + past for new, past in batch.chunks[: batch.yielding - batch.decodes]]
    kv_tokens = tuple(
        (prompts + sum(map(window.attended, ended) if window else ended), *others)
        for window, (prompts, *others) in zip(windows, batch.kv_tokens or [[0.0] * pools] * len(windows), strict=True)
    )
    group_tokens = batch.group_tokens * batch.yielding // batch.tokens
    return BatchShape(batch.yielding, kv_tokens, logit_rows=batch.yielding, group_tokens=group_tokens)
