import json
import shlex

import pytest
from explain.small import SMALL, closed, command, overrides_in, scenario

import v7xsim
from v7xsim.config import presets


@pytest.fixture(scope="module")
def healthy():
    return v7xsim.simulate(scenario())


def faults(source):
    return [finding.code for finding in v7xsim.diagnose(source).findings if finding.kind == "fault"]


@pytest.mark.parametrize("hardware", presets.names(presets.HARDWARE_DIR))
@pytest.mark.parametrize("model", ["llama3.2-1b", "phi3-mini-moe"])
def test_a_healthy_run_raises_no_false_alarm(hardware, model):
    diagnosis = v7xsim.diagnose(scenario({"hardware.preset": hardware, "model.preset": model}, closed(1, 1, 8, 3)))
    assert diagnosis.healthy
    assert {finding.code for finding in diagnosis.findings} <= ({"saturated-bank"} if hardware == "v7x" else set())


def test_the_documented_layout_is_a_limit_that_striping_lifts(healthy):
    (finding,) = v7xsim.diagnose(healthy).findings
    assert (finding.layer, finding.kind, finding.remedy) == (3, "limit", "--set hardware.hbm.placement=striped")
    assert "bank 4" in finding.evidence
    assert v7xsim.diagnose(scenario(finding.settings)).findings == []


@pytest.mark.parametrize(
    ("code", "counter", "whole", "limit"),
    [
        ("bank-conflicts", ("first_attempts_rejected", "rejected_bank"), lambda run: run.counters["descriptors"], 0.01),
        ("poor-packing", ("CAR_COUNTER_ARBITRATION_STALL",), lambda run: sum(run.time_s.values()) * 1e9, 0.05),
        # One stalled cycle for nine active ones is 10%.
        ("hazards", ("EXECUTION_STALL_CYCLES",), lambda run: run.counters["CAR_COUNTER_MXU_ACTIVE_CYCLES"], 1 / 9),
        ("srf-full", ("srf_stall_cycles",), lambda run: run.counters["CAR_COUNTER_TENSORCORE_ACTIVE_CYCLES"], 1 / 9),
        ("cpu-router", ("routing_ns",), lambda run: 1, 10_000),
    ],
)
def test_a_finding_starts_at_its_threshold(healthy, code, counter, whole, limit):
    def codes(factor):
        counters = healthy.counters | {"routes": 1} | dict.fromkeys(counter, factor * limit * whole(healthy))
        return [each.code for each in v7xsim.diagnose(healthy.model_copy(update={"counters": counters})).findings]

    assert code not in codes(0.99)
    assert code in codes(1.01)


@pytest.mark.parametrize(
    ("code", "settings"),
    [
        ("power-check", {"hardware.car.power_budget_w": 200}),
        ("strict-packing", {"hardware.car.packing_rule": "strict"}),
        ("no-offset", {"hardware.car.timing_offset": False}),
        ("hazards", {"hardware.car.validation": False, "hardware.car.bank_isolation": False}),
        ("starved-arrays", {"hardware.tensorcore.tile": 13}),
        ("untiled-weights", {"hardware.hbm.bank_modes.4": "cached"}),
        ("overheating", {"hardware.thermal.resistance_c_per_w": 0.6}),
        ("stale-offset", {"hardware.thermal.resistance_c_per_w": 0.4, "hardware.car.track_temperature": False}),
        ("hbm-errors", {"hardware.hbm.error_rate_per_bit": 1e-8}),
        ("link-errors", {"faults": [{"kind": "link-slow", "at_s": 1}]}),
        ("link-down", {"faults": [{"kind": "link-cut", "at_s": 1}]}),
        ("car-silent", {"faults": [{"kind": "car-silent", "at_s": 1}]}),
    ],
)
def test_a_remedy_pasted_into_a_shell_clears_its_finding(code, settings):
    lone_tokens = {"workload.prompt_tokens": 1, "parallel.tensor": 2, "scheduler.max_batch_size": 1}
    broken = scenario(lone_tokens, settings)
    first = v7xsim.diagnose(broken).findings[0]
    assert first.code == code
    assert faults(v7xsim.load_scenario(broken, overrides_in(shlex.split(first.remedy)))) == []


def test_faults_follow_the_layers_and_come_before_limits():
    settings = {"hardware.tensorcore.sub_warps": False, "hardware.car.bank_isolation": False}
    diagnosis = v7xsim.diagnose(scenario(settings, {"faults": [{"kind": "link-slow"}]}))
    assert [finding.layer for finding in diagnosis.findings] == [1, 2, 4, 3]
    assert [layer.status for layer in diagnosis.layers] == ["fault", "fault", "limit", "fault", "ok"]


def test_a_fault_that_leaves_no_trace_is_not_reported():
    assert faults(scenario({"faults": [{"kind": "fan-failure", "at_s": 1e6}]})) == []


def test_a_saved_run_gives_the_same_diagnosis_and_takes_a_remedy(tmp_path):
    broken = [*SMALL, "--set", "hardware.car.bank_isolation=false"]
    (tmp_path / "result.json").write_text(command("run", *broken, "--json").stdout, encoding="utf-8")
    saved = json.loads(command("diagnose", tmp_path, "--json").stdout)
    assert saved == json.loads(command("diagnose", *broken, "--json").stdout)
    first = saved["findings"][0]
    assert first.keys() >= {"layer", "cause", "evidence", "remedy"}
    assert json.loads(command("diagnose", tmp_path, *shlex.split(first["remedy"]), "--json").stdout)["healthy"]


@pytest.mark.parametrize("text", ["", "[]", '{"format": 2}', '{"requests": 1}'])
def test_a_broken_result_is_bad_input(tmp_path, text):
    (tmp_path / "result.json").write_text(text, encoding="utf-8")
    with pytest.raises(v7xsim.InputError):
        v7xsim.diagnose(tmp_path)


@pytest.mark.parametrize("name", ["diagnose", "advise", "zoom"])
@pytest.mark.parametrize("source", ["", "report.html", "requests.csv"])
def test_what_is_neither_a_scenario_nor_a_run_is_told_so(tmp_path, name, source):
    with pytest.raises(v7xsim.InputError, match="neither a scenario nor a saved run"):
        command(name, tmp_path / source)
