"""Overload is read from the requests in the system, wherever they wait, and names the resource that causes it."""

from pathlib import Path

import pytest
from support import KV_BYTES, between, closed, hw, kv_room, poisson, run, trace

import v7xsim
from v7xsim.experiments.validity import flaws
from v7xsim.serving.results.backlog import Backlog

CASES = Path(__file__).parents[1] / "cases"
DISAGGREGATED = {"scheduler.policy": "disaggregated"} | hw(topology__chips=2, kv__policy="paged")


def test_a_slow_network_is_overloaded_by_its_link():
    result = v7xsim.simulate(CASES / "slow-network.toml")
    assert result.overloaded and result.overload.resource == result.bottleneck.resource == "the link 0 → network"
    # A prompt's KV is 4,096 tokens of 128 KiB, and the link carries at most 1.25 GB/s.
    most_per_s = 1.25e9 / (4096 * 131_072)
    assert 0.85 * most_per_s < result.overload.served_per_s < most_per_s


def test_a_storage_backlog_is_overloaded_by_the_drive():
    result = v7xsim.simulate(v7xsim.load_scenario(CASES / "storage-backlog.toml", {"workload.requests": 500}))
    assert result.overloaded and result.overload.resource == "the drive of chip 0"


@pytest.mark.parametrize(("load", "overloaded"), [(0.5, False), (1.5, True)])
def test_a_link_is_overloaded_once_it_is_offered_more_than_its_rate(load, overloaded):
    link_gb_s, prompt = 0.01, 100
    rate_per_s = load * link_gb_s * 1e9 / (prompt * KV_BYTES)
    links = hw(topology__kind="mesh", topology__chip_bandwidth_gb_s=link_gb_s)
    result = run(DISAGGREGATED, links, poisson(100, rate_per_s, prompt, 2))
    assert result.overloaded is overloaded and result.bottleneck.resource == "the link 0 → 1"


def test_a_slow_car_is_named():
    result = run(hw(car__validate_ns=1_000_000), poisson(40, 1000, output=2), {"scheduler.max_batch_size": 1})
    assert "CAR" in result.overload.resource


def test_a_wait_for_the_decode_groups_step_is_not_blamed_on_the_copy():
    result = run(DISAGGREGATED, poisson(100, 200, 16, 20))
    causes_ms = result.tail["itl"].slowest.causes_ms
    # The copy of 16 tokens takes under a microsecond, and the wait for a running step takes up to half a millisecond.
    assert causes_ms["kv_copies"] < 0.01 < 0.1 < causes_ms["queueing"]


def backlog_of(in_system, gap_ps=lambda number: 10.0):
    backlog, now_ps = Backlog(), 0.0
    for number in range(1000):
        now_ps += gap_ps(number)
        backlog.sample(now_ps, 0, 0, in_system(number))
    backlog.note_early_end(1000)
    return backlog


def test_a_batch_that_fills_slowly_and_then_levels_off_is_no_backlog():
    # The count rises by 100 after the ramp-up, but by only about 2 from the third quarter to the last.
    assert not backlog_of(lambda number: min(number, 40 + min(number, 500) // 3 + number // 100)).is_overloaded()
    assert backlog_of(lambda number: min(number, 100 + number // 10)).is_overloaded()


def test_a_batch_that_keeps_growing_is_a_backlog_but_one_that_fills_is_not():
    assert backlog_of(lambda number: min(number, 100 + number // 5)).is_overloaded()
    assert not backlog_of(lambda number: min(number, 100)).is_overloaded()


def test_arrivals_that_speed_up_are_no_overload_while_each_takes_as_long():
    # The rate triples, and each request stays for 1,000 ps, so by Little's law the count triples too.
    rising = backlog_of(lambda number: min(number, 100 + number // 5), lambda number: 1000 / (100 + number // 5))
    assert not rising.is_overloaded()


def test_each_kind_of_loss_has_its_code():
    too_long = run(trace((0, 10, 2), (1, 70_000, 2)))
    assert too_long.requests.codes == {"too-long": 1} and not flaws(too_long)
    assert [flaw.code for flaw in flaws(run(trace((0, 70_000, 2))))] == ["loss"]
    too_large = run(kv_room(100), trace((0, 10, 2), (1, 5000, 2)))
    assert too_large.requests.codes == {"kv-too-large": 1} and "loses 1 of 2" in flaws(too_large)[0].text
    late = run(closed(3), {"scheduler.max_batch_size": 1, "scheduler.queue_timeout_s": 0.001})
    assert late.requests.codes == {"timed-out": 2}


def test_the_turns_after_a_lost_one_share_its_code():
    result = run(closed(4, 30_000, 2, 1, turns=4), hw(hbm__placement="striped"))
    assert result.requests.codes == {"too-long": 2} and not flaws(result)


def test_the_steady_state_leaves_out_the_ramp_and_the_drain():
    # A request takes about a tenth of the time for which requests arrive, so the whole run's rate is a tenth lower.
    result = run({"workload": poisson(400, 400, 8, between(190, 210))["workload"] | {"kind": "gamma", "cv": 0}})
    assert result.steady.output_tokens_per_s == pytest.approx(400 * 200, rel=0.01)
    assert result.throughput.output_tokens_per_s < 0.93 * 400 * 200


@pytest.mark.parametrize(("excess", "is_overloaded"), [(0.02, True), (0.002, False)])
def test_a_slight_excess_of_arrivals_is_found_in_a_very_long_run(excess, is_overloaded):
    # From the first quarter to the last, the queue grows by 3,000 or by 300. The square root of the arrivals is 447.
    backlog = Backlog()
    for arrival in range(200_000):
        if arrival % backlog.stride == 0:
            backlog.sample(arrival, round(excess * arrival), 0, 100_000)
    assert backlog.is_overloaded() == is_overloaded
