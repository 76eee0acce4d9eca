"""Decides which steps replay a captured graph (such as a CUDA graph), and how far they are padded to fit one."""

from bisect import bisect_left
from math import inf

from v7xsim.config.engine import EngineConfig
from v7xsim.runtime.batch_shape import BatchShape


class Graphs:
    """An engine's captured graphs. Each is for one batch size, which is called a bucket."""

    def __init__(self, engine: EngineConfig, are_captured: bool, tokens_per_decode: int) -> None:
        """`tokens_per_decode` counts a decoding request's own token and its drafts."""
        unit_tokens = tokens_per_decode if engine.bucket_unit == "requests" else 1
        self._buckets = sorted({size * unit_tokens for size in engine.buckets})  # in tokens
        self._pads = engine.pads_to_bucket and bool(self._buckets)
        self._are_captured = are_captured
        self._hold_prompts = engine.graphs != "decode"
        # Every batch of decodes with up to this many tokens has a graph.
        self.most_tokens = inf
        if self._buckets and engine.graphs != "all":
            without_gaps = sum(size == count for count, size in enumerate(self._buckets, 1))
            self.most_tokens = self._buckets[-1] if self._pads else without_gaps

    def padding(self, tokens: int) -> int:
        """The number of tokens that pad a batch up to the next bucket.

        A batch larger than the last bucket is padded to a multiple of it, or not at all if such steps have no graph.
        """
        if not self._pads or tokens > self.most_tokens:
            return 0
        index = bisect_left(self._buckets, tokens)
        return self._buckets[index] - tokens if index < len(self._buckets) else -tokens % self._buckets[-1]

    def routed_rows(self, shape: BatchShape, ranks: int) -> int:
        """The number of tokens that pick experts. Padding does too, except with data-parallel attention."""
        tokens = shape.tokens
        return (shape.group_tokens or tokens * ranks) if ranks > 1 else tokens + self.padding(tokens)

    def hold(self, shape: BatchShape) -> bool:
        """Whether a graph covers this step. If none does, the host launches the step's kernels one by one."""
        if not self._are_captured or (shape.chunks and not self._hold_prompts):
            return False
        return shape.tokens <= self.most_tokens or (not self._pads and shape.tokens in self._buckets)

    @property
    def hold_only_some(self) -> bool:
        return self._are_captured and (self.most_tokens < inf or not self._hold_prompts)
