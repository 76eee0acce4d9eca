"""One process, several, and a Dask cluster on loopback: the same table, whatever dies on the way."""

import itertools
import json
import math
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import closing
from dataclasses import replace
from unittest.mock import Mock

import psutil
import pytest
from support import model_file, tiny

import v7xsim
from v7xsim.config.loading import scenario_toml
from v7xsim.experiments import cluster as dask_executor
from v7xsim.experiments import executors
from v7xsim.experiments.pool import Pool
from v7xsim.experiments.tasks import Packer, perform_here, perform_on_worker
from v7xsim.timing.fast.probe_cache import ProbeCache

# At one point of the sweep, a file called `die` kills the process once, and one called `wait` holds it up.
PLUGIN = """
import os, pathlib, time
import v7xsim

@v7xsim.register("scheduler", "fragile")
class Fragile:
    def schedule(self, queues, batch):
        die, wait = (pathlib.Path(__file__).with_name(name) for name in ("die", "wait"))
        if batch.budget == 48:
            if die.exists():
                die.unlink()
                os._exit(1)
            while wait.exists():
                time.sleep(0.05)
        for request in [*queues.running, *queues.waiting]:
            batch.add(request)
"""
VARY = "scheduler.max_batch_tokens=16,32,48,64"


@pytest.fixture
def scenario(tmp_path):
    """It needs a trace, a model's folder and a plugin. The trace names no unit, so that a warning has its path."""
    inputs = tmp_path / "entrées"
    (inputs / "my-model").mkdir(parents=True)
    shutil.copy(model_file(), inputs / "my-model" / "config.json")
    (inputs / "trace.csv").write_text("timestamp,prompt_tokens,output_tokens\n0,70,4\n0.001,30,6\n0.002,90,3\n")
    (tmp_path / "fragile.py").write_text(PLUGIN)
    v7xsim.load_plugin(tmp_path / "fragile.py")
    files = {"model.config": inputs / "my-model", "workload": {"kind": "trace", "path": inputs / "trace.csv"}}
    return v7xsim.load_scenario(None, files | {"scheduler.policy": "fragile", "parallel.tensor": 2})


@pytest.fixture
def expected(scenario):
    return v7xsim.sweep(scenario, VARY, jobs=1).to_dict()


@pytest.fixture
def address(tmp_path):
    distributed = pytest.importorskip("distributed", reason='needs Dask: pip install -e ".[cluster]"')
    unserved = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    worker = {
        "cls": distributed.Nanny,
        "options": {"host": "127.0.0.1", "nthreads": 1, "local_directory": str(tmp_path)} | unserved,
    }
    scheduler = {"cls": distributed.Scheduler, "options": {"host": "127.0.0.1", "port": 0} | unserved}
    with distributed.SpecCluster({"a": worker, "b": worker}, scheduler) as cluster:
        yield cluster.scheduler_address


def test_two_jobs_give_the_same_table_though_a_worker_dies(scenario, expected, tmp_path, caplog):
    (tmp_path / "die").touch()
    assert v7xsim.sweep(scenario, VARY, jobs=2).to_dict() == expected
    assert "A worker died" in caplog.text


@pytest.mark.parametrize(
    ("jobs", "changes", "worth_workers_s", "runs_here"),
    [
        (None, {}, math.inf, 3),
        (None, {}, 0, 1),  # the first run shows that the others are worth workers
        (2, {}, math.inf, 0),
        (None, {"fidelity": "event"}, math.inf, 0),
        (None, {"workload.requests": 5_000}, math.inf, 0),
        (None, {"workload": {"kind": "poisson", "duration_s": 1}}, math.inf, 0),
    ],
)
def test_workers_start_only_if_they_are_asked_for_or_save_time(jobs, changes, worth_workers_s, runs_here, monkeypatch):
    pool, here = Mock(is_started=False), Mock()
    pool.submit.side_effect = lambda task: setattr(pool, "is_started", True)
    for name, value in {"Pool": Mock(return_value=pool), "perform_here": here, "cores": lambda: 2}.items():
        monkeypatch.setattr(executors, name, value)
    monkeypatch.setattr(executors, "WORTH_WORKERS_S", worth_workers_s)
    monkeypatch.setattr(executors, "time", Mock(monotonic=itertools.count().__next__))
    executor = executors.LocalExecutor(jobs)
    for seed in range(3):
        executor.submit(Packer().pack(tiny(changes, {"seed": seed})))
    for _ in range(3):
        executor.next_finished()
    assert (here.call_count, pool.submit.call_count) == (runs_here, 3 - runs_here)


def test_a_cluster_gives_the_same_table_though_a_worker_dies(scenario, expected, tmp_path, address):
    (tmp_path / "die").touch()
    assert v7xsim.sweep(scenario, VARY, cluster=address).to_dict() == expected
    assert not (tmp_path / "die").exists()


def test_a_worker_needs_nothing_from_the_disk(scenario, tmp_path):
    task = Packer().pack(scenario)
    expected = task.unpack(perform_here(task, ProbeCache()))
    contents = [(tmp_path / file.path).read_bytes() for file in task.files]
    shutil.rmtree(tmp_path / "entrées")
    (tmp_path / "fragile.py").unlink()
    v7xsim.register("scheduler", "fragile")(lambda: None)
    assert task.unpack(perform_on_worker(task, *contents)) == expected
    assert expected.model == "my-model" and any("entrées" in warning for warning in expected.warnings)


