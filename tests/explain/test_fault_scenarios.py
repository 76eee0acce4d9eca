"""Each bundled fault shows in the counters, is diagnosed first, and yields to its defence."""

import re
import shlex
from functools import cache

import pytest
from explain.small import overrides_in

import v7xsim
from v7xsim.config import presets

# The layer and the finding.
FAULTS = {
    "fault-bank-conflicts": (2, "bank-conflicts"),
    "fault-bank-slow": (1, "bank-slow"),
    "fault-car-silent": (2, "car-silent"),
    "fault-clock-drift": (4, "clock-drift"),
    "fault-cpu-router": (5, "cpu-router"),
    "fault-decode-banks-full": (3, "decode-banks-full"),
    "fault-direct-mapping": (3, "direct-mapping"),
    "fault-expert-padding": (3, "expert-padding"),
    "fault-fan-failure": (1, "fan-failure"),
    "fault-hbm-errors": (1, "hbm-errors"),
    "fault-hot-chip": (1, "hot-chip"),
    "fault-kv-imbalance": (3, "kv-imbalance"),
    "fault-link-down": (1, "link-down"),
    "fault-link-errors": (1, "link-errors"),
    "fault-phantom-write": (3, "phantom-write"),
    "fault-regulator": (1, "regulator"),
    "fault-remap-not-awaited": (2, "remap-not-awaited"),
    "fault-remap-out-of-range": (2, "remap-out-of-range"),
    "fault-sensor-drift": (1, "sensor-drift"),
    "fault-sub-warps-off": (4, "sub-warps-off"),
}
run = cache(v7xsim.simulate)


def comment(name):
    lines = (presets.SCENARIO_DIR / f"{name}.toml").read_text(encoding="utf-8").splitlines()
    return "\n".join(line for line in lines if line.startswith("#"))


def with_defence_switched(name):
    options = re.search(r"Defence o[nf].*?: (--set .*)", comment(name))[1]
    return v7xsim.load_scenario(name, overrides_in(shlex.split(options)))


def test_every_bundled_fault_is_listed_here():
    assert [name for name in presets.names(presets.SCENARIO_DIR) if name.startswith("fault-")] == list(FAULTS)


@pytest.mark.parametrize("name", FAULTS)
def test_the_right_cause_comes_first_with_no_unrelated_fault(name):
    diagnosis = v7xsim.diagnose(run(name))
    first, *others = diagnosis.findings
    assert (first.layer, first.code) == FAULTS[name]
    consequences = ["stale-offset"] if name == "fault-sensor-drift" else []
    assert [finding.code for finding in others if finding.kind == "fault"] == consequences
    assert not diagnosis.healthy
    assert v7xsim.load_scenario(name, overrides_in(shlex.split(first.remedy))) != v7xsim.load_scenario(name)


@pytest.mark.parametrize("name", FAULTS)
def test_the_findings_do_not_come_from_the_scenario(name):
    result = run(name)
    blind = result.model_copy(
        update={
            "scenario": v7xsim.load_scenario(),
            "reliability": result.reliability.model_copy(update={"faults": []}),
            "power": result.power.model_copy(update={"peak_temperature_c": 0.0}),
        }
    )
    seen, unseen = ([(each.code, each.evidence) for each in v7xsim.diagnose(it).findings] for it in (result, blind))
    assert seen == unseen


@pytest.mark.parametrize("name", FAULTS)
def test_the_comment_says_what_to_look_for_and_switches_a_defence(name):
    assert "Look for:" in comment(name)
    assert with_defence_switched(name) != v7xsim.load_scenario(name)


def test_drift_shows_in_the_last_two_of_three_days_unless_clocks_are_resynchronised():
    drifting, defended = run("fault-clock-drift"), v7xsim.simulate(with_defence_switched("fault-clock-drift"))
    assert drifting.duration_s == pytest.approx(72 * 3600, rel=0.02)
    assert drifting.counters["offset_misses"] / drifting.counters["descriptors"] == pytest.approx(2 / 3, abs=0.08)
    assert defended.counters["offset_misses"] == 0
    assert defended.counters["clock_resyncs"] in range(141, 145)


def test_the_power_alarm_comes_over_two_hours_before_the_regulator_fails():
    defended = v7xsim.simulate(with_defence_switched("fault-regulator"))
    # It wastes 30% after three hours, so 5% after half an hour.
    assert defended.reliability.faults[0].time_to_detect_s == pytest.approx(1800, abs=400)
    assert defended.requests.failed == 0 < run("fault-regulator").requests.failed


def test_the_health_check_turns_a_stall_into_a_reset():
    defended = v7xsim.simulate(with_defence_switched("fault-car-silent"))
    assert run("fault-car-silent").reliability.stalled
    assert (defended.counters["CAR_SILENT_FAIL"], defended.requests.failed) == (1, 0)


@pytest.mark.parametrize("name", ["llama3-70b-prefill", "llama3-70b-decode", "phi3-mini-moe"])
def test_the_write_ups_workloads_outlast_their_warm_up_and_are_healthy(name):
    fewer = {"workload.requests": 1100 if name.endswith("prefill") else 2}
    result = v7xsim.simulate(v7xsim.load_scenario(name, fewer))
    assert result.scenario.workload.warmup_steps == 1000
    assert max(result.itl_ms.count, result.ttft_ms.count) >= 100
    assert v7xsim.diagnose(result).healthy
