"""The speed-ups give what the plain loop gives."""

import numpy as np
import pytest
from hypothesis import given, reject
from hypothesis import strategies as st
from plain_loop import PLAIN, check_same
from pytest import approx
from random_runs import TIERS, scenarios
from small_models import CONFIGS, saved
from support import between, closed, hw, play, poisson, ready, seeded, tiny

from v7xsim import load_scenario
from v7xsim.errors import DoesNotFitError
from v7xsim.runtime.deployment import Deployment
from v7xsim.serving.results.step_table import StepTable
from v7xsim.serving.runs.run import Hooks
from v7xsim.serving.speedups import Speedups
from v7xsim.timing.fast.probe import Prober
from v7xsim.units import GB, MS, S


@seeded(40)
@given(scenarios(fidelities=["fast"], longest=100))
def test_with_every_speedup_off_the_plain_loop_gives_the_same_results(scenario):
    check_same(scenario, Speedups())


@seeded(25)
@given(name=st.sampled_from(sorted(CONFIGS)), scenario=scenarios(fidelities=["fast"], longest=100))
def test_speedups_match_the_plain_loop_for_every_kind_of_cache_and_state(tmp_path_factory, name, scenario):
    refused = {"hardware.kv.mirror": False} if name in ("linear", "mamba") else {}
    scenario = load_scenario(scenario, saved(tmp_path_factory.mktemp(name), CONFIGS[name]) | refused)
    try:
        Deployment(scenario)
    except DoesNotFitError:  # Not every split is allowed for every one of these models.
        reject()
    check_same(scenario, Speedups())


@pytest.mark.parametrize("name", ["chunked", "compressed", "linear"])
@pytest.mark.parametrize("policy", ["paged", "two-buffer"])
def test_speedups_match_the_plain_loop_in_long_decodes_of_unusual_attention(tmp_path, name, policy):
    load = closed(8, between(1, 64), between(20, 120), concurrency=4)
    check_same(tiny(saved(tmp_path, CONFIGS[name]), load, hw(kv__policy=policy)), Speedups())


@pytest.mark.parametrize("off", Speedups._fields)
def test_each_speedup_can_be_switched_off_alone(off):
    scenario = tiny(closed(12, between(1, 64), between(50, 400), concurrency=5), hw(kv__policy="paged"))
    check_same(scenario, Speedups(**{off: False}))


FLEETS = {
    "pairs of a v7x": {"parallel.tensor": 2, "parallel.data": 4},
    "nodes with an engine": {
        "hardware.preset": "h100",
        "engine.preset": "vllm",
        "parallel.tensor": 4,
        "parallel.data": 5,
    }
    | hw(cluster__nodes=3),
    "single chips that heat up": {"parallel.data": 3} | hw(thermal__time_constant_s=0.2, thermal__coolant_c=66),
}


@pytest.mark.parametrize("fleet", FLEETS)
@pytest.mark.parametrize("load", ["open", "closed"])
def test_speedups_match_the_plain_loop_with_many_replicas(fleet, load):
    lengths = between(1, 300), between(2, 200)
    requests = poisson(40, 150, *lengths) if load == "open" else closed(40, *lengths, concurrency=7)
    check_same(tiny(FLEETS[fleet], requests), Speedups())


@pytest.mark.parametrize("engine", ["none", "vllm"])
@pytest.mark.parametrize("model", ["dense", "averaged"])
def test_speedups_match_the_plain_loop_when_hand_overs_interrupt_series_of_decodes(model, engine):
    sides = {f"parallel.{side}": {"tensor": 2, "data": 2} for side in ("prefill", "decode")}
    design = {"hardware.preset": "h100", "engine.preset": engine, "scheduler.policy": "disaggregated"} | sides
    load = poisson(30, 300, between(100, 3000), between(2, 100))
    check_same(tiny(design, hw(topology__link_scale=0.05), load, model=model), Speedups())


