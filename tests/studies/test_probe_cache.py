"""A study's runs share the probes of a design, and give what each would alone."""

import json
from pathlib import Path

import pytest
from hypothesis import given
from random_runs import SPECULATIONS, TIERS, scenarios
from support import between, hw, model_file, poisson, seeded, tiny

import v7xsim
from v7xsim.experiments.executors import LocalExecutor
from v7xsim.experiments.tasks import Packer
from v7xsim.serving.runs.simulate import simulate
from v7xsim.timing.fast.probe import Prober
from v7xsim.timing.fast.probe_cache import ProbeCache

pytestmark = pytest.mark.own_probes
OTHER_WORK = poisson(9, 700, between(1, 16), between(1, 9)) | {"seed": 100, "scheduler.max_batch_size": 3}


def in_turn(executor, scenario):
    executor.submit(Packer().pack(scenario))
    task, reply = executor.next_finished()
    return task.unpack(reply) if isinstance(reply, bytes) else reply


@seeded(12)
@given(scenario=scenarios(fidelities=["fast"], speculations=SPECULATIONS, tiers=TIERS))
def test_other_work_before_a_run_leaves_no_trace_in_it(scenario):
    executor = LocalExecutor(1)
    in_turn(executor, v7xsim.load_scenario(scenario, OTHER_WORK))
    assert in_turn(executor, scenario) == in_turn(LocalExecutor(1), scenario)


@pytest.mark.parametrize(
    ("change", "probes_again"),
    [({"seed": 5}, False), ({"scheduler.max_batch_size": 7}, False), (hw(hbm__bank_bandwidth_gb_s=64), True)],
)
def test_only_another_design_is_probed_again(monkeypatch, change, probes_again):
    cache, measured, run = ProbeCache(), [], Prober._run
    design = {"parallel.data": 2, "speculation.drafter": model_file("small")}
    simulate(tiny(design), probes=cache.of(tiny(design), ()))
    monkeypatch.setattr(Prober, "_run", lambda *given, **named: measured.append(1) or run(*given, **named))
    simulate(tiny(design, change), probes=cache.of(tiny(design, change), ()))
    assert bool(measured) == probes_again


@pytest.mark.parametrize(
    "design",
    [
        hw(kernel__prefetch_mib=16),
        {"parallel.data": 2, "speculation.drafter": model_file("small")},
        {"model.config": model_file("moe"), "parallel.pipeline": 2},
    ],
    ids=["prefetch", "drafts", "experts"],
)
def test_a_run_is_the_same_if_it_remembers_no_probe(monkeypatch, design):
    scenario = tiny(design, poisson(6, 2000, between(1, 4000), between(2, 9)))
    remembering = simulate(scenario)
    monkeypatch.setattr(Prober, "_remembered", lambda prober, key, probe: probe())
    assert simulate(scenario) == remembering


def test_a_model_edited_under_the_same_name_is_another_design(tmp_path):
    config, path = json.loads(Path(model_file("dense")).read_text(encoding="utf-8")), tmp_path / "config.json"
    path.write_text(json.dumps(config), encoding="utf-8")
    executor, scenario = LocalExecutor(1), tiny({"model.config": str(path)})
    before = in_turn(executor, scenario)
    path.write_text(json.dumps(config | {"intermediate_size": 2 * config["intermediate_size"]}), encoding="utf-8")
    assert before != in_turn(executor, scenario) == in_turn(LocalExecutor(1), scenario)
