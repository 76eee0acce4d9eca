"""`run`, `step`, `list`, `inspect` and `init`, as a user calls them."""

import csv
import json
import subprocess
import sys
from typing import NamedTuple

import pytest
from pytest import approx
from support import KV_BYTES, model_file

from v7xsim import load_result, load_scenario, step
from v7xsim.cli import main
from v7xsim.output_files.checksums import LEDGER
from v7xsim.serving.runs import verify


class Reply(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture
def v7xsim(capsys, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["v7xsim", *arguments])
        with pytest.raises(SystemExit) as stop:
            main()
        return Reply(stop.value.code or 0, *capsys.readouterr())

    return call


def small(*settings):
    settings = (
        "parallel.tensor=1",
        "workload.requests=5",
        "workload.prompt_tokens=4",
        "workload.output_tokens=4",
        *settings,
    )
    return "--model", model_file(), *(word for setting in settings for word in ("--set", setting))


def test_the_default_run_is_the_documented_design_at_a_load_that_it_sustains(v7xsim):
    reply = v7xsim("run", "--set", "workload.requests=200")
    screen = " ".join(reply.out.split())
    assert reply.status == 0
    for text in (
        "llama3-70b",
        "200 completed",
        "TTFT",
        "ITL",
        "TPOT",
        "mfu_counter",
        "not overloaded",
        "bottleneck is bank 4",
    ):
        assert text in screen


def test_json_has_the_keys_that_scripts_rely_on_and_warnings_go_elsewhere(v7xsim):
    reply = v7xsim("run", *small(), "--json")
    result = reply.json
    assert {"format", "scenario", "duration_s", "steps", "overloaded", "mfu", "mfu_counter"} <= set(result)
    assert {"mxu_utilization", "hbm_utilization", "throughput", "counters"} <= set(result)
    assert {"total": 5, "completed": 5, "rejected": 0, "failed": 0}.items() <= result["requests"].items()
    assert (result["tokens"], len(result["bank_utilization"])) == ({"prompt": 20, "output": 20}, 8)
    for name in ("ttft_ms", "tpot_ms", "itl_ms", "e2e_ms", "queue_ms"):
        assert {"count", "mean", "std", "p50", "p90", "p95", "p99", "max"} <= set(result[name])
    assert "Too few samples" in reply.err


def test_a_run_that_serves_nothing_has_nulls_and_still_prints(v7xsim):
    hopeless = small("workload.prompt_tokens=70000")
    result = v7xsim("run", *hopeless, "--json").json
    assert (result["requests"]["rejected"], result["itl_ms"]["p99"], result["bottleneck"]) == (5, None, None)
    assert "exceeds the model's context" in v7xsim("run", *hopeless, "--out", "saved").out


def test_a_saved_run_reruns_to_the_same_result_from_anywhere(v7xsim, tmp_path, monkeypatch):
    (tmp_path / "t.csv").write_text("arrival_s,prompt_tokens,output_tokens,tenant\n0,4,3,=a\n1,70000,1,b\n2,5,0,b\n")
    first = v7xsim("run", "--trace", "t.csv", "--model", model_file(), "--seed", "7", "--out", "saved", "--json").json
    with (tmp_path / "saved" / "requests.csv").open(newline="") as file:
        rows = [(row["status"], row["tenant"]) for row in csv.DictReader(file)]
    assert rows == [("completed", "'=a"), ("rejected", "b")]
    assert load_result(tmp_path / "saved").to_dict() == first
    monkeypatch.chdir(tmp_path / "saved")
    assert v7xsim("run", "scenario.toml", "--json").json == first
    (tmp_path / "t.csv").write_text("arrival_s,prompt_tokens,output_tokens\n0,4,4\n")
    assert v7xsim("run", "scenario.toml").status == 2


def test_verify_exits_with_1_when_the_resolutions_disagree(v7xsim, monkeypatch):
    assert "fast agrees with event on 3 sampled steps" in " ".join(v7xsim("run", *small(), "--verify", "3").out.split())
    monkeypatch.setattr(verify, "TOLERANCE", 0)
    reply = v7xsim("run", *small(), "--verify", "3")
    assert (reply.status, "DISAGREES" in reply.out) == (1, True)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--set", "workload.request=5"], ["workload.request", "workload.requests?"]),
        (["--set", "hardware.hbm.bank_bandwidth_gb_s=-1"], ["hardware.hbm.bank_bandwidth_gb_s", "greater than"]),
        (["--set", "workload.rate_per_s=nan"], ["workload.rate_per_s", "finite"]),
        (["--set", "scheduler.policy=chunk"], ["scheduler.policy", "chunked?"]),
        (["--set", "instruments.watches=[{name='BANK_4_UTIL', above=1}]"], ["watches[0]", "HBM3E_REG_BANK_4_UTIL"]),
        (["--hardware", "v7"], ["hardware.preset", "v7x?"]),
        (["--model", "llama3-70"], ["model.preset", "llama3-70b?"]),
        (["--model", "llama3.1-405b"], ["bank_capacity_gb", "striped"]),
        (["--model", "gone.json"], ["gone.json", "Check the path"]),
        (["--trace", "gone.csv"], ["gone.csv"]),
        (["--plugin", "gone.py"], ["gone.py"]),
        (["--fidelity", "exact"], ["fidelity", "'fast' or 'event'"]),
        (["gone.toml"], ["gone.toml", "Check the path"]),
    ],
)
def test_bad_input_ends_in_status_2_with_one_line_and_no_files(v7xsim, tmp_path, arguments, words):
    status, out, err = v7xsim("run", *arguments, "--out", "new/saved", "--json")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert [word for word in words if word not in err] == []
    assert list(tmp_path.iterdir()) == []