PIPELINES = {
    "paged KV and host time": {"hardware.preset": "h100", "engine.preset": "vllm", "parallel.tensor": 2},
    "KV copies that compete with steps": hw(hbm__copy_bandwidth_gb_s=1),
    "a power limit": {"hardware.preset": "h100"} | hw(power__limit_w=170, power__limit_window_ms=0.05),
    "chips that heat up": hw(thermal__time_constant_s=0.02, thermal__coolant_c=66),
}


@pytest.mark.parametrize("pipeline", PIPELINES)
def test_a_booked_pipeline_matches_the_plain_loop(pipeline):
    load = poisson(12, 150, between(1, 300), between(2, 100))
    check_same(tiny(PIPELINES[pipeline], {"parallel.pipeline": 4}, load, model="deep"), Speedups())


TWO_STAGES = {"tensor": 2, "pipeline": 2}
DISAGGREGATED_PIPELINES = {
    "hardware.preset": "h100",
    "scheduler.policy": "disaggregated",
    "parallel.prefill": TWO_STAGES,
    "parallel.decode": TWO_STAGES,
}
PIPELINES_WITH_TRANSFERS = {
    "hand-overs": DISAGGREGATED_PIPELINES,
    "KV by layer and host time": DISAGGREGATED_PIPELINES
    | {"parallel.kv_transfer": "layered", "engine.step_us": 400, "engine.scheduling": "overlapped"},
    "a power limit": DISAGGREGATED_PIPELINES | hw(power__limit_w=170, power__limit_window_ms=0.05),
    "memory errors": DISAGGREGATED_PIPELINES | hw(hbm__ecc="retry", hbm__error_rate_per_bit=1e-7),
    "long sends": {"hardware.preset": "h100", "parallel.tensor": 2, "parallel.pipeline": 4},
}


@pytest.mark.parametrize("pipeline", PIPELINES_WITH_TRANSFERS)
def test_a_booked_pipeline_matches_the_plain_loop_when_transfers_delay_its_steps(pipeline):
    load = poisson(20, 500, between(10, 2000), between(2, 60))
    scenario = tiny(PIPELINES_WITH_TRANSFERS[pipeline], hw(topology__link_scale=0.02), load, model="averaged")
    check_same(scenario, Speedups())


def events_for_each_step(scenario):
    played = ready(scenario)
    events, step = [], played.env.step
    played.env.step = lambda: events.append(step())
    played.play()
    return len(events) / played.metrics.steps


FOUR_STAGES = {"hardware.preset": "h100", "parallel.pipeline": 4}


@pytest.mark.parametrize("design", [FOUR_STAGES, DISAGGREGATED_PIPELINES], ids=["alone", "disaggregated"])
def test_a_pipelines_step_takes_about_one_event(design):
    assert 0.5 < events_for_each_step(tiny(design, closed(8, 16, 400), model="deep")) < 1.5


def test_a_lone_request_in_a_pipeline_does_not_wake_its_idle_loops():
    assert events_for_each_step(tiny(FOUR_STAGES, closed(1, 16, 400), model="deep")) < 0.1


def test_an_idle_loop_takes_a_request_that_the_last_batch_left_out():
    steps = []
    load = poisson(2, 0.1, 64, 2) | {"scheduler.max_batch_tokens": 16}
    play(tiny(FOUR_STAGES, load, model="deep"), Hooks(None, steps.append))
    # The second request finds all four loops idle. Its prompt has four chunks, and its second token takes one step.
    assert len(steps) == 10 and len({step.start_ps for step in steps[5:9]}) == 1


@pytest.mark.parametrize(
    "design",
    [
        {},
        {"hardware.preset": "h100", "engine.preset": "vllm", "scheduler.policy": "disaggregated"},
        {"hardware.preset": "h100", "parallel.tensor": 2, "parallel.expert": 2, "parallel.attention": "data"},
    ],
    ids=["resizes", "interrupted series", "ranks"],
)
def test_the_table_of_steps_matches_the_steps_that_are_reported_one_by_one(design):
    rows, tables = [], []
    hooks = Hooks(on_step=lambda step: rows.append(step.row()), on_step_table=tables.append)
    model = "moe" if "parallel.expert" in design else "dense"
    play(tiny(design, poisson(20, 100, between(1, 900), between(2, 200)), model=model), hooks)
    table = StepTable._make(map(np.concatenate, zip(*tables, strict=True)))
    figures = table.number, table.group, table.start_ps / S, table.time_ps / MS, table.decodes, table.prefills
    assert np.column_stack([*figures, table.prefill_tokens, table.kv_bytes / GB, table.causes_ps / MS]) == approx(
        np.array([[*row[:-1], *row.causes_ms.values()] for row in rows]), rel=1e-9, abs=1e-9
    )
    assert table.gap_causes_ps.sum(axis=1) == approx(table.time_ps)


