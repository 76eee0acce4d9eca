"""Turns a scenario's workload into a lazy stream of requests."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import chain, islice, repeat, starmap, takewhile

import numpy as np

from v7xsim.config.workload import (
    DEFAULT_CV,
    DEFAULT_PROMPT_TOKENS,
    DEFAULT_RATE_PER_S,
    DEFAULT_REQUESTS,
    MAX_REQUESTS,
    Workload,
)
from v7xsim.errors import InputError
from v7xsim.randomness import stream
from v7xsim.units import S
from v7xsim.workload.gaps import gamma_gaps
from v7xsim.workload.lengths import Tokens, open_lengths
from v7xsim.workload.prefixes import with_prefixes
from v7xsim.workload.replay import Replay, open_replay
from v7xsim.workload.request import Arrival
from v7xsim.workload.sessions import first_turn, made_up_sessions, mean_turns

_BLOCK = 2048
_POOL_PER_SAMPLE = 32


@dataclass(frozen=True)
class Load:
    arrivals: Iterator[Arrival]  # in time order, the first at 0. Of a session, only its first turn
    count: int | None  # of all turns; None when only a duration bounds it
    expected_count: int
    rate_per_s: float | None = None  # None for a closed loop, and for a trace that arrives all at once
    concurrency: int | None = None  # a closed loop's: the caller times its arrivals, and ends its duration
    has_sessions: bool = False
    is_in_step: bool = False  # whether like requests arrive together, which can keep several replicas in step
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
        replay = open_replay(workload)
        if workload.load and "time" in replay.trace.columns:
            replay.speed_for(1.0)  # refuses one that has no rate
        return _trace_load(workload, seed, replay, asked_rate_per_s())
    warnings = [
        text for later in (False, True) for each in open_lengths(workload, seed, later) for text in each.warnings
    ]
    prompt = workload.prompt_tokens or DEFAULT_PROMPT_TOKENS
    if workload.prefix and isinstance(prompt, int) and workload.prefix.tokens > prompt:
        warnings.append(
            f"workload.prefix.tokens is {workload.prefix.tokens:,}, but a prompt has only {prompt:,}. "
            "The prefix is part of workload.prompt_tokens, so add it to that."
        )
    count = None if workload.duration_s else workload.requests or DEFAULT_REQUESTS
    rate_per_s = concurrency = None
    times_ps: Iterator[int]
    if workload.kind == "closed":
        concurrency = workload.concurrency or 1
        times_ps = repeat(0)
        expected_count = count or max(concurrency, round(workload.duration_s or 0))
    else:
        rate_per_s = asked_rate_per_s() or DEFAULT_RATE_PER_S
        times_ps = _random_times_ps(workload, seed, rate_per_s / (mean_turns(workload, seed) if workload.turns else 1))
        expected_count = count or _count_in_duration(workload, rate_per_s)
        if expected_count > MAX_REQUESTS:
            raise InputError(
                f"workload: {rate_per_s:g} requests a second for {workload.duration_s:g} s is more than the "
                f"limit of {MAX_REQUESTS:,} requests. Shorten duration_s, or lower the rate."
            )
    arrivals = _made_up_requests(workload, seed, times_ps)
    if workload.turns:
        arrivals = starmap(first_turn, enumerate(made_up_sessions(workload, seed, arrivals, count or MAX_REQUESTS)))
    return Load(
        arrivals=islice(arrivals, count or MAX_REQUESTS),
        count=count,
        expected_count=expected_count,
        rate_per_s=rate_per_s,
        concurrency=concurrency,
        has_sessions=bool(workload.turns),
        is_in_step=bool(concurrency) and isinstance(prompt, int) and isinstance(workload.output_tokens or 0, int),
        warnings=list(dict.fromkeys(warnings)),
    )


def length_sample(workload: Workload, seed: int, n: int) -> list[Arrival]:
    """`n` requests at time 0, spread evenly over the workload's sizes. They share only `workload.prefix`."""
    prompts: Tokens
    outputs: Tokens
    if workload.kind == "trace":
        replay = open_replay(workload)
        prompts, outputs = replay.prompt_tokens, replay.output_tokens
    elif workload.turns:
        sessions = made_up_sessions(workload, seed, _made_up_requests(workload, seed, repeat(0)), n * _POOL_PER_SAMPLE)
        prompts, outputs = np.array(
            [(turn.prompt_tokens, turn.output_tokens) for turn in chain.from_iterable(sessions)]
        ).T
    else:
        prompts, outputs = (lengths.draw(n * _POOL_PER_SAMPLE) for lengths in open_lengths(workload, seed))
    by_size = np.argsort(prompts / prompts.mean() + outputs / outputs.mean(), kind="stable")
    rows = by_size[(2 * np.arange(n) + 1) * len(by_size) // (2 * n or 1)]
    stream(seed, "length sample").shuffle(rows)
    sample = map(Arrival, repeat(0), prompts[rows].tolist(), outputs[rows].tolist())
    return list(with_prefixes(sample, workload.prefix, int(prompts.min()), seed))


def _made_up_requests(workload: Workload, seed: int, times_ps: Iterator[int]) -> Iterator[Arrival]:
    prompts, outputs = open_lengths(workload, seed)
    return with_prefixes(
        map(Arrival, times_ps, prompts.endless(), outputs.endless()), workload.prefix, prompts.least, seed
    )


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
        replay = _replicated(workload, seed, replay)
        times_ps = _random_times_ps(workload, seed, rate_per_s / replay.mean_turns)
        count = None if workload.duration_s else len(replay)
        expected_count = count or min(len(replay), _count_in_duration(workload, rate_per_s))
    else:
        speed = replay.speed_for(rate_per_s) if rate_per_s else workload.rate_scale or 1.0
        if workload.duration_s:
            replay = replay.within(workload.duration_s * speed)
        rate_per_s = replay.rate_per_s and replay.rate_per_s * speed
        replay = _replicated(workload, seed, replay)
        if rate_per_s and replay.has_sessions and workload.repeats:
            speed = replay.speed_for(rate_per_s)  # the last turns of one round overlap the next, which raises the rate
        times_ps = replay.times_ps(speed)
        count = expected_count = len(replay)
    return Load(
        arrivals=replay.arrivals(times_ps),
        count=count,
        expected_count=expected_count,
        rate_per_s=rate_per_s,
        has_sessions=replay.has_sessions,
        is_in_step=rate_per_s is None,
        skipped=replay.trace.skipped,
        sha256=replay.trace.sha256,
        warnings=warnings,
    )


def _replicated(workload: Workload, seed: int, replay: Replay) -> Replay:
    if not (workload.resample or workload.repeats):
        return replay
    from v7xsim.workload.replicates import replicate

    return replicate(replay, workload.repeats or 1, stream(seed, "replicate") if workload.resample else None)


def _count_in_duration(workload: Workload, rate_per_s: float) -> int:
    return max(1, round(rate_per_s * (workload.duration_s or 0)))


def _random_times_ps(workload: Workload, seed: int, rate_per_s: float) -> Iterator[int]:
    """Gaps are drawn with a mean of 1 and then scaled, so every rate meets the same pattern."""
    random = stream(seed, "gaps")
    cv = 1.0 if workload.kind != "gamma" else DEFAULT_CV if workload.cv is None else workload.cv

    def blocks() -> Iterator[list[int]]:
        times_ps = [0]
        while True:
            yield times_ps
            gaps = gamma_gaps(random, cv, _BLOCK)
            # Each block counts from an exact integer, so precision does not fade as the run goes on.
            start_ps = times_ps[-1]
            times_ps = [start_ps + int(ps) for ps in np.rint(gaps.cumsum() * (S / rate_per_s)).tolist()]

    times_ps = chain.from_iterable(blocks())
    if workload.duration_s is None:
        return times_ps
    return takewhile(round(workload.duration_s * S).__gt__, times_ps)
