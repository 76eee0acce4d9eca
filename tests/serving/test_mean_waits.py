"""Chip groups that share links lightly get a mean wait, which has to agree with the simulation of every collective."""

import pytest
from plain_loop import check_same
from pytest import approx
from support import between, bridge, closed, hw, play, poisson, ready, run, run_events, tiny

from v7xsim.metrics.statistics import PHASES
from v7xsim.serving.results.summary import summarise
from v7xsim.serving.runs import interference
from v7xsim.serving.speedups import Speedups
from v7xsim.timing.mean_wait import mean_slowdown

LENGTHS = between(64, 512), between(2, 6)
BUSY = poisson(300, 2500, *LENGTHS)


@pytest.mark.parametrize(
    ("rivals", "busy_share", "fill", "expected"),
    [
        (1, 0.25, 1.0, 1.25),  # it meets the rival a quarter of the time, and then takes twice as long
        (1, 0.25, 0.5, 1.0),  # the link has room for both
        (1, 0.25, 0.75, 0.75 + 0.25 * 1.5),
        # It meets 0, 1 or 2 rivals with weights 9, 6 and 1 × 2, because two rivals also slow each other.
        (2, 0.25, 1.0, (9 * 1 + 6 * 2 + 2 * 3) / 17),
        (3, 0.0, 1.0, 1.0),
    ],
)
def test_the_mean_slowdown_of_a_collective(rivals, busy_share, fill, expected):
    assert mean_slowdown(rivals, busy_share, fill) == approx(expected)


def test_a_link_with_very_many_users_carries_just_its_bandwidth():
    users, busy_share = 1000, 0.2
    slowdown = mean_slowdown(users - 1, busy_share, 1.0)
    assert users * busy_share / (1 - busy_share + busy_share * slowdown) == approx(1.0)


def link_wait_ps(scenario):
    played = play(scenario)
    played.zones.flush()
    counters = played.metrics.statistics.counters
    return sum(counters(played.metrics.entries, phase)["time", "link_wait", "collectives"] for phase in PHASES)


@pytest.mark.parametrize(
    "limit", [{}, hw(hbm__bank_bandwidth_gb_s=16, host__forwarding_gb_s=150)], ids=["links", "banks"]
)
def test_mean_waits_give_the_latency_that_flows_give_on_a_crowded_host(monkeypatch, limit):
    crowded = hw(topology__chips=64, hbm__placement="striped") | {"parallel.tensor": 8, "parallel.data": 8}
    scenario = tiny(crowded, limit, closed(200, between(256, 512), between(1, 2), concurrency=16), model="deep")
    with_means = summarise(play(scenario), None).e2e_ms.mean
    monkeypatch.setattr(interference, "_FEWEST_REQUESTS_FOR_MEANS", 10**9)
    with_flows = summarise(play(scenario), None).e2e_ms.mean
    assert with_means != with_flows
    assert with_means == approx(with_flows, rel=0.05)


def test_a_whole_run_with_mean_waits_agrees_with_the_event_level():
    design = bridge(100, groups=6), closed(200, between(256, 512), between(1, 3), concurrency=12)
    assert ready(tiny(*design, model="deep")).stages[0].runner.rare_delays.link_wait
    fast, event = run(*design, model="deep"), run_events(*design, model="deep")
    alone = run(*design, bridge(100, groups=1), {"workload.concurrency": 2}, model="deep")
    assert event.e2e_ms.mean > 1.3 * alone.e2e_ms.mean
    assert fast.e2e_ms.mean == approx(event.e2e_ms.mean, rel=0.02)
    assert (fast.ttft_ms.p99, fast.itl_ms.p99) == approx((event.ttft_ms.p99, event.itl_ms.p99), rel=0.1)


@pytest.mark.parametrize(
    ("changes", "has_mean_waits"),
    [
        (BUSY, True),
        (closed(300, *LENGTHS, concurrency=4), True),
        (closed(300, 256, 4, concurrency=4), False),
        (poisson(100, 2500, *LENGTHS), False),
        (BUSY | bridge(5), False),
        (BUSY | hw(collectives__overlap=0.5), False),
        (BUSY | {"faults": [{"kind": "link-slow", "at_s": 0.01, "link": ["w", "e"]}]}, False),
    ],
    ids=[
        "random arrivals",
        "random lengths",
        "replicas in step",
        "a short run",
        "a busy link",
        "overlap",
        "a link that changes",
    ],
)
def test_mean_waits_are_used_only_where_they_are_accurate(changes, has_mean_waits):
    stages = ready(tiny(bridge(100), changes, model="deep")).stages
    assert [stage.runner.rare_delays.link_wait is not None for stage in stages] == [has_mean_waits] * 2


SHARE_THE_HOST = hw(topology__chips=16, host__forwarding_gb_s=250) | {"parallel.tensor": 4}


@pytest.mark.parametrize(
    "design",
    [
        bridge(100),
        SHARE_THE_HOST | {"parallel.data": 2, "parallel.pipeline": 2},
        SHARE_THE_HOST
        | {"parallel.data": 2, "parallel.pipeline": 2}
        | hw(hbm__bank_bandwidth_gb_s=16, host__forwarding_gb_s=60),
        SHARE_THE_HOST | {"parallel.data": 2, "scheduler.policy": "disaggregated"},
    ],
    ids=["replicas", "pipelines", "booked pipelines", "disaggregated"],
)
def test_speedups_match_the_plain_loop_with_mean_waits(monkeypatch, design):
    monkeypatch.setattr(interference, "_FEWEST_REQUESTS_FOR_MEANS", 1)
    scenario = tiny(design, poisson(20, 1000, between(64, 512), between(2, 60)), model="deep")
    assert link_wait_ps(scenario) > 0 and ready(scenario).stages[0].runner.rare_delays.link_wait
    check_same(scenario, Speedups())
