"""Static batching, after FasterTransformer."""

from v7xsim.serving.schedulers.base import DECODE_ONLY, Batch, Workbench


class Static:
    """A batch is prefilled in one step, whatever the token budget, and none joins until all have ended."""

    def plan(self, bench: Workbench) -> Batch:
        if bench.decoding:
            return DECODE_ONLY
        while bench.waiting and bench.admit(bench.waiting.first()):
            pass
        return Batch(False, [(request, request.prefill_left) for request in bench.prefilling])