def test_a_failed_run_leaves_earlier_results_whole(v7xsim, tmp_path):
    (tmp_path / "saved").mkdir()
    before = {tmp_path / "saved" / name: b"earlier" for name in ("result.json", "requests.csv")}
    for path, content in before.items():
        path.write_bytes(content)
    assert v7xsim("run", "--model", "llama3.1-405b", "--out", "saved", "--force").status == 2
    assert {path: path.read_bytes() for path in (tmp_path / "saved").iterdir()} == before
    assert v7xsim("run", *small(), "--out", "saved/result.json").status == 2


def test_a_plugin_is_chosen_by_name_and_its_crash_is_status_3(v7xsim, tmp_path):
    (tmp_path / "mine.py").write_text(
        "from v7xsim.config.plugins import register\n"
        "@register('scheduler', 'broken')\n"
        "class Broken:\n"
        "    def schedule(self, queues, batch):\n"
        "        return 1 / 0\n"
    )
    status, _, err = v7xsim("run", *small("scheduler.policy=broken"), "--plugin", "mine.py")
    assert (status, "ZeroDivisionError" in err) == (3, True)


def test_step_times_one_step_at_either_resolution(v7xsim):
    size = ("--phase", "prefill", "--batch", "2", "--context", "100", *small())
    fast, event = (v7xsim("step", *size, "--fidelity", name, "--json").json for name in ("fast", "event"))
    assert {"time_ms", "bound_ms", "flops", "hbm_bytes", "mfu", "mfu_counter", "operators"} <= set(fast)
    assert (event["fidelity"], event["time_ms"]) == ("event", approx(fast["time_ms"], rel=0.02))
    assert "mlp_up" in v7xsim("step", *size).out


def test_step_warns_of_what_no_run_could_take_and_refuses_an_hour_of_events(v7xsim):
    err = v7xsim("step", "--batch", "1000", "--context", "100000", *small(), "--fidelity", "event").err
    assert ("would not fit" in err, "exceeds the model's" in err) == (True, True)
    assert v7xsim("step", "--phase", "prefill", "--batch", "65536", "--fidelity", "event").status == 2


def test_list_names_what_is_bundled(v7xsim):
    bundled = v7xsim("list", "--json").json
    assert {"v7x", "mesh", "a100", "h100", "tpu-v6e", "ironwood"} <= set(bundled["hardware"])
    assert {"llama3-8b", "llama3-70b", "llama3.1-8b", "llama3.1-405b", "phi3-mini"} <= set(bundled["models"])
    assert {"default", "llama3-70b-prefill", "llama3-70b-decode", "phi3-mini-moe"} <= set(bundled["scenarios"])
    assert "llama3-70b" in v7xsim("list").out


def test_inspect_hardware_gives_each_parameters_unit_origin_and_range(v7xsim):
    listed = {each["key"]: each for each in v7xsim("inspect", "hardware", "v7x", "--json").json["parameters"]}
    rate, capacity = listed["hardware.hbm.bank_bandwidth_gb_s"], listed["hardware.hbm.bank_capacity_gb"]
    assert (rate["value"], rate["unit"], rate["origin"], rate["range"]) == (128, "GB/s", "documented", None)
    assert (capacity["origin"], capacity["range"]) == ("assumed", [8, 36])
    assert "bisection 252" in " ".join(v7xsim("inspect", "hardware", "v7x").out.split())


