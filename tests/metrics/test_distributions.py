"""Percentiles, tails and timelines against plain numpy."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support import seeded

from v7xsim.metrics.counters import CAUSES
from v7xsim.metrics.distribution import EXACT_SAMPLES, Distribution
from v7xsim.metrics.tail import TailCauses
from v7xsim.metrics.timeline import Timeline

MS = 1e9


@seeded(50)
@given(st.lists(st.lists(st.tuples(st.integers(0, 10**13), st.integers(1, 9)), min_size=1), min_size=1, max_size=4))
def test_weighted_samples_give_numpys_percentiles(parts):
    distribution, samples = Distribution(), []
    for part in parts:
        values, counts = np.array(part, float).T
        distribution.add(values, counts)
        samples += np.repeat(values / MS, counts.astype(int)).tolist()
    summary = distribution.summary()
    assert (summary.count, summary.mean, summary.std) == approx(
        (len(samples), np.mean(samples), np.std(samples)), abs=1e-9
    )
    assert [summary.p50, summary.p90, summary.p95, summary.p99, summary.max] == approx(
        np.percentile(samples, [50, 90, 95, 99, 100])
    )


def test_percentiles_are_exact_when_many_samples_share_a_bin():
    samples = np.random.default_rng(0).normal(8 * MS, 0.02 * MS, 5000)
    distribution = Distribution()
    for part in np.array_split(samples, 40):
        distribution.add(part)
    percentiles, values_ms = np.array(distribution.summary().curve).T
    assert values_ms == approx(np.percentile(samples, percentiles) / MS, rel=1e-12)


def test_beyond_the_exact_limit_percentiles_are_within_a_thousandth():
    samples = np.random.default_rng(0).lognormal(23, 1, EXACT_SAMPLES + 50_000)
    distribution = Distribution()
    for part in np.array_split(samples, 30):
        distribution.add(part)
    summary = distribution.summary()
    assert [summary.p50, summary.p99] == approx(np.percentile(samples, [50, 99]) / MS, rel=0.001)
    assert (summary.count, summary.mean, summary.max) == approx((len(samples), samples.mean() / MS, samples.max() / MS))


def test_a_figure_that_does_not_exist_is_none():
    assert (Distribution().summary().count, Distribution().summary().p99, TailCauses().summary()) == (0, None, None)


def test_the_tail_has_the_causes_of_the_slowest_hundredth():
    causes = np.zeros((2, len(CAUSES)))
    causes[:, CAUSES.index("compute")] = 5 * MS
    causes[1, CAUSES.index("ecc")] = 20 * MS
    tails = TailCauses()
    tails.add(causes, np.array([995.0, 5.0]))
    tail = tails.summary()
    assert (tail.median.latency_ms, tail.median.causes_ms["ecc"]) == approx((5, 0))
    assert (tail.slowest.latency_ms, tail.slowest.causes_ms["ecc"]) == approx((15, 10))


@seeded(50)
@given(st.lists(st.tuples(st.integers(0, 50), st.integers(1, 50), st.integers(0, 1000)), min_size=1, max_size=20))
def test_a_timeline_spreads_amounts_as_a_count_tick_by_tick_does(spans):
    timeline, ticks = Timeline(10, 8, 1), []
    for pause, length, amount in spans:
        start = len(ticks) + pause
        ticks += [0] * pause + [amount / length] * length
        timeline.spread(np.array([start], float), np.array([start + length], float), np.array([[amount]], float))
    lengths, sums = timeline.samples(len(ticks))
    assert len(lengths) <= 8
    assert lengths.sum() == len(ticks)
    assert sums[:, 0] == approx(np.add.reduceat(ticks, np.arange(0, len(ticks), int(timeline.interval_ps))), abs=1e-9)
