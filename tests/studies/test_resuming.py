"""Saved runs are used again, and only while nothing that decides them has changed."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from support import model_file, tiny

import v7xsim
from v7xsim.experiments import tasks

PLACEMENT = "import v7xsim\n{}\nv7xsim.register('placement', 'mine')(lambda hbm: {{'weights': BANKS}})"


@pytest.fixture
def sweep(tmp_path, blank_plots):
    """Sweeps one point into the same folder, and gives how many runs that took, and the result."""

    def run(*changes):
        ran = []
        found = v7xsim.sweep(tiny(*changes), "seed=1", out=tmp_path / "out", on_progress=lambda *_: ran.append(1))
        return len(ran), found.points[0].result

    return run


def test_a_changed_scenario_or_version_runs_again(sweep, monkeypatch):
    (ran, first), (ran_again, second) = sweep(), sweep()
    assert (ran, ran_again) == (1, 0) and first == second
    assert sweep({"hardware.hbm.scrub": False})[0] == 1
    monkeypatch.setattr("v7xsim.version.__version__", "99.0")
    assert sweep()[0] == 1
    monkeypatch.setattr(tasks, "_source_digest", lambda: "edited")
    assert sweep()[0] == 1


def test_a_changed_trace_runs_again_whatever_its_date(sweep, tmp_path):
    trace = tmp_path / "trace.csv"
    for prompt_tokens in (10, 20):
        trace.write_text(f"arrival_s,prompt_tokens,output_tokens\n0,{prompt_tokens},2\n")
        os.utime(trace, (0, 0))
        assert sweep({"workload": {"kind": "trace", "path": trace}})[1].tokens.prompt == prompt_tokens


def test_a_changed_model_in_a_folder_runs_again(sweep, tmp_path):
    weights_gb = []
    for name in ("dense", "deep"):
        shutil.copy(model_file(name), tmp_path / "config.json")
        weights_gb.append(sweep({"model.config": tmp_path})[1].memory.weights_gb)
    assert weights_gb[1] > 1.5 * weights_gb[0]


def banks_used(sweep):
    ran, result = sweep({"hardware.hbm.placement": "mine"})
    return ran, [bank for bank, moved in enumerate(result.bank_bytes) if "weight_reads" in moved]


@pytest.mark.parametrize("home", ["plugin", "data", "module"])
def test_a_changed_plugin_runs_again(sweep, tmp_path, monkeypatch, home):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for bank, expected_runs in ((5, 1), (5, 0), (6, 1)):
        (tmp_path / "mine.json").write_text(f"[{bank}]")
        (tmp_path / "my_banks.py").write_text(f"BANKS = frozenset([{bank}])")
        lines = {
            "plugin": f"BANKS = frozenset([{bank}])",
            "data": "import json, pathlib\nBANKS = json.loads(pathlib.Path(__file__).with_suffix('.json').read_text())",
            "module": "from my_banks import BANKS",
        }
        (tmp_path / "mine.py").write_text(PLACEMENT.format(lines[home]))
        v7xsim.load_plugin(tmp_path / "mine.py")
        assert banks_used(sweep) == (expected_runs, [bank])
        sys.modules.pop("my_banks", None)


def test_a_policy_that_a_notebook_redefines_runs_again(sweep):
    for bank, expected_runs in ((5, 1), (5, 0), (6, 1)):
        exec(PLACEMENT.format(f"BANKS = [{bank}]"), {"__name__": "__main__"})
        assert banks_used(sweep) == (expected_runs, [bank])


def test_a_policy_that_cannot_be_pickled_runs_here_and_is_never_saved(sweep):
    v7xsim.register("placement", "mine")(lambda hbm, held=(each for each in ()): {"weights": [5]})
    assert [banks_used(sweep) for _ in range(2)] == [(1, [5])] * 2


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[:-20], lambda data: data[:30] + data[90:]])
def test_a_damaged_run_is_made_again(sweep, tmp_path, damage):
    _, first = sweep()
    (saved,) = (tmp_path / "out" / "runs").iterdir()
    saved.write_bytes(damage(saved.read_bytes()))
    assert sweep() == (1, first)


def test_without_a_folder_an_interrupted_study_resumes_and_then_tidies_up(own_cache):
    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        v7xsim.sweep(tiny(), "seed=1,2,3", jobs=1, on_progress=interrupt)
    progress = []
    assert list(own_cache.rglob("*.gz"))
    v7xsim.sweep(tiny(), "seed=1,2,3", jobs=1, on_progress=lambda *counts: progress.append(counts))
    assert progress == [(1, 1)]
    assert not list(own_cache.rglob("*.gz"))


def test_a_file_that_changes_during_a_study_stops_it(tmp_path):
    config = Path(shutil.copy(model_file(), tmp_path))

    def edit(*_):
        config.write_text(json.dumps(json.loads(config.read_text()) | {"num_hidden_layers": 30}))

    with pytest.raises(v7xsim.InputError, match="changed while the study ran"):
        v7xsim.sweep(tiny({"model.config": config}), "seed=1,2", jobs=1, on_progress=edit)
