"""The CAR, bank queues, offsets, prefetch and stragglers in whole runs, at both resolutions."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support import (
    FAST,
    HIDDEN,
    KV_BYTES,
    LAYERS,
    STEP_WEIGHTS,
    between,
    closed,
    hw,
    kv_room,
    one_step,
    run,
    run_events,
    seeded,
    tiny,
    trace,
    watch,
)

import v7xsim
from v7xsim.config.presets import SCENARIO_DIR
from v7xsim.serving.kv.extents import Extents

BOTH = pytest.mark.parametrize("fidelity", ["fast", "event"])
NO_REFRESH = hw(hbm__refresh="off")
VALIDATE_MS = 1
SLOW_CAR = hw(car__validate_ns=VALIDATE_MS * 1e6) | {"parallel.data": 2}


@BOTH
@pytest.mark.parametrize(("policy", "turns"), [("fifo", (3, 6)), ("round-robin", (5, 6)), ("least-served", (5, 6))])
def test_two_replicas_share_the_validator(fidelity, policy, turns):
    # Each step is three batches. The second replica's come when the first's are already waiting.
    v7xsim.load_plugin(SCENARIO_DIR / "plugins" / "least_served.py")
    requests = trace((0, 1, 1), (1e-6, 1, 1))
    result, _, rows = watch(requests, SLOW_CAR, hw(car__arbiter=policy), {"fidelity": fidelity})
    assert tuple(int(row.ttft_ms / VALIDATE_MS) for row in rows) == turns
    assert result.counters["CAR_COUNTER_ARBITRATION_STALL"] > 6 * VALIDATE_MS * 1e6
    assert any("event level" in warning for warning in result.warnings) is (fidelity == "fast")


def test_on_the_documented_car_the_wait_is_nanoseconds_and_fast_leaves_it_out():
    fast, event = (runner(closed(4, 1, 1), {"parallel.data": 4}) for runner in (run, run_events))
    assert 1e-6 < event.ttft_ms.max - event.ttft_ms.p50 < 1e-4
    assert fast.ttft_ms.max == approx(event.ttft_ms.max, rel=0.005) and len(fast.warnings) == len(event.warnings)


@BOTH
def test_a_pointer_swap_waits_for_the_other_replicas_descriptors(fidelity):
    def waited_ms(*requests):
        result = run(trace(*requests), SLOW_CAR, {"fidelity": fidelity})
        return sum(row.time_ms for row in result.operators if row.name == "kv_resize") - VALIDATE_MS

    # The first replica's second step ends soon after 6 ms, when the second has just sent its three batches.
    assert waited_ms((0, 1, 3)) == approx(0, abs=0.001)
    assert 2 < waited_ms((0, 1, 3), (0.006, 1, 1)) < 3


CAPPED = {"scheduler.policy": "disaggregated", "scheduler.max_batch_tokens": 500} | hw(hbm__chip_bandwidth_gb_s=1)
HAND_OVER_MS = 500 * KV_BYTES / 1e6


@BOTH
@pytest.mark.parametrize(("policy", "gap_ms"), [("fair", 2 * HAND_OVER_MS), ("fifo", HAND_OVER_MS)])
def test_the_bank_controller_decides_whether_a_hand_over_waits_for_the_next_prefill(fidelity, policy, gap_ms):
    result, steps, rows = watch(
        closed(2, 500, 2), CAPPED, NO_REFRESH, hw(hbm__controller=policy), {"fidelity": fidelity}
    )
    decode_ms = next(step.time_ps for step in steps if step.shape.decodes) / 1e9
    assert rows[0].tpot_ms - decode_ms == approx(gap_ms, rel=0.02)
    assert result.counters["bank_queue_ns"] / 1e6 == approx(gap_ms, rel=0.03)


@BOTH
def test_a_plugins_controller_reaches_the_token_latency(fidelity):
    v7xsim.load_plugin(SCENARIO_DIR / "plugins" / "kernels_first.py")
    changes = closed(2, 500, 2), CAPPED, NO_REFRESH, {"fidelity": fidelity}
    fair, yielding = (watch(*changes, hw(hbm__controller=name)).rows for name in ("fair", "kernels-first"))
    assert yielding[0].tpot_ms > fair[0].tpot_ms + 2 * HAND_OVER_MS
    assert fair[1].ttft_ms - yielding[1].ttft_ms == approx(HAND_OVER_MS, rel=0.03)


def test_background_copies_and_kv_reads_meet_in_the_decode_banks():
    changes = closed(64, 1, 140), NO_REFRESH, hw(hbm__placement="striped", tensorcore__arrays=64)
    fast, event = run(*changes, verify=6), run_events(*changes)
    assert event.counters["bank_queue_ns"] > 0 and fast.verification.agrees
    assert fast.itl_ms.max == approx(event.itl_ms.max, rel=0.03)


def test_the_trace_of_a_contended_step_shows_the_wait(tmp_path):
    v7xsim.zoom(tiny(closed(2, 500, 2), CAPPED, model="wide"), step=2, chrome_trace=tmp_path / "step.json")
    assert '"waited_ns"' in (tmp_path / "step.json").read_text(encoding="utf-8")


@BOTH
def test_an_unaligned_buffer_pays_for_one_more_burst_in_each_run(fidelity):
    aligned, unaligned = (
        one_step(NO_REFRESH, hw(kv__align_bytes=align, tensorcore__arrays=64), {"fidelity": fidelity}, context=50_000)
        for align in (256, 1)
    )
    assert unaligned.causes_ms["kv_reads"] / aligned.causes_ms["kv_reads"] == approx(1 + 31 / 32 * 32 / 256, rel=0.002)
    assert unaligned.hbm_bytes == approx(aligned.hbm_bytes)


def test_a_collective_reads_and_writes_its_tensor():
    step = one_step({"parallel.tensor": 2})
    assert next(row.hbm_bytes for row in step.operators if row.name == "all_reduce") == 2 * 2 * LAYERS * 2 * 2 * HIDDEN


@seeded(100)
@given(st.lists(st.integers(1, 400) | st.integers(-50, -1)))
def test_buffers_never_overlap_or_leave_their_bank(actions):
    extents, live = Extents(1000), []
    for action in actions:
        if action < 0 and live:
            extents.give_back(*live.pop(action % len(live)))
        elif action > 0:
            ends = [0, *(edge for offset, size in sorted(live) for edge in (offset, offset + size)), 1000]
            assert ends == sorted(ends)
            assert extents.fits(action) == any(
                end - start >= action for start, end in zip(ends[::2], ends[1::2], strict=True)
            )
            if extents.fits(action):
                live.append((extents.take(action), action))
    assert extents.free_bytes == 1000 - sum(size for _, size in live)


@BOTH
def test_a_prompt_waits_for_a_hole_although_there_are_bytes_enough(fidelity):
    # The prefill banks hold 100 tokens. The first and third requests leave 30 on either side of the second.
    requests = trace((0, 30, 1), (0, 40, 9), (0, 30, 1), (0.002, 50, 1))
    result, _, rows = watch(requests, kv_room(50), {"fidelity": fidelity})
    assert rows[3].arrival_s * 1e3 + rows[3].queue_ms == approx(rows[1].e2e_ms)
    assert result.memory.kv_fragmentation == approx(0.5, abs=0.001)
    assert run(requests, kv_room(50), hw(kv__policy="paged")).memory.kv_fragmentation == 0


@BOTH
def test_prefetch_takes_the_next_weights_off_the_path(fidelity):
    # Attention reads 4 MB a layer from the KV banks, which is time enough for 0.5 MiB from the weights' bank.
    plain, ahead = (
        one_step(NO_REFRESH, hw(kernel__prefetch_mib=mib), {"fidelity": fidelity}, context=4000) for mib in (0, 0.5)
    )
    assert ahead.counters["prefetched_bytes"] == approx(LAYERS * 2**19, rel=0.01)
    assert plain.time_ms - ahead.time_ms == approx(LAYERS * 2**19 / 128e6, rel=0.02)
    assert ahead.hbm_bytes == approx(plain.hbm_bytes) and ahead.time_ms > ahead.bound_ms


@pytest.mark.parametrize("preset", ["v7x", "h100"])
def test_with_prefetch_fast_agrees_and_no_step_is_slower(preset):
    design = hw(preset=preset) | {"parallel.tensor": 2}
    for phase, batch, context in (("decode", 16, 3000), ("prefill", 1, 40), ("prefill", 1, 3000)):
        size = {"phase": phase, "batch": batch, "context": context, "model": "deep"}
        plain, event, fast = (
            one_step(design, change, **size).time_ms
            for change in ({}, hw(kernel__prefetch_mib=4), hw(kernel__prefetch_mib=4) | FAST)
        )
        assert event <= plain * 1.01 and fast == approx(event, rel=0.02)


@BOTH
@pytest.mark.parametrize("as_fault", [False, True])
def test_a_group_waits_for_a_slow_bank_and_diagnose_names_it(fidelity, as_fault):
    slow = [{"kind": "bank-slow", "chip": 1, "bank": 4, "size": 0.5}]
    scenario = tiny(closed(1, 1, 4), NO_REFRESH, {"parallel.tensor": 2, "fidelity": fidelity})
    sound = v7xsim.simulate(scenario)
    result = v7xsim.simulate(v7xsim.load_scenario(scenario, {"faults" if as_fault else "hardware.stragglers": slow}))
    # At half the rate, its half of the weights takes as long again.
    assert result.itl_ms.p50 - sound.itl_ms.p50 == approx(STEP_WEIGHTS / 128e6, rel=0.01)
    (straggler,) = result.reliability.stragglers
    assert (straggler.chip, straggler.bank, straggler.waited_s) == (1, 4, approx(4 * STEP_WEIGHTS / 128e9, rel=0.01))
    assert "Bank 4 of chip 1" in v7xsim.diagnose(result).findings[0].cause


@BOTH
def test_a_hot_chip_refreshes_more_often_and_slows_only_its_own_group(fidelity):
    hot = {"faults": [{"kind": "hot-chip", "chip": 3, "size": 40}], "parallel.tensor": 2, "parallel.data": 2}
    result, _, (cool, warm) = watch(closed(2, 1, 4), hot, hw(hbm__refresh="adaptive"), {"fidelity": fidelity})
    refresh_ms = 4096 * 391.25e-6  # in each window, which is 12 ms when hot and 16 otherwise
    assert warm.tpot_ms / cool.tpot_ms == approx((1 - refresh_ms / 16) / (1 - refresh_ms / 12), rel=0.005)
    assert "Chip 3 runs hot" in v7xsim.diagnose(v7xsim.Result.of(result)).findings[0].cause


def test_diagnose_names_a_link_that_is_slow_from_the_start():
    slow = hw(stragglers=[{"kind": "link-slow", "link": [2, 3], "size": 0.1}]) | {"parallel.tensor": 4}
    assert "between 2 and 3" in v7xsim.diagnose(v7xsim.simulate(tiny(slow))).findings[0].cause


@pytest.mark.parametrize("entry", [{"kind": "hot-chip", "chip": 8}, {"kind": "link-slow", "link": [0, 2]}])
def test_a_straggler_that_does_not_exist_is_refused(entry):
    with pytest.raises(v7xsim.InputError, match=r"stragglers\[0\]"):
        run(hw(stragglers=[entry]))


SILENT = {"faults": [{"kind": "car-silent", "at_s": 1e-4}]} | hw(car__queue_depth=8)


def test_a_silent_car_drops_the_rest_of_a_step_until_it_is_reset():
    sound, result = run_events(closed(1, 1, 1), hw(car__queue_depth=8)), run_events(closed(1, 1, 1), SILENT)
    assert result.counters["descriptors_dropped"] == 8 and result.counters["CAR_SILENT_FAIL"] == 1
    assert result.ttft_ms.max - sound.ttft_ms.max == approx(100, abs=0.01)
    assert result.time_s["faults"] == approx(0.1, abs=1e-5)


def test_without_the_health_check_the_watchdog_fails_the_stuck_step():
    result = run_events(closed(2, between(1, 4), 3), SILENT, hw(car__health_check=False))
    assert (result.requests.failed, result.counters["watchdog_timeouts"]) == (2, 1)


@pytest.mark.parametrize("bank", [5, 7])
def test_a_slow_bank_of_experts_costs_the_same_at_both_resolutions(bank):
    changes = closed(1, 1, 150), hw(stragglers=[{"kind": "bank-slow", "bank": bank, "size": 0.2}])
    assert run(*changes, model="moe").itl_ms.mean == approx(run_events(*changes, model="moe").itl_ms.mean, rel=0.08)


def test_many_pointer_swaps_make_a_fast_run_follow_the_arbiter():
    changes = closed(256, 1, 4), {"parallel.data": 4}, hw(car__validate_ns=500)
    assert run(*changes).itl_ms.p99 == approx(run_events(*changes).itl_ms.p99, rel=0.001)


def test_a_collective_meets_a_link_that_is_slow_from_the_start():
    slow = hw(topology__chips=2, stragglers=[{"kind": "link-slow", "size": 0.001}])
    assert v7xsim.collective(tiny(slow), "all-reduce", 256_000).time_us == approx(1000, rel=0.001)


def test_a_copy_inside_the_step_goes_at_the_pace_of_a_slow_bank():
    slow = hw(kv__resize_ahead=False, stragglers=[{"kind": "bank-slow", "bank": 2, "size": 0.01}])
    assert run(closed(1, 1, 200), NO_REFRESH, slow).time_s["kv_copies"] == approx(255 * KV_BYTES / 1.28e9, rel=1e-3)


def test_diagnose_names_every_straggler_by_its_real_cause():
    parts = [
        {"kind": "bank-slow", "chip": 1},
        {"kind": "hot-chip", "chip": 1, "size": 1},
        {"kind": "bank-slow", "chip": 2},
    ]
    findings = v7xsim.diagnose(v7xsim.simulate(tiny({"parallel.tensor": 4}, hw(stragglers=parts)))).findings
    assert [each.cause[:16] for each in findings if each.kind == "fault"] == ["Bank 4 of chip 1", "Bank 4 of chip 2"]


@pytest.mark.parametrize(("room", "status"), [(1022, "rejected"), (1023, "completed")])
def test_in_one_bank_a_growing_buffer_never_fits_the_holes_that_it_leaves(room, status):
    assert watch(closed(1, 10, 500), kv_room(room), hw(hbm__regions__kv_decode__banks=[2])).rows[0].status == status


def test_a_pipeline_has_one_watchdog():
    outage = {"faults": [{"kind": "link-down", "at_s": 0.0011, "duration_s": 15}], "parallel.pipeline": 2}
    rows = watch(closed(6, 256, 8, concurrency=3), outage).rows
    assert [row.status for row in rows] == ["failed"] * 3 + ["completed"] * 3
