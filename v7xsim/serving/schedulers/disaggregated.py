"""Disaggregated serving, after Splitwise and DistServe. The prefill side batches as `chunked` does."""

from v7xsim.serving.schedulers.base import DECODE_ONLY, Batch, Workbench


class DecodeSide:
    """Takes in every request whose KV has arrived. One that was preempted is computed again here."""

    def plan(self, bench: Workbench) -> Batch:
        while bench.waiting and bench.admit(bench.waiting.first()):
            pass
        for request in bench.prefilling:
            return Batch(True, [(request, min(request.prefill_left, bench.max_batch_tokens))])
        return DECODE_ONLY
