"""Simulates the same requests that a real engine served."""

from dataclasses import replace

import numpy as np

from v7xsim.config.scenario import Scenario
from v7xsim.errors import InputError
from v7xsim.metrics.record import RunRecord
from v7xsim.serving.results.outcomes import RequestRow
from v7xsim.serving.runs.run import Hooks
from v7xsim.serving.runs.simulate import open_workload, simulate
from v7xsim.timing.fast.probe_cache import Probes
from v7xsim.units import MS, S
from v7xsim.validation.measurement import Measurement
from v7xsim.validation.served import Served
from v7xsim.workload.arrivals import Load
from v7xsim.workload.ramps import ramp_times_s


def load_of(scenario: Scenario, row: Measurement) -> Load:
    """The scenario's requests. If the row is a ramp, their gaps are stretched to follow it."""
    load = open_workload(scenario)
    if not (row.ramp and row.rate_per_s and row.end_rate_per_s) or load.concurrency:
        return load
    drawn = list(load.arrivals)
    gaps = np.diff([each.time_ps / S for each in drawn]) * row.rate_per_s
    times_s = ramp_times_s(gaps, row.ramp, row.rate_per_s, row.end_rate_per_s).tolist()
    arrivals = (each._replace(time_ps=round(time_s * S)) for each, time_s in zip(drawn, times_s, strict=True))
    return replace(load, arrivals=arrivals)


def replay(scenario: Scenario, load: Load, served: Served, probes: Probes | None) -> tuple[RunRecord, Served]:
    """Replays the served requests, and returns the run and the simulated latency of each request.

    `load` must have the same number of requests. It decides when they are sent if it is a closed loop,
    or if the file has no arrival times.
    """
    rows = list[RequestRow]()
    drawn = list(load.arrivals)
    times_ps = [each.time_ps for each in drawn]
    if served.arrival_ms is not None and not load.concurrency:
        times_ps = [round(time_ms * MS) for time_ms in served.arrival_ms.tolist()]
    arrivals = (
        each._replace(time_ps=time_ps, prompt_tokens=int(prompt), output_tokens=int(output))
        for each, time_ps, prompt, output in zip(
            drawn, times_ps, served.prompt_tokens, served.output_tokens, strict=True
        )
    )
    run = simulate(scenario, Hooks(on_request=rows.append), load=replace(load, arrivals=arrivals), probes=probes)
    if run.requests.reasons:
        reason, count = next(iter(run.requests.reasons.items()))
        raise InputError(
            f"{count:,} of the measured requests cannot be served here: {reason}. "
            "Check --model, --hardware and parallel.tensor."
        )
    ttft_ms, e2e_ms = np.array([(row.ttft_ms, row.e2e_ms) for row in sorted(rows)], float).T
    return run, replace(served, ttft_ms=ttft_ms, e2e_ms=e2e_ms, gaps_ms=np.zeros(0))
