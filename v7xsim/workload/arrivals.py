"""Turns a scenario's workload into a lazy stream of requests."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, repeat, takewhile

import numpy as np

from v7xsim.config.workload import DEFAULT_CV, DEFAULT_RATE_PER_S, DEFAULT_REQUESTS, MAX_REQUESTS, Workload
from v7xsim.errors import InputError
from v7xsim.randomness import stream
from v7xsim.units import S
from v7xsim.workload.lengths import Lengths, open_lengths
from v7xsim.workload.prefixes import with_prefixes
from v7xsim.workload.replay import Replay, open_replay
from v7xsim.workload.request import Arrival

_BLOCK = 2048
_POOL_PER_SAMPLE = 32


@dataclass(frozen=True)
class Load:
    arrivals: Iterator[Arrival]  # in time order, the first at 0
    count: int | None  # None when only a duration bounds it
    expected_count: int
    rate_per_s: float | None = None  # None for a closed loop, and for a trace that arrives all at once
    concurrency: int | None = None  # a closed loop's: the caller times its arrivals, and ends its duration
    skipped: int = 0
    sha256: str | None = None
    warnings: list[str] = field(default_factory=list)


def open_load(workload: Workload, seed: int, capacity_per_s: Callable[[], float]) -> Load:
    """`capacity_per_s` is called only if the workload gives its rate as a `load`."""

    def asked_rate_per_s() -> float | None:
        if workload.load is None:
            return workload.rate_per_s
        if not 0 < (capacity := capacity_per_s()) < math.inf:
            raise InputError("workload.load: the node completes none of these requests. Set rate_per_s instead.")
        return workload.load * capacity

    # Files are read first, so that a bad one is refused before capacity is measured.
    if workload.kind == "trace":
        return _trace_load(workload, seed, open_replay(workload), asked_rate_per_s())
    prompts, outputs = open_lengths(workload, seed)
    count = None if workload.duration_s else workload.requests or DEFAULT_REQUESTS
    rate_per_s = concurrency = None
    times_ps: Iterator[int]
    if workload.kind == "closed":
        concurrency = workload.concurrency or 1
        times_ps = repeat(0)
        expected_count = count or max(concurrency, round(workload.duration_s or 0))
    else:
        rate_per_s = asked_rate_per_s() or DEFAULT_RATE_PER_S
        times_ps = _random_times_ps(workload, seed, rate_per_s)
        expected_count = count or _count_in_duration(workload, rate_per_s)
        if expected_count > MAX_REQUESTS:
            raise InputError(
                f"workload: {rate_per_s:g} requests a second for {workload.duration_s:g} s is more than the "
                f"limit of {MAX_REQUESTS:,} requests. Shorten duration_s, or lower the rate."
            )
    arrivals: Iterator[Arrival] = map(Arrival, times_ps, _endless(prompts), _endless(outputs))
    if workload.prefix:
        arrivals = with_prefixes(arrivals, workload.prefix, prompts.least, stream(seed, "prefix"))
    return Load(
        arrivals=islice(arrivals, count or MAX_REQUESTS),
        count=count,
        expected_count=expected_count,
        rate_per_s=rate_per_s,
        concurrency=concurrency,
        warnings=list(dict.fromkeys(prompts.warnings + outputs.warnings)),
    )


def length_sample(workload: Workload, seed: int, n: int) -> list[Arrival]:
    """`n` requests at time 0, spread evenly over the workload's sizes. A trace's share no prefixes."""
    if workload.kind == "trace":
        replay = open_replay(workload)
        prompts, outputs = replay.prompt_tokens, replay.output_tokens
    else:
        prompts, outputs = (lengths.draw(n * _POOL_PER_SAMPLE) for lengths in open_lengths(workload, seed))
    by_size = np.argsort(prompts / prompts.mean() + outputs / outputs.mean(), kind="stable")
    rows = by_size[(2 * np.arange(n) + 1) * len(by_size) // (2 * n or 1)]
    stream(seed, "length sample").shuffle(rows)
    sample: Iterator[Arrival] = map(Arrival, repeat(0), prompts[rows].tolist(), outputs[rows].tolist())
    if workload.prefix:
        sample = with_prefixes(sample, workload.prefix, int(prompts.min()), stream(seed, "prefix"))
    return list(sample)


def _trace_load(workload: Workload, seed: int, replay: Replay, rate_per_s: float | None) -> Load:
    warnings = list(replay.trace.warnings)
    count: int | None
    if "time" not in replay.trace.columns:
        if rate_per_s is None:
            rate_per_s = replay.trace.rate_per_s or DEFAULT_RATE_PER_S
            warnings.append(
                f"{workload.path} has no column of times, so arrivals are Poisson at {rate_per_s:g} a second"
                f"{', the rate that it states' if replay.trace.rate_per_s else ''}. Set workload.rate_per_s or "
                "workload.load, or name the column in workload.columns.time."
            )
        times_ps = _random_times_ps(workload, seed, rate_per_s)
        count = None if workload.duration_s else len(replay)
        expected_count = count or min(len(replay), _count_in_duration(workload, rate_per_s))
    else:
        speed = replay.speed_for(rate_per_s) if rate_per_s else workload.rate_scale or 1.0
        if workload.duration_s:
            replay = replay.within(workload.duration_s * speed)
        rate_per_s = replay.rate_per_s and replay.rate_per_s * speed
        times_ps = replay.times_ps(speed)
        count = expected_count = len(replay)
    return Load(
        arrivals=replay.arrivals(times_ps),
        count=count,
        expected_count=expected_count,
        rate_per_s=rate_per_s,
        skipped=replay.trace.skipped,
        sha256=replay.trace.sha256,
        warnings=warnings,
    )


def _count_in_duration(workload: Workload, rate_per_s: float) -> int:
    return max(1, round(rate_per_s * (workload.duration_s or 0)))


def _endless(lengths: Lengths) -> Iterator[int]:
    return chain.from_iterable(lengths.draw(size).tolist() for size in repeat(_BLOCK))


def _random_times_ps(workload: Workload, seed: int, rate_per_s: float) -> Iterator[int]:
    """Gaps are drawn with a mean of 1 and then scaled, so every rate meets the same pattern."""
    random = stream(seed, "gaps")
    # A Poisson process is the gamma process whose gaps have a coefficient of variation of 1.
    variance = (1.0 if workload.kind != "gamma" else DEFAULT_CV if workload.cv is None else workload.cv) ** 2

    def blocks() -> Iterator[list[int]]:
        times_ps = [0]
        while True:
            yield times_ps
            gaps = random.gamma(1 / variance, variance, _BLOCK) if variance > 1e-12 else np.ones(_BLOCK)
            # Each block counts from an exact integer, so precision does not fade as the run goes on.
            start_ps = times_ps[-1]
            times_ps = [start_ps + int(ps) for ps in np.rint(gaps.cumsum() * (S / rate_per_s)).tolist()]

    times_ps = chain.from_iterable(blocks())
    if workload.duration_s is None:
        return times_ps
    return takewhile(round(workload.duration_s * S).__gt__, times_ps)
