"""Compares a run that has speed-ups with the same run in the plain request loop."""

from pytest import approx
from support import play

from v7xsim.serving.results.summary import summarise
from v7xsim.serving.runs.run import Hooks
from v7xsim.serving.speedups import Speedups

PLAIN = Speedups._make([False] * len(Speedups._fields))
LATENCIES = ("ttft_ms", "tpot_ms", "itl_ms", "e2e_ms", "queue_ms")


def observe(scenario, speedups, probes=None):
    rows, steps = [], []
    result = summarise(play(scenario, Hooks(rows.append, steps.append), speedups, probes), None)
    return result, sorted(rows), sorted(steps, key=lambda step: (step.group, step.start_ps))


def check_same(scenario, speedups):
    probes = {}  # A probe gives the same whoever asks for it, which test_probe_cache.py checks.
    ours, our_rows, our_steps = observe(scenario, speedups, probes)
    plain, rows, steps = observe(scenario, PLAIN, probes)
    assert [(step.shape, step.kv_bytes) for step in our_steps] == [(step.shape, step.kv_bytes) for step in steps]
    assert [step.time_ps for step in our_steps] == approx([step.time_ps for step in steps], rel=1e-5)
    assert [(row.reason, row.preemptions, row.cached_tokens) for row in our_rows] == [
        (row.reason, row.preemptions, row.cached_tokens) for row in rows
    ]
    assert [row.e2e_ms or 0 for row in our_rows] == approx([row.e2e_ms or 0 for row in rows], rel=1e-5)
    for name in LATENCIES:
        figures = [[each or 0 for key, each in getattr(result, name) if key != "curve"] for result in (ours, plain)]
        assert figures[0] == approx(figures[1], rel=1e-5, abs=1e-5), name
    assert ours.counters == approx(plain.counters, rel=1e-4, abs=1)
    assert ours.time_s == approx(plain.time_s, rel=1e-4, abs=1e-7)  # a run of steps takes its causes from its middle
    assert [link.bytes for link in ours.fabric.links] == approx(
        [link.bytes for link in plain.fabric.links], rel=1e-4, abs=1
    )
    assert (ours.memory, ours.requests) == (plain.memory, plain.requests)