def test_speedups_match_the_plain_loop_with_data_parallel_attention():
    split = {"parallel.tensor": 2, "parallel.expert": 2, "parallel.attention": "data", "parallel.data": 2}
    check_same(tiny({"hardware.preset": "h100"}, split, poisson(12, 2000), model="moe"), Speedups())


def test_replicas_share_probes_and_do_not_interrupt_each_others_fast_forward():
    def effort(replicas):
        fleet = {"hardware.preset": "h100", "parallel.tensor": 2, "parallel.data": replicas}
        ends = set()
        hooks = Hooks(on_step=lambda step: ends.add((step.group, played.env.now)))
        played = ready(tiny(fleet, poisson(replicas, 1000, 64, 500)), hooks)
        played.play()
        return len(played.metrics.entries), len(ends)

    (entries, _), (more_entries, timeouts) = effort(1), effort(4)
    assert more_entries < 1.2 * entries and timeouts < 4 * 20


def test_fast_forward_takes_many_steps_at_once():
    def timeouts(speedups):
        times = set()
        played = ready(
            tiny(closed(1, 1, 1000), hw(kv__policy="paged")),
            Hooks(on_step=lambda _: times.add(played.env.now)),
            speedups,
        )
        played.play()
        return len(times)

    assert timeouts(Speedups()) < 20 and timeouts(PLAIN) == 1000


@seeded(20)
@given(scenarios(fidelities=["fast"], longest=60, tiers=TIERS[1:]))
def test_speedups_match_the_plain_loop_with_kv_tiers(scenario):
    check_same(scenario, Speedups())


@pytest.mark.parametrize("model", ["deep", "moe"])
def test_the_like_stages_of_pipelines_share_probes_and_each_count_the_bytes_of_their_own_links(model, monkeypatch):
    split = {"hardware.preset": "h100", "parallel.tensor": 2, "parallel.pipeline": 2, "parallel.data": 2}
    scenario = tiny(split, poisson(7, 1e5, between(1, 300), between(2, 9)), model=model)
    check_same(scenario, Speedups())
    probed_chips, measure = set(), Prober._measure

    def noting_chips(prober, *arguments):
        probed_chips.add(prober.program.stage.chips)
        return measure(prober, *arguments)

    monkeypatch.setattr(Prober, "_measure", noting_chips)
    play(scenario)
    assert probed_chips == {(0, 1)}


def test_the_like_stages_of_pipelines_share_the_probes_of_the_hosts_lag(monkeypatch):
    split = {"hardware.preset": "h100", "engine.preset": "sglang", "parallel.tensor": 2, "parallel.pipeline": 2}
    scenario = tiny(split, poisson(7, 1e5, between(1, 300), between(2, 9)), model="deep")
    check_same(scenario, Speedups())
    probed_chips, ends_ps = set(), Prober._ends_ps

    def noting_chips(prober, *arguments):
        probed_chips.add(prober.program.stage.chips)
        return ends_ps(prober, *arguments)

    monkeypatch.setattr(Prober, "_ends_ps", noting_chips)
    play(scenario, probes={})
    assert probed_chips == {(0, 1)}


def test_replicas_that_share_probes_each_count_the_bytes_of_their_own_host():
    played = play(
        tiny(closed(2), hw(cluster__nodes=2, host__forwarding_gb_s=100), {"parallel.tensor": 8, "parallel.data": 2})
    )
    played.zones.flush()
    counters = played.metrics.statistics.counters(played.metrics.entries, "decode")
    first, second = (counters["link", host, host] for host in ("host of node 0", "host of node 1"))
    assert first == approx(second) and first > 0
