"""Groups, hand-overs and copies that meet on links and banks, at both resolutions and under --verify."""

import math

import pytest
from pytest import approx
from support import KV_BYTES, between, bridge, closed, hw, play, poisson, ready, run, run_events, tiny, watch

from v7xsim import load_scenario, simulate
from v7xsim.hardware.fluid import Fluid
from v7xsim.serving.results.summary import summarise
from v7xsim.timing.sharing import NEGLIGIBLE

DISAGGREGATED = {"scheduler.policy": "disaggregated"}
TARGET, NO_REFRESH = hw(preset="v7x-target"), hw(hbm__refresh="off")
MIXED = closed(8, between(64, 512), between(4, 12), concurrency=4)


def figures(result):
    return [getattr(latency, name) for latency in (result.itl_ms, result.ttft_ms) for name in ("mean", "p50", "p99")]


@pytest.mark.parametrize(
    "change",
    [
        bridge(10),
        bridge(10) | hw(collectives__overlap=0.7),
        TARGET | DISAGGREGATED | hw(topology__kind="ring"),
        TARGET | DISAGGREGATED | {"parallel.kv_transfer": "pointer"},
        DISAGGREGATED | hw(hbm__chip_bandwidth_gb_s=64) | {"parallel.tensor": 1},
        TARGET | hw(topology__kind="ring") | {"parallel.tensor": 2, "parallel.pipeline": 4},
    ],
    ids=["bridge", "bridge and overlap", "hand-over on a ring", "pointers", "capped banks", "pipeline"],
)
def test_whole_runs_agree_within_10_percent_and_verify_samples_contended_steps(change):
    fast = run(MIXED, change, model="deep", verify=4)
    assert figures(fast) == approx(figures(run_events(MIXED, change, model="deep")), rel=0.1)
    assert fast.verification.agrees and fast.verification.contended_steps > 0


def sending_s(result):
    return result.time_s["collectives"]


STAGES_THAT_HAND_OVER = DISAGGREGATED | {"parallel.prefill": {"tensor": 1, "pipeline": 2}, "parallel.decode.tensor": 1}


def test_a_pipelines_long_sends_share_their_links_with_hand_overs_that_start_later():
    design = STAGES_THAT_HAND_OVER | hw(preset="h100", topology__link_scale=0.0005), closed(8, 256, 2)
    assert sending_s(run(*design, model="deep")) == approx(sending_s(run_events(*design, model="deep")), rel=0.02)


def test_a_pipelines_short_sends_wait_for_a_hand_over_that_is_on_their_links(monkeypatch):
    # Each hand-over leaves the first stage's port while the next prompt's last, short chunk passes through that stage.
    design = STAGES_THAT_HAND_OVER | hw(preset="h100", topology__link_scale=0.5) | {"model.preset": "llama3.1-8b"}
    scenario = load_scenario(None, design | closed(24, between(8000, 16000), 2) | {"scheduler.max_batch_tokens": 256})
    quick = simulate(scenario)
    monkeypatch.setattr("v7xsim.timing.stage._SHORT_SEND", 0)
    exact = simulate(scenario)
    assert sending_s(quick) == approx(sending_s(exact), rel=0.001)


def test_on_slow_links_only_a_pipelines_long_sends_need_to_compete(monkeypatch):
    design = hw(preset="h100", topology__link_scale=0.02) | {"parallel.tensor": 2, "parallel.pipeline": 4}
    scenario = load_scenario(None, design | {"model.preset": "llama3.2-1b"} | poisson(12, 60, 2048, 12))
    results = {}
    for short in (0, NEGLIGIBLE, math.inf):
        monkeypatch.setattr("v7xsim.timing.stage._SHORT_SEND", short)
        results[short] = simulate(scenario)
    exact, quick, never = results.values()
    assert quick.e2e_ms.mean == approx(exact.e2e_ms.mean, rel=0.002)
    assert sending_s(quick) == approx(sending_s(exact), rel=0.005)
    assert sending_s(never) < 0.95 * sending_s(exact)


def test_a_real_model_disaggregated_on_a_ring_agrees():
    changes = {"model.preset": "llama3.2-1b"} | TARGET | DISAGGREGATED | hw(topology__kind="ring")
    fast, event = (
        summarise(play(load_scenario(None, changes | closed(4, 2048, 6) | {"fidelity": fidelity})), None)
        for fidelity in ("fast", "event")
    )
    assert figures(fast) == approx(figures(event), rel=0.1)


@pytest.mark.parametrize(
    "change",
    [
        DISAGGREGATED | hw(hbm__chip_bandwidth_gb_s=64),
        DISAGGREGATED | hw(preset="h100", topology__link_scale=0.005) | {"parallel.tensor": 2},
    ],
    ids=["capped banks", "slow links"],
)
def test_steps_that_are_averaged_over_their_layers_agree_within_half_a_percent(change):
    fast, event = run(MIXED, change, model="averaged", verify=2), run_events(MIXED, change, model="averaged")
    assert figures(fast) == approx(figures(event), rel=0.005)
    assert fast.verification.worst_error < 0.005 and fast.verification.contended_steps > 0


