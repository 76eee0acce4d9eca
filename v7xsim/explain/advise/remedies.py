"""Changes to the operator graph, each simulated again from end to end."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from v7xsim.config.loading import load_scenario
from v7xsim.config.model import DTYPE_BYTES
from v7xsim.config.settings import as_options
from v7xsim.explain.advise.baseline import Baseline, Timings, changes, time_shapes
from v7xsim.explain.advise.record import MEMORY, METRICS, THROUGHPUT, Limit, Remedy, RemedyKind
from v7xsim.models.passes import OPERATOR_NAMES
from v7xsim.runtime.deployment import Deployment
from v7xsim.serving.simulate import simulate

TUNED_OPERATORS = 3
TUNED_SPEEDUP = 2
# A tiny change in step time moves arrivals to other steps, and a P99 with them. So at least this share
# of the gain that is asked for must show in the time of some step.
_IN_THE_STEPS = 0.5


class Candidate(NamedTuple):
    name: str
    kind: RemedyKind
    settings: dict[str, Any]


class Trial(NamedTuple):
    remedy: Remedy
    timings: Timings


def candidates(baseline: Baseline) -> Iterator[Candidate]:
    """Every remedy that the scenario does not have already."""
    yield from _tuning(baseline)
    software = baseline.scenario.software
    if software.fusion == "none":
        yield Candidate("elementwise fusion", "fusion", {"software.fusion": "standard"})
    if software.fusion != "epilogue":
        yield Candidate("epilogue fusion", "fusion", {"software.fusion": "epilogue"})
    if not software.graph_capture:
        yield Candidate("graph capture", "graph-capture", {"software.graph_capture": True})
    if software.layout == "mixed":
        yield Candidate("one layout", "layout", {"software.layout": "uniform"})
    if baseline.scenario.scheduler.buckets:
        yield Candidate("no padding", "layout", {"scheduler.buckets": []})
    yield from _lower_precision(baseline)


def try_remedy(baseline: Baseline, candidate: Candidate, limit: Limit, min_gain: float) -> Trial:
    scenario = load_scenario(baseline.scenario, candidate.settings)
    run, timings = simulate(scenario), time_shapes(scenario, baseline.shapes)
    step_changes = [
        new.time_ms / old.time_ms - 1
        for phase, steps in baseline.timings.items()
        for old, new in zip(steps, timings[phase], strict=True)
    ]
    changed = changes(baseline.run, run)
    gains = {name: _gain(name, change) for name, change in changed.items() if change is not None}
    score = sum(gains.values()) / len(METRICS)
    frees_kv = limit == "kv-capacity" and candidate.kind == "precision"
    is_real = frees_kv or min(step_changes) < -_IN_THE_STEPS * min_gain
    if run.requests.completed < baseline.run.requests.completed and not baseline.scenario.workload.duration_s:
        worth_it, reason = False, "fewer requests complete"
    else:
        worth_it, reason = _judge(gains, score, is_real, bool(baseline.run.overloaded), min_gain)
    remedy = Remedy(
        name=candidate.name,
        kind=candidate.kind,
        options=as_options(candidate.settings),
        settings=candidate.settings,
        changes=changed,
        step_changes=(min(step_changes), max(step_changes)),
        score=score,
        worth_it=worth_it,
        reason=reason,
    )
    return Trial(remedy, timings)


def _judge(
    gains: Mapping[str, float], score: float, is_real: bool, overloaded: bool, min_gain: float
) -> tuple[bool, str]:
    """Memory counts through what it does for the others. Under overload, latencies only measure the run's length."""
    deciding = [THROUGHPUT] if overloaded else [name for name in METRICS if name != MEMORY]
    best = max(deciding, key=lambda name: gains.get(name, 0.0))
    if gains.get(best, 0.0) < min_gain:
        return False, f"{'throughput gain ' if overloaded else ''}under {min_gain * 100:g}%"
    if not is_real:
        return False, "the steps barely change"
    if score <= 0:
        return False, "it loses more than it gains"
    return True, f"{METRICS[best]} is {gains[best]:.1%} better"


def _gain(metric: str, change: float) -> float:
    return change if metric == THROUGHPUT else -change


def _tuning(baseline: Baseline) -> Iterator[Candidate]:
    shares: dict[str, float] = defaultdict(float)
    for operator in baseline.run.operators:
        if operator.name in OPERATOR_NAMES:
            shares[operator.name] += operator.share
    declared = [kernel.model_dump(mode="json", exclude_defaults=True) for kernel in baseline.scenario.software.kernels]
    for name in sorted(shares, key=lambda name: -shares[name])[:TUNED_OPERATORS]:
        # The last kernel that supports a case is taken, so a declared one that is faster still keeps its cases.
        faster = [each for each in declared if each["operator"] == name and each["speedup"] > TUNED_SPEEDUP]
        others = [each for each in declared if each not in faster]
        kernels = [*others, {"operator": name, "speedup": TUNED_SPEEDUP}, *faster]
        yield Candidate(f"a {TUNED_SPEEDUP}× {name} kernel", "kernel-tuning", {"software.kernels": kernels})


def _lower_precision(baseline: Baseline) -> Iterator[Candidate]:
    scenario = baseline.scenario
    core, shard = scenario.hardware.tensorcore, Deployment(scenario).instances[0].programs[0].shard
    for dtype in ("int8" if core.int8_speedup > core.fp8_speedup else "fp8", "int4"):
        if DTYPE_BYTES[dtype] < DTYPE_BYTES[shard.mlp_dtype]:
            yield Candidate(f"{dtype} weights", "precision", {"model.weight_dtype": dtype})
    if DTYPE_BYTES[shard.kv_dtype] > 1:
        yield Candidate("fp8 KV", "precision", {"model.kv_dtype": "fp8"})
