"""The search for an edge, on made-up response curves whose true edge is known."""

import math
import random
import statistics
from types import SimpleNamespace

import pytest

from v7xsim.experiments.goals import Attempt
from v7xsim.experiments.rate_search import RUNS_FOR_AN_EDGE, Forecast, RateSearch
from v7xsim.metrics.goals import Goal

GOAL = Goal("ttft_ms.p99", "<", 100)
TOLERANCE = 0.01


class CurveSearch(RateSearch):
    """Reads each run's latency from a curve. The curve gives None for a run that is overloaded."""

    def __init__(self, curve):
        self.progress = SimpleNamespace(expected_runs=RUNS_FOR_AN_EDGE)
        super().__init__(self.progress, None, [GOAL])
        self.curve, self.rates = curve, set()

    def attempt(self, rate_per_s):
        self.rates.add(rate_per_s)
        latency = self.curve(rate_per_s)
        meets = latency is not None and latency < GOAL.limit
        return Attempt(value=rate_per_s, meets=meets, metrics={GOAL.metric: latency or 50}, reason="")

    def agrees_with(self, other, rate_per_s, share, *metrics):
        return self.curve(rate_per_s) == other.curve(rate_per_s)


def edge_of(curve, forecast):
    return CurveSearch(curve).edge(forecast, TOLERANCE, lambda rate: min(max(rate, 0.01), 1000))


def power(edge_per_s, slope, noise=0.0, seed=0):
    return lambda rate: 100 * (rate / edge_per_s) ** slope * math.exp(random.Random(f"{seed} {rate}").gauss(0, noise))


def after(earlier, ratio=1.0):
    return Forecast(earlier.rate_per_s * ratio, 0.02, earlier.slopes(), trusts_slopes=True, earlier=earlier)


CURVES = {  # each reaches its limit at 10 requests a second
    "shallow": power(10, 0.3),
    "steep": power(10, 20),
    "queue": lambda rate: 100 / (11 - rate) if rate < 11 else None,
    "level, then a jump": lambda rate: 99.8 + rate / 1e3 if rate < 10 else 300,
    "level, then overloaded": lambda rate: 99.8 if rate < 10 else None,
    "rising, then overloaded": lambda rate: rate if rate < 10 else None,
}


@pytest.mark.parametrize("curve", CURVES.values(), ids=CURVES)
@pytest.mark.parametrize("slope", [0.01, 1, 100])
@pytest.mark.parametrize("start", [3, 9.7, 10.2, 30])
def test_the_edge_is_found_from_any_start_and_with_a_misleading_slope(curve, slope, start):
    edge = edge_of(curve, Forecast(start, 0.08, {GOAL: slope}))
    assert 9.6 <= edge.rate_per_s < 10 and len(edge.tried_per_s) <= 20
    assert edge.search.progress.expected_runs == len(edge.search.rates)


def test_no_edge_is_reported_if_the_lowest_rate_misses():
    assert edge_of(lambda rate: 101 + rate, Forecast(10, 0.08)).rate_per_s is None


def test_the_slope_of_a_jump_does_not_end_the_search_of_the_next_seed():
    first = edge_of(CURVES["level, then a jump"], Forecast(11, 0.08))
    later = edge_of(lambda rate: 99.8 + rate / 1e3 if rate < 11 else 300, after(first))
    assert 10.5 < later.rate_per_s < 11


@pytest.mark.parametrize(("slope", "noise"), [(0.5, 0.004), (2, 0.01), (8, 0.03)])
def test_a_later_seed_takes_about_two_runs(slope, noise):
    runs, errors = [], []
    for seed in range(100):
        first = edge_of(power(10, slope, noise, seed), Forecast(11, 0.08))
        true_per_s = random.Random(seed).uniform(9.5, 10.5)
        later = edge_of(power(true_per_s, slope, noise, -seed), after(first))
        runs.append(len(later.tried_per_s))
        errors.append(abs(later.rate_per_s / true_per_s - 1))
    assert statistics.mean(runs) < 2.8 and statistics.mean(errors) < 0.015 and max(errors) < 0.04


@pytest.mark.parametrize("seed", range(20))
def test_equal_designs_get_the_same_edge_and_a_better_one_a_higher_edge(seed):
    first = edge_of(power(10, 0.5, 0.004, seed), Forecast(11, 0.08))
    assert edge_of(power(10, 0.5, 0.004, seed), after(first)).rate_per_s == first.rate_per_s
    # The forecast knows nothing of this gain of 5%.
    assert edge_of(power(10.5, 0.5, 0.004, -seed), after(first)).rate_per_s > 1.01 * first.rate_per_s


def test_a_design_with_the_same_latencies_but_a_later_overload_gets_a_higher_edge():
    first = edge_of(CURVES["rising, then overloaded"], Forecast(11, 0.08))
    assert edge_of(lambda rate: rate if rate < 12 else None, after(first)).rate_per_s == pytest.approx(12, rel=0.011)