def test_inspect_shows_a_model_a_trace_and_a_remap_table(v7xsim, tmp_path):
    assert v7xsim("inspect", "model", "llama3-70b", "--json").json["parameters"] == 70_553_706_496
    assert f"{KV_BYTES:,}" in v7xsim("inspect", "model", model_file()).out
    (tmp_path / "t.csv").write_text("arrival_s,prompt_tokens,output_tokens\n0,4,3\n2,5,1\n")
    facts = v7xsim("inspect", "trace", "t.csv", "--json").json
    assert [facts[key] for key in ("requests", "skipped", "prompt_tokens", "output_tokens", "span_s")] == [
        2,
        0,
        9,
        4,
        2,
    ]
    assert v7xsim("inspect", "remap", "phi3-mini-moe", "--json").json["entries"][7]["bank"] == 5
    assert [v7xsim("inspect", *words).status for words in (["remap", "llama3-8b"], ["model"])] == [2, 2]


def test_init_copies_scenarios_that_load_and_never_overwrites(v7xsim, tmp_path):
    assert v7xsim("init", "mine", "--json").json["kept"] == []
    copy = tmp_path / "mine" / "scenarios" / "default.toml"
    assert load_scenario(copy) == load_scenario()
    copy.write_text("seed = 5")
    assert v7xsim("init", "mine", "--json").json["written"] == []
    assert copy.read_text() == "seed = 5"


def test_help_needs_none_of_the_heavy_libraries():
    reply = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "v7xsim", "--help"], capture_output=True, text=True
    )
    imported = {line.rpartition("|")[2].strip() for line in reply.stderr.splitlines()}
    assert (reply.returncode, "typer" in imported) == (0, True)
    assert not imported & {"numpy", "scipy", "matplotlib", "pydantic", "simpy"}


@pytest.mark.parametrize(
    ("words", "page"),
    [(["claims", "car-latency"], "claims.html"), (["sweep", "--vary", "seed=1,2", "--jobs", "1"], "sweep.html")],
)
def test_other_commands_spare_a_saved_run(v7xsim, tmp_path, words, page, blank_plots):
    assert "report.html" in v7xsim("run", *small(), "--out", "kept").err
    saved = {path: path.read_bytes() for path in (tmp_path / "kept").iterdir() if path.name != LEDGER}
    assert v7xsim(*words, *(small() if words[0] == "sweep" else ()), "--out", "kept").status == 0
    assert {path: path.read_bytes() for path in saved} == saved
    assert (tmp_path / "kept" / page).exists()


def test_a_chrome_trace_takes_any_name_but_that_of_another_kind_of_file(v7xsim, tmp_path):
    (tmp_path / "mine.toml").write_text("seed = 1\n")
    assert v7xsim("step", *small(), "--chrome-trace", "mine.toml").status == 2
    assert (tmp_path / "mine.toml").read_text() == "seed = 1\n"
    assert v7xsim("step", *small(), "--chrome-trace", "step.trace").status == 0
    assert json.loads((tmp_path / "step.trace").read_text())["traceEvents"]


def test_another_commands_json_is_not_taken_for_a_run(v7xsim, tmp_path):
    (tmp_path / "step.json").write_text(v7xsim("step", *small(), "--json").out)
    assert "step.json is not the result of a run" in v7xsim("diagnose", "step.json").err


def test_inspecting_a_trace_gives_the_readers_warnings(v7xsim, tmp_path):
    (tmp_path / "trace.csv").write_text("arrival_s,prompt_tokens,output_tokens\n0,5,5\n1,5,0\n")
    reply = v7xsim("inspect", "trace", "trace.csv", "--json")
    assert reply.json["skipped"] == 1
    assert reply.err.startswith("Warning")


def test_running_out_of_memory_is_no_bug(v7xsim, monkeypatch):
    def exhaust(*_, **__):
        raise MemoryError

    monkeypatch.setattr("v7xsim.api.runs.simulate", exhaust)
    reply = v7xsim("run")
    assert (reply.status, reply.out) == (2, "")
    assert reply.err.startswith("Error: Out of memory.")


def test_a_step_gives_python_what_it_prints_as_json(v7xsim):
    printed = v7xsim("step", "--model", model_file(), "--context", "64", "--json").json
    assert step(load_scenario(None, {"model.config": model_file()}), context=64).to_dict() == printed