def test_a_worker_of_another_version_refuses(scenario):
    with pytest.raises(v7xsim.InputError, match="Install the same on both"):
        perform_on_worker(replace(Packer().pack(scenario), build="0.0.1"))


def test_a_killed_command_resumes_to_the_same_table(scenario, expected, tmp_path, own_cache, command, caplog):
    (tmp_path / "mine.toml").write_text(scenario_toml(scenario), encoding="utf-8")
    (tmp_path / "wait").touch()
    arguments = ["sweep", tmp_path / "mine.toml", "--vary", VARY, "--plugin", tmp_path / "fragile.py", "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen([sys.executable, "-m", "v7xsim", *arguments, "--jobs", "2"], **pipes) as process:
        try:
            deadline_s = time.monotonic() + 120
            while len(list(own_cache.glob("*/runs/[!.]*"))) < 3 and process.poll() is None:
                assert time.monotonic() < deadline_s
                time.sleep(0.05)
            process.kill()
            process.communicate(timeout=60)  # the workers hold this pipe, so it closes only once they have gone too
        finally:
            (tmp_path / "wait").unlink()
            process.kill()
    _, output, _ = command(*arguments)
    assert json.loads(output) == expected
    assert "Reused 3 saved runs, and simulated 1" in caplog.text


def sweep_command(scenario, tmp_path):
    (tmp_path / "mine.toml").write_text(scenario_toml(scenario), encoding="utf-8")
    arguments = [tmp_path / "mine.toml", "--vary", VARY, "--plugin", tmp_path / "fragile.py", "--json", "--jobs", "2"]
    return [sys.executable, "-m", "v7xsim", "sweep", *arguments]


@pytest.mark.skipif(os.name != "posix", reason="needs Unix signals: run it on Linux or in WSL")
@pytest.mark.parametrize("moment", ["starting", "working"])
def test_ctrl_c_ends_the_workers_quietly(scenario, tmp_path, own_cache, moment):
    def has_come():
        if moment == "working":
            return len(list(own_cache.glob("*/runs/[!.]*"))) == 3
        return any("--process-name" in child.cmdline() for child in process.children())

    (tmp_path / "wait").touch()
    options = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with psutil.Popen(sweep_command(scenario, tmp_path), **options, **pipes) as process:
        try:
            while not has_come():
                assert process.poll() is None
                time.sleep(0.02)
            os.killpg(process.pid, signal.SIGINT)  # as a terminal does
            output, _ = process.communicate(timeout=60)  # the workers hold this pipe too
        finally:
            (tmp_path / "wait").unlink()
    assert process.returncode == 130
    assert output.endswith("Interrupted: Earlier results are untouched.\n")
    assert "Traceback" not in output and "Warning" not in output and "died" not in output


def test_what_a_plugin_prints_on_a_worker_does_not_spoil_the_json(scenario, tmp_path):
    talking = PLUGIN.replace("for request in", "print('planning')\n        for request in")
    (tmp_path / "fragile.py").write_text(talking)
    ended = subprocess.run(sweep_command(scenario, tmp_path), capture_output=True, text=True, timeout=120)
    assert len(json.loads(ended.stdout)["points"]) == 4
    assert "planning" in ended.stderr


def test_workers_that_keep_dying_end_the_study():
    with closing(Pool(1, os._exit)) as pool, pytest.raises(v7xsim.InputError, match="Workers keep dying"):
        pool.submit(1)
        pool.next_finished()


def test_a_script_needs_no_main_guard_and_its_own_policy_travels(tmp_path):
    script = f"""
import v7xsim

@v7xsim.register("placement", "mine")
def mine(hbm):
    return {{"weights": [7]}}

changes = {{"model.config": {model_file()!r}, "workload.requests": 1, "hardware.hbm.placement": "mine"}}
sweep = v7xsim.sweep(v7xsim.load_scenario(None, changes), {{"seed": [1, 2]}}, jobs=2)
print([point.result.bottleneck.resource for point in sweep.points])
"""
    (tmp_path / "script.py").write_text(script, encoding="utf-8")
    ended = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=120)
    assert (ended.stdout.strip(), ended.stderr) == ("['bank 7', 'bank 7']", "")


def test_an_address_with_no_scheduler_is_bad_input(scenario, monkeypatch):
    pytest.importorskip("distributed", reason='needs Dask: pip install -e ".[cluster]"')
    monkeypatch.setattr(dask_executor, "CONNECT_S", 0.2)
    with socket.socket() as unanswered, pytest.raises(v7xsim.InputError, match="No Dask scheduler answers"):
        unanswered.bind(("127.0.0.1", 0))
        v7xsim.sweep(scenario, VARY, cluster=f"tcp://127.0.0.1:{unanswered.getsockname()[1]}")


def test_without_dask_the_message_names_the_extra(scenario, monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(v7xsim.InputError, match=r'pip install "\.\[cluster\]"'):
        v7xsim.sweep(scenario, VARY, cluster="never used")
