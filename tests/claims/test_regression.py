"""Baselines, requirements and the synthetic suite, with mechanisms broken on purpose."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import v7xsim
from v7xsim.hardware.chip import Chip
from v7xsim.hardware.dispatch.car import Car
from v7xsim.hardware.dispatch.descriptor import ValidationOutcome
from v7xsim.hardware.expert_switch import ExpertSwitch
from v7xsim.hardware.hbm.bank import Refresh
from v7xsim.models.caches import caches_of

QUICK = ("decode-p99", "car-latency", "--brief")
ENOUGH_FOR_A_POOL = (
    "car-latency,validate-time,srf-forwarding,qk-cycles,qk-power,tile-crossover,scrub-error-rate,health-check-cost"
)


@pytest.fixture(scope="module")
def suite_baseline(tmp_path_factory):
    path = tmp_path_factory.mktemp("baseline") / "suite.json"
    result = v7xsim.claims("suite", record=path)
    assert result.passed and sum(check.value is not None for check in result.suite) >= 200
    return path


def skip_validation(patch):
    patch.setattr(Car, "_judge", lambda self, batch: ValidationOutcome(batch, []))


def ignore_the_ack(patch):
    remap = ExpertSwitch.remap

    def hurried(self, *arguments):
        next(remap(self, *arguments))  # sends the update, and drops the wait
        yield from ()

    patch.setattr(ExpertSwitch, "remap", hurried)


def drop_refresh(patch):
    start = Refresh.__init__
    patch.setattr(Refresh, "__init__", lambda self, hbm, window_ms: start(self, hbm, float("inf")))


def count_kv_twice(patch):
    def doubled(*arguments):
        return tuple(cache._replace(entry_bytes=2 * cache.entry_bytes) for cache in caches_of(*arguments))

    patch.setattr("v7xsim.models.layers.caches_of", doubled)


@pytest.mark.parametrize(
    ("breakage", "family"),
    [(skip_validation, "dispatch/"), (ignore_the_ack, "remap/"), (drop_refresh, "bank/"), (count_kv_twice, "kv/")],
)
def test_a_broken_mechanism_breaks_a_bound_and_the_baseline(breakage, family, suite_baseline, monkeypatch, command):
    breakage(monkeypatch)
    status, output, _ = command("suite", "--baseline", suite_baseline, "--json")
    kinds = {failure["kind"] for failure in json.loads(output)["failures"] if failure["id"].startswith(family)}
    assert (status, kinds) == (1, {"bound", "baseline"})


def test_mechanisms_switched_off_differ_from_the_baseline_and_break_no_bound(suite_baseline):
    off = {"hardware.car.validation": False, "hardware.moe.wait_for_ack": False, "hardware.hbm.refresh": "off"}
    failures = v7xsim.claims("suite", overrides=off, baseline=suite_baseline).failures
    assert {failure.kind for failure in failures} == {"baseline"}
    assert {"dispatch", "remap", "bank"} <= {failure.id.partition("/")[0] for failure in failures}


def test_a_parameter_that_is_not_wired_in_fails_without_a_baseline(monkeypatch, command):
    def chip_without_latency(sim, *arguments):
        srf = sim.hardware.srf.model_copy(update={"forward_ns": 0, "via_hbm_ns": 0})
        hardware, sim.hardware = sim.hardware, sim.hardware.model_copy(update={"srf": srf})
        chip, sim.hardware = Chip(sim, *arguments), hardware
        return chip

    monkeypatch.setattr("v7xsim.hardware.group.Chip", chip_without_latency)
    status, output, _ = command("srf-forwarding", "--brief")
    assert status == 1 and "refuted (wiring)" in output


def test_halving_bank_bandwidth_fails_and_names_the_key(command, tmp_path):
    assert command(*QUICK, "--record", "base.json")[0] == 0
    status, output, _ = command(*QUICK, "--baseline", "base.json")
    assert status == 0 and "judged on v7x" in output and "Failed" not in output
    halved = ("--set", "hardware.hbm.bank_bandwidth_gb_s=64")
    status, output, _ = command(*QUICK, "--baseline", "base.json", *halved, "--junit", "out.xml")
    assert status == 1 and "The scenario changed" in output and "bank_bandwidth_gb_s" in output
    assert "judged on a variant of v7x" in output and output.strip().endswith("--record in place of --baseline.")
    assert "bank_bandwidth_gb_s was 128, and is 64." in (tmp_path / "out.xml").read_text(encoding="utf-8")
    cases = ElementTree.parse(tmp_path / "out.xml").iter("testcase")
    assert {case.get("name"): case.find("failure") is not None for case in cases} == {
        "decode-p99": True,
        "car-latency": False,
    }


def test_a_baseline_moves_with_the_files_that_its_design_names(tmp_path):
    def check(folder, trace="trace.csv", **options):
        workload = {"workload.kind": "trace", "workload.path": str(folder / trace)}
        return v7xsim.claims("validate-time", overrides=workload, **options)

    (home := tmp_path / "home").mkdir()
    for name in ("trace.csv", "other.csv"):
        (home / name).write_text("arrived_at,num_prefill_tokens,num_decode_tokens\n0,8,2\n")
    check(home, record=home / "ci/base.json")
    assert json.loads((home / "ci/base.json").read_text())["scenario"]["workload.path"] == "../trace.csv"
    clone = home.rename(tmp_path / "clone")
    assert not check(clone, baseline=clone / "ci/base.json").baseline.scenario_changes
    (change,) = check(clone, "other.csv", baseline=clone / "ci/base.json").baseline.scenario_changes
    assert change.figure == "workload.path"


@pytest.mark.parametrize(("scale", "status"), [(1.0005, 0), (1.002, 1)])
def test_values_may_move_by_a_thousandth(scale, status, command, tmp_path):
    command("car-latency", "--brief", "--record", "base.json")
    baseline = json.loads((path := tmp_path / "base.json").read_text()) | {"version": "0.0.1"}
    baseline["claims"]["car-latency"]["values"]["once round the ring"] *= scale
    path.write_text(json.dumps(baseline))
    found, output, _ = command("car-latency", "--brief", "--baseline", path)
    assert (found, "went from 0.0.1" in output) == (status, bool(status))


@pytest.mark.parametrize(("tolerance", "status"), [(0.26, 0), (0.24, 1), (0, 1), (5, 2), ("nan", 2), (-0.1, 2)])
def test_the_tolerance_is_a_share_of_the_recorded_value(tolerance, status, command):
    command("car-latency", "--brief", "--set", "hardware.car.hop_ns=2", "--record", "base.json")
    words = "--set", "hardware.car.hop_ns=2.5", "--baseline", "base.json", "--tolerance", tolerance
    assert command("car-latency", "--brief", *words)[0] == status


def test_a_tolerance_excuses_no_new_verdict_and_needs_a_baseline(command):
    command("car-latency", "--brief", "--record", "base.json")
    words = "car-latency", "--brief", "--tolerance", 1
    assert command(*words, "--baseline", "base.json", "--set", "hardware.car.hop_ns=4")[0] == 1
    assert command(*words, "--baseline", "base.json", "--tolerance", 0)[0] == 0
    assert "Give --baseline too" in command(*words)[2]


def test_the_summary_for_a_pull_request_has_the_keys_the_moves_and_the_margins(claims_file, command, tmp_path):
    # A descriptor makes 4 hops round the ring, so it takes 12 ns at 3 ns a hop, and 9 ns at 2.25.
    file = claims_file({"name": "a|b <i>", "measure": "phases", "metric": "dispatch_ns", "claimed": 18, "unit": "ns"})
    command("own", "--file", file, "--record", "base.json")
    words = "own", "--file", file, "--baseline", "base.json", "--set", "hardware.car.hop_ns=2.25", "--markdown", "pr.md"
    for more, status, heading in (
        ([], 1, "Moved by more than 0.1%"),
        (["--tolerance", 0.3], 0, "within the tolerance"),
    ):
        assert command(*words, *more)[0] == status
        text = (tmp_path / "pr.md").read_text(encoding="utf-8")
        assert heading in text and text.startswith(f"## v7xsim claims: {'failed' if status else 'passed'}")
        assert "| hardware.car.hop_ns | 3 | 2.25 |" in text
        assert r"| mine | a\|b \<i\> | 12 ns | 9 ns | −25.0% |" in text and "| under 18 ns | 9 ns | +50.0% |" in text


def test_a_page_opens_with_its_failures(command, tmp_path):
    command("car-latency", "--brief", "--require", "decode-p99", "--out", "results")
    page = (tmp_path / "results/report.html").read_text(encoding="utf-8")
    assert page.index("Required, but refuted") < page.index("2 claims: ")


def test_checking_or_recording_fewer_claims_says_which_are_left_out(command):
    command(*QUICK, "--record", "base.json")
    status, output, _ = command("car-latency", "--brief", "--baseline", "base.json")
    assert status == 0 and "In the baseline, but not checked: decode-p99." in output
    assert "no longer holds decode-p99" in command("car-latency", "--brief", "--record", "base.json")[2]
    assert command("car-latency", "--brief", "--record", "base.json")[2] == "Saved: base.json\n"


@pytest.mark.parametrize(
    "words",
    [
        "--baseline base.json --junit ./base.json",
        "--record base.json --junit base.json",
        "--hardware chip.toml --record chip.toml",
        "--scenario design.toml --junit design.toml",
        "--file mine.toml --record mine.toml",
    ],
)
def test_an_output_never_replaces_another_file_of_the_check(words, command, tmp_path):
    command("car-latency", "--brief", "--record", "base.json")
    texts = {"chip": 'preset = "v7x"', "design": "seed = 1", "mine": '[[claim]]\nid = "car-latency"'}
    for name, text in texts.items():
        (tmp_path / f"{name}.toml").write_text(text)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    status, _, errors = command("car-latency", "--brief", *words.split())
    assert status == 2 and "would overwrite" in errors
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_require_fails_unless_the_claim_is_met(command):
    assert command("car-latency", "--brief", "--require", "decode-p99,car-latency")[0] == 1
    assert command("car-latency", "--brief", "--require", "decode-p99", "--hardware", "v7x-target")[0] == 0


@pytest.mark.parametrize("text", ["", "[]", '{"format": 1}', '{"format": 2}', "[" * 100_000])
def test_a_bad_baseline_is_refused_and_nothing_is_written(text, command, tmp_path):
    (tmp_path / "bad.json").write_text(text)
    status, output, errors = command("--baseline", "bad.json", "--record", "new.json", "--out", "results")
    assert (status, output) == (2, "") and "bad.json" in errors
    assert [path.name for path in tmp_path.iterdir()] == ["bad.json"]


def test_processes_do_not_change_the_findings():
    ids = ENOUGH_FOR_A_POOL
    assert v7xsim.claims(ids, working=False, jobs=2).to_dict() == v7xsim.claims(ids, working=False).to_dict()


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "check.py"
    script.write_text(f"import v7xsim\nprint(len(v7xsim.claims({ENOUGH_FOR_A_POOL!r}, working=False, jobs=2).claims))")
    assert subprocess.check_output([sys.executable, script], text=True, timeout=120) == "8\n"