def test_merging_the_layers_of_competing_steps_keeps_their_mean_delay(monkeypatch):
    scenario = load_scenario(None, bridge(2) | MIXED | {"model.preset": "llama3.2-1b"})
    merged = simulate(scenario)
    monkeypatch.setattr("v7xsim.timing.contention.traffic._MERGED_LAYERS", 1000)
    layer_by_layer = simulate(scenario)
    assert layer_by_layer.time_s["collectives"] > 0.3 * sum(layer_by_layer.time_s.values())
    assert merged.e2e_ms.mean != layer_by_layer.e2e_ms.mean
    assert merged.e2e_ms.mean == approx(layer_by_layer.e2e_ms.mean, rel=0.03)


@pytest.mark.parametrize("controller", ["fair", "fifo"])
def test_the_work_of_a_run_whose_hand_overs_back_up_grows_in_proportion_to_its_requests(monkeypatch, controller):
    changes_of_speed = []

    class CountingFluid(Fluid):
        def _speeds(self, groups):
            changes_of_speed.extend(groups)
            return super()._speeds(groups)

    monkeypatch.setattr("v7xsim.serving.runs.builder.Fluid", CountingFluid)

    def work(requests):
        changes_of_speed.clear()
        slow = DISAGGREGATED | hw(preset="h100", topology__link_scale=0.0005) | {"scheduler.max_batch_tokens": 256}
        ready(tiny(slow, hw(hbm__controller=controller), closed(requests, 256, 2), model="averaged")).play()
        return len(changes_of_speed)

    assert 0 < work(160) < 2.3 * work(80)


def test_verify_notices_a_fast_step_that_ignores_its_rivals(monkeypatch):
    class FluidWithoutSharing(Fluid):
        def _speeds(self, groups):
            return [1.0] * len(groups), [1.0] * len(groups)

    monkeypatch.setattr("v7xsim.serving.runs.builder.Fluid", FluidWithoutSharing)
    assert not run(MIXED, bridge(1), model="deep", verify=6).verification.agrees


@pytest.mark.parametrize(
    "change",
    [
        hw(preset="h100", collectives__overlap=0.9),
        TARGET | hw(collectives__overlap=0.9) | {"parallel.tensor": 2, "parallel.pipeline": 2},
        hw(preset="h100") | {"software.graph_capture": False, "parallel.pipeline": 8},
        TARGET | {"software.graph_capture": False, "parallel.pipeline": 8},
    ],
    ids=["overlap", "overlap in a pipeline", "eager GPUs", "eager with a CAR"],
)
def test_overlap_and_a_lagging_host_are_within_2_percent(change):
    overrides = {"model.preset": "llama3.2-1b"} | closed(3, between(500, 3000), 3, concurrency=2) | change
    assert simulate(load_scenario(None, overrides), verify=4).verification.worst_error <= 0.02


PROMPT = 500


@pytest.mark.parametrize("runner", [run, run_events])
@pytest.mark.parametrize(
    ("change", "gb_s"),
    [({}, 256), (hw(hbm__chip_bandwidth_gb_s=64), 64), (hw(hbm__bank_bandwidth_gb_s=20), 2 * 20)],
    ids=["the link", "the chip's cap", "the two prefill banks"],
)
def test_kv_leaves_no_faster_than_its_slowest_resource(runner, change, gb_s):
    result = runner(closed(1, PROMPT, 4), DISAGGREGATED, NO_REFRESH, change)
    assert (result.itl_ms.max - result.itl_ms.p50) * 1e6 == approx(100 + PROMPT * KV_BYTES / gb_s, rel=0.03)
    assert sum(result.bank_bytes[bank]["kv_copies"] for bank in (0, 1)) == approx(2 * PROMPT * KV_BYTES)


@pytest.mark.parametrize("fidelity", ["fast", "event"])
def test_a_hand_over_takes_its_bytes_time_from_a_step_that_fills_the_same_port(fidelity):
    capped = DISAGGREGATED | NO_REFRESH | hw(hbm__chip_bandwidth_gb_s=1) | {"fidelity": fidelity}
    steps = watch(closed(2, PROMPT, 2), capped, {"scheduler.max_batch_tokens": PROMPT}).steps
    alone, beside = (step.time_ps for step in steps if step.shape.chunks)
    assert beside - alone == approx(PROMPT * KV_BYTES * 1000, rel=0.03)


def test_a_resize_obeys_the_chips_cap():
    result = run(closed(1, 1, 200), NO_REFRESH, hw(kv__resize_ahead=False, hbm__chip_bandwidth_gb_s=64))
    assert result.time_s["kv_copies"] == approx(2 * 255 * KV_BYTES / 64e9)


@pytest.mark.parametrize(("prefill", "decode"), [(1, 4), (4, 1)])
def test_with_unequal_tensor_degrees_the_bottlenecks_bound_is_within_the_step(prefill, decode):
    sides = {"parallel.prefill": {"tensor": prefill}, "parallel.decode": {"tensor": decode}}
    bottleneck = simulate(tiny(closed(2, 8, 50), DISAGGREGATED, sides)).bottleneck
    assert bottleneck.resource == "bank 4"
    assert 0.7 * bottleneck.step_ms < bottleneck.bound_ms < bottleneck.step_ms
