"""Runs against queueing theory, and their statistics against a naive count."""

import numpy as np
import pytest
from pytest import approx
from support import between, closed, hw, poisson, run, watch

MIXED = poisson(150, 250, between(1, 64), between(1, 40))
LATENCIES = ("ttft_ms", "tpot_ms", "itl_ms", "e2e_ms", "queue_ms")


def figures(latency):
    return latency.count, latency.mean, latency.std, latency.p50, latency.p90, latency.p95, latency.p99, latency.max


def naive_figures(samples):
    return len(samples), np.mean(samples), np.std(samples), *np.percentile(samples, [50, 90, 95, 99, 100])


def test_one_server_with_fixed_service_has_the_md1_mean_wait():
    load = 0.7
    server = {"scheduler.max_batch_size": 1} | hw(hbm__refresh="off", car__reconfigure_ns=0)
    service_s = run(closed(1, 1, 1), server).duration_s
    result, _, rows = watch(poisson(12_000, load / service_s, 1, 1), server)
    # Waits in a row are correlated, so the error comes from the means of long batches.
    batches_ms = np.reshape([row.queue_ms for row in rows], (20, -1)).mean(axis=1)
    expected_ms, error_ms = 1e3 * service_s * load / (2 * (1 - load)), batches_ms.std(ddof=1) / 20**0.5
    assert error_ms < 0.06 * expected_ms
    assert result.queue_ms.mean == approx(expected_ms, abs=3 * error_ms)


def time_mean(result, name):
    values, interval_s = np.array(result.samples.series[name]), result.samples.interval_ms / 1e3
    lengths_s = np.minimum(interval_s, result.duration_s - interval_s * np.arange(len(values)))
    return values @ lengths_s / result.duration_s


@pytest.mark.parametrize("policy", ["chunked", "prefill-first", "static", "disaggregated"])
def test_littles_law_holds_for_the_running_and_the_waiting(policy):
    result = run(MIXED, {"scheduler.policy": policy, "scheduler.max_batch_size": 4})
    rate_per_ms = result.throughput.requests_per_s / 1e3
    in_the_node = time_mean(result, "running") + time_mean(result, "waiting")
    assert in_the_node == approx(rate_per_ms * result.e2e_ms.mean, rel=0.01)
    if policy != "disaggregated":  # which has a second queue
        assert time_mean(result, "waiting") == approx(rate_per_ms * result.queue_ms.mean, rel=0.01)


@pytest.mark.parametrize("policy", ["chunked", "prefill-first", "static"])
def test_latencies_equal_a_naive_count_over_steps_and_requests(policy):
    no_extras = hw(car__reconfigure_ns=0, car__health_check=False)
    result, steps, rows = watch(MIXED, no_extras, {"scheduler.policy": policy, "scheduler.max_batch_tokens": 32})
    decode_ends_ms = np.array([step.start_ps + step.time_ps for step in steps if step.shape.decodes]) / 1e9
    gaps_ms = []
    for row in rows:
        first_ms = row.arrival_s * 1e3 + row.ttft_ms
        tokens_ms = [first_ms, *decode_ends_ms[decode_ends_ms > first_ms + 0.01][: row.output_tokens - 1]]
        assert tokens_ms[-1] == approx(row.arrival_s * 1e3 + row.e2e_ms, abs=1e-4)
        gaps_ms += np.diff(tokens_ms).tolist()
    for name in LATENCIES:
        samples = gaps_ms if name == "itl_ms" else [getattr(row, name) for row in rows]
        expected = naive_figures([sample for sample in samples if sample is not None])
        assert figures(getattr(result, name)) == approx(expected, rel=1e-4, abs=1e-6), name


def test_observed_steps_fill_a_busy_run_without_gaps():
    result, steps, _ = watch(closed(8, 16, between(20, 100)), hw(kv__resize_ahead=False))
    ends_ps = [step.start_ps + step.time_ps for step in steps]
    assert [step.number for step in steps] == list(range(result.steps))
    assert [*(step.start_ps for step in steps[1:]), result.duration_s * 1e12] == approx(ends_ps, abs=1000)


def test_the_size_of_the_recorders_batches_changes_nothing(monkeypatch):
    # Prompts take several steps, so with three rows a batch most first tokens span two batches.
    scenario = poisson(40, 300, between(600, 2000), between(1, 60))
    whole = run(scenario)
    monkeypatch.setattr("v7xsim.metrics.step_recorder.ROWS_HELD", 3)
    pieces = run(scenario)
    assert pieces.counters == approx(whole.counters)
    assert pieces.itl_ms.p99 == whole.itl_ms.p99
    for name in ("ttft", "itl"):
        assert pieces.tail[name].slowest.causes_ms == approx(whole.tail[name].slowest.causes_ms, abs=1e-6)
    for name, values in whole.samples.series.items():
        assert pieces.samples.series[name] == approx(values, abs=1e-5), name


def test_watching_a_run_does_not_change_it():
    assert watch(MIXED).result == run(MIXED)
