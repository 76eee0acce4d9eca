"""Compares a run with what the write-up reports, where the two can be compared."""

from collections.abc import Iterator

from v7xsim.metrics.record import TRIANGLE_HBM, TRIANGLE_MFU, TRIANGLE_P99_MS, RunRecord
from v7xsim.report.document import Text
from v7xsim.report.numbers import number, percent

DOCUMENTED_MFU = 0.927
_DENSE_MODEL, _MOE_MODEL = "llama3-70b", "phi3-mini-moe"
_PREFILL_TOKENS = 2048
_NOTABLE_SHARE = 0.01  # of the slowest gaps between tokens


def is_write_up_workload(run: RunRecord) -> bool:
    """Tells whether the run is one of the write-up's three workloads, on a node with a CAR.

    All three are closed loops. Two decode one request at a time, with Llama-3-70B and with the mixture-of-experts
    model. The third prefills prompts of 2,048 tokens with Llama-3-70B, at any batch size.
    """
    workload = run.scenario.workload
    if run.sides or not run.scenario.hardware.car.enabled or workload.kind != "closed" or workload.turns:
        return False
    if workload.output_tokens == 1:
        return run.model == _DENSE_MODEL and workload.prompt_tokens == _PREFILL_TOKENS
    return run.model in (_DENSE_MODEL, _MOE_MODEL) and (workload.concurrency or 1) == 1


def goal_rows(run: RunRecord) -> Iterator[tuple[str, str]]:
    """Yields the summary's rows for the write-up's "performance triangle" and its "golden rule"."""
    if not is_write_up_workload(run) or run.mfu is None:
        return
    goals = {
        "hbm": f"HBM use > {TRIANGLE_HBM:.0%}",
        "mfu": f"MFU > {TRIANGLE_MFU:.0%}",
        "p99": f"P99 < {TRIANGLE_P99_MS} ms",
    }
    met = ", ".join(f"{goal} ({'met' if run.triangle[key] else 'missed'})" for key, goal in goals.items())
    yield "Triangle", f"the write-up's three goals: {met}"
    here = "it is" if run.mfu_credible else "it is not"
    yield "Golden rule", f"the write-up trusts a high MFU only if HBM use is near its peak, and here {here}"


def documented_results(run: RunRecord) -> Iterator[Text]:
    """Sets the write-up's headline figures beside those of a run of the same model, and points to the claim."""
    if run.sides or not run.scenario.hardware.car.enabled or run.model != _DENSE_MODEL or run.itl_ms.p99 is None:
        return
    yield Text(
        f"The write-up claims an ITL P99 of {TRIANGLE_P99_MS} ms and an MFU of {DOCUMENTED_MFU:.1%}; this run has "
        f"{number(run.itl_ms.p99, 'ms')} and {percent(run.mfu)}. The command v7xsim claims decode-p99 shows why. "
        f"{_difference_from_the_claim(run)}".rstrip()
    )


def _difference_from_the_claim(run: RunRecord) -> str:
    if is_write_up_workload(run):
        return ""
    claim, tail = "That claim serves one request at a time", run.tail.get("itl")
    prompts_ms = tail.slowest.causes_ms.get("prefill", 0.0) if tail else 0.0
    if tail and prompts_ms > _NOTABLE_SHARE * tail.slowest.latency_ms:
        return f"{claim}, while here other requests' prompts add {number(prompts_ms, 'ms')} to the slowest tokens."
    return f"{claim}, on a workload of its own, so its figure can differ from this run's."
