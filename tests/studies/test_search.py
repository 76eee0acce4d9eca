"""`search`, against exhaustive sweeps and sums by hand."""

import itertools
import json
import math
import shlex
from types import SimpleNamespace

import pytest
from pytest import approx
from support import STEP_WEIGHTS, between, closed, hw, kv_room, model_file, poisson, tiny, trace

import v7xsim
from v7xsim import InputError
from v7xsim.config.loading import scenario_toml
from v7xsim.config.tables import parse_assignment
from v7xsim.metrics.goals import read_metric
from v7xsim.studies.search.explore import Explorer
from v7xsim.studies.search.objective import Evaluation
from v7xsim.studies.search.short_runs import SHORT_REQUESTS, short_run
from v7xsim.studies.search.space import DesignOption, Dimension, Space
from v7xsim.studies.search.static_estimate import StaticEstimate, WorkloadSummary

BANK, ARRAYS, PRICE, ITL = (
    "hardware.hbm.bank_bandwidth_gb_s",
    "hardware.tensorcore.arrays",
    "cost.usd_per_hour",
    "itl_ms.p99",
)
SMALL = closed(4, 32, 4, concurrency=2)
WIDE = {"parallel.tensor": 4, "parallel.attention": "data"}
QUICK = {"jobs": 1, "seeds": 0, "samples": 0}


def search(scenario, vary=None, **options):
    return v7xsim.search(scenario, vary, **QUICK | options)


@pytest.fixture
def saved(tmp_path):
    def save(*changes):
        (tmp_path / "tiny.toml").write_text(scenario_toml(tiny(*changes)), encoding="utf-8")
        return tmp_path / "tiny.toml"

    return save


def test_a_search_finds_a_sweeps_best_in_a_third_of_the_runs():
    grid = {BANK: [32, 64, 128, 256, 512, 1024], ARRAYS: [1, 2, 4, 8, 16, 32], "parallel.tensor": [1, 2, 4, 8]}
    scenario, metric = tiny(SMALL), "throughput.output_tokens_per_s"
    runs = [point.result for point in v7xsim.sweep(scenario, grid, jobs=1).points]
    within = [read_metric(run, metric) for run in runs if run.cost.usd_per_hour < 3 and run.cost.watts < 1200]
    assert max(within) < max(read_metric(run, metric) for run in runs)
    found = v7xsim.search(scenario, grid, maximise=metric, slo=[f"{PRICE}<3", "cost.watts<1200"], jobs=1)
    assert found.best.result.throughput.output_tokens_per_s >= 0.97 * max(within)
    assert found.runs <= len(runs) / 3 and found.best.fresh_seeds == 3
    assert found.ruled_out["their cost per hour is past its limit"] >= len(runs) / 4


@pytest.mark.parametrize("seed", range(3))
def test_the_optimiser_finds_the_best_of_1728_designs_far_sooner_than_random_choice(seed):
    # Minimise x·y²·z³ over 1 to 12 each, subject to x·y·z ≥ 200. The best is 12·9²·2³.
    space = Space([Dimension([DesignOption("", {key: value}) for value in range(1, 13)]) for key in "xyz"])

    def evaluation(design):
        x, y, z = (index + 1 for index in design)
        margin = math.log(200 / (x * y * z))
        return Evaluation(design, None, None, (margin,), ("missed",) if margin > 0 else (), x * y**2 * z**3)

    table = {design: evaluation(design) for design in itertools.product(range(12), repeat=3)}
    no_bounds = SimpleNamespace(
        **{"is_hopeless": False, "is_complete": True, "knows_the_objective": False, "prices": []},
        open_count=len(table),
        is_open=lambda *_: True,
        open_designs=lambda *_: list(table),
        signed_bound=lambda _: -math.inf,
        effort=lambda _: 1.0,
        features=space.features,
    )
    explorer = Explorer(
        space, no_bounds, lambda its: [table[it] for it in its], most_runs=18, margin_count=1, seed=seed
    )
    explorer.explore()
    near_best = {
        design for design, each in table.items() if each.meets and each.signed_objective <= 1.25 * 12 * 9**2 * 2**3
    }
    assert 18 * len(near_best) / len(table) < 0.06  # the chance that 18 random designs include one of them
    assert near_best & {each.design for each in explorer.evaluations}


def test_the_cheapest_banks_are_the_slowest_that_can_stream_the_weights_in_time(command, saved, tmp_path, caplog):
    # A step reads the weights once from one bank, so this target needs 100 GB/s, and a little more for all else.
    limit_ms = 2 * STEP_WEIGHTS / 100e6
    arguments = "search", saved(SMALL), "--minimise", PRICE, "--slo", f"itl_ms.p50<{limit_ms}", "--jobs", 1
    arguments += "--vary", f"{BANK}=32,64,96,160,256", "--out", tmp_path / "out"
    status, printed, _ = command(*arguments, "--json")
    found = json.loads(printed)
    assert status == 0 and found["best"]["values"] == {BANK: 160}
    assert found["ruled_out"]["even at best, their ITL P50 misses the target"] == 3 and len(found["tried"]) == 2
    assert "higher" in found["runners_up"][0]["reason"] and found["robustness"]["rival"] == "bank_bandwidth_gb_s = 256"
    assert v7xsim.simulate(tmp_path / "out" / "best.toml").to_dict() == found["best"]["result"]
    _, printed, _ = command(*arguments)
    assert (
        "bank_bandwidth_gb_s = 160" in printed and f"Reused {found['runs']} saved runs, and simulated 0" in caplog.text
    )


@pytest.mark.parametrize("model", ["dense", "moe"])
@pytest.mark.parametrize(
    "split", [{}, {"parallel.tensor": 2, "parallel.pipeline": 2}, {"scheduler.policy": "disaggregated"}, WIDE]
)
def test_no_run_beats_the_bounds_that_rule_designs_out(model, split):
    scenario = tiny(poisson(6, 100, prompt=700, output=3), split, model=model)
    estimate, run = (
        StaticEstimate.of(scenario, WorkloadSummary.of(scenario.workload, 0, bounds_throughput=True), with_fabric=True),
        v7xsim.simulate(scenario),
    )
    for metric in (PRICE, "chips_used", "cost.watts", "fabric.ports", "itl_ms.p50", "ttft_ms.p99", "ttft_ms.mean"):
        low, high = estimate.span(metric)
        assert 0 < low * (1 - 1e-9) <= read_metric(run, metric) <= high * (1 + 1e-9), metric
    assert 0 < estimate.span("cost.usd_per_million_tokens")[0] <= run.cost.usd_per_million_tokens
    assert read_metric(run, "tokens_per_s_per_chip") <= estimate.span("tokens_per_s_per_chip")[1] < 1e6


def test_a_model_with_experts_is_also_tried_with_data_parallel_attention():
    vary = {"scheduler.max_batch_size": [2], "scheduler.max_batch_tokens": [64]}
    found = search(tiny(SMALL, hw(topology__chips=2), model="moe"), vary, deployment=True, minimise=ITL)
    assert {each.name.partition("64, ")[2] for each in found.tried} == {
        "one chip",
        "data 2",
        "pipeline 2",
        "tensor 2",
        "tensor 2 (expert 2)",
        "tensor 2 (expert 2, data-parallel attention)",
        "prefill on one chip and decode on one chip",
    }
    assert all(each.meets for each in found.tried)


def test_limits_that_never_bind_take_one_place_on_the_front():
    found = search(tiny(SMALL), {"scheduler.max_batch_size": [8, 2, 4]}, minimise=ITL, seeds=2)
    assert (len(found.front), found.runners_up, found.runs) == (1, [], 3 + 2)


def test_drafts_are_searched_where_their_acceptance_is_stated_and_no_bound_rules_out_their_gain():
    drafts = {"speculation": {"drafter": model_file(), "draft_tokens": 2, "acceptance_length": 3}}
    vary = {"parallel.tensor": [1], "scheduler.max_batch_size": [1], "scheduler.max_batch_tokens": [64]}
    scenario = tiny(closed(1, 8, 61), drafts)
    found = search(scenario, vary, deployment=True, minimise="tpot_ms.mean")
    assert sorted(each.values["speculation.draft_tokens"] for each in found.tried) == [0, 1, 2, 3, 5]
    for each in found.tried:
        design = v7xsim.load_scenario(scenario, each.values)
        least_ms, _ = StaticEstimate.of(design, WorkloadSummary.of(design.workload, 0), with_fabric=False).span(
            "tpot_ms.mean"
        )
        assert least_ms <= each.metrics["tpot_ms.mean"].mean
    unstated = v7xsim.load_scenario(scenario, {"speculation.acceptance_length": None})
    assert search(unstated, vary, deployment=True, minimise="tpot_ms.mean").designs == 1


def test_without_vary_it_searches_the_deployment_and_an_overloaded_one_never_wins():
    # One chip needs 2 × 32.5M weights / 128 GB/s = 0.5 ms for a step of any size, and 0.13 ms more for 256 tokens.
    scenario = tiny(poisson(60, 6000, prompt=256, output=1), hw(topology__chips=4))
    found = search(scenario, minimise="chips_used", runs=24)
    assert found.best.result.chips_used > 1 and found.best.result.overloaded is False
    assert v7xsim.simulate(v7xsim.load_scenario(scenario, found.best.values)).ttft_ms == found.best.result.ttft_ms
    assert found.runs <= 24 < found.designs


def test_hardware_and_deployment_are_searched_together_and_a_varied_key_replaces_its_dimension():
    vary = {"hardware.topology.chips": [1, 2], "scheduler.max_batch_size": [2]}
    found = search(tiny(SMALL), vary, deployment=True, minimise="itl_ms.p50", runs=12)
    assert found.best.result.chips_used == 2 and found.best.result.scenario.scheduler.max_batch_size == 2


def test_targets_that_nothing_meets_get_the_nearest_miss_and_its_bottleneck(command, saved, tmp_path):
    search(tiny(SMALL), {BANK: [32, 64]}, minimise=PRICE, out=tmp_path)
    assert (tmp_path / "best.toml").exists()
    arguments = "--slo", f"{ITL}<0.001", "--vary", f"{BANK}=32,128,64", "--jobs", 1, "--out", tmp_path
    status, printed, _ = command("search", saved(SMALL), "--minimise", PRICE, *arguments)
    assert status == 1 and "nearest is bank_bandwidth_gb_s = 128" in " ".join(printed.split())
    assert "bottleneck is bank 4" in " ".join(printed.split())
    assert (tmp_path / "nearest.toml").exists() and not (tmp_path / "best.toml").exists()


def test_a_space_in_which_nothing_fits_names_what_comes_nearest(command, saved, tmp_path):
    arguments = "--vary", "hardware.hbm.bank_capacity_gb=0.01,0.03,0.02", "--set", "hardware.hbm.workspace_gb=0"
    status, printed, _ = command("search", saved(SMALL), "--minimise", PRICE, *arguments, "--json", "--out", tmp_path)
    found = json.loads(printed)
    assert (status, found["best"], found["runs"]) == (1, None, 0)
    assert list(found["nearest"]["values"].values()) == [0.03] and "do not fit" in found["nearest"]["reason"]


@pytest.mark.parametrize("copies", [[9, 16, 32], [32, 16, 9], [16, 9, 32]])
def test_of_splits_that_need_too_many_chips_the_smallest_is_the_nearest(copies):
    found = search(tiny(SMALL), {"parallel.data": copies}, minimise=ITL)
    assert found.best is None and found.nearest.values == {"parallel.data": 9}


@pytest.mark.parametrize("slo", [[], [f"{ITL}<1e-9"]])
def test_no_design_counts_as_both_tried_and_ruled_out(slo):
    found = search(tiny(SMALL), {BANK: [1, 2, 4, 8, 1024]}, minimise=ITL, slo=slo)
    assert len(found.tried) + sum(found.ruled_out.values()) == 5


def test_a_search_that_tried_every_graph_does_not_ask_for_more_runs():
    found = search(tiny(SMALL, {"parallel.tensor": 8}), ports=3, minimise="itl_ms.p50", runs=6)
    assert len(found.tried) == found.designs and "raise --runs" not in found._repr_html_()


@pytest.mark.parametrize("slo", [[], [f"{PRICE}<100"]])
def test_the_report_speaks_of_targets_only_if_there_are_some(slo, tmp_path):
    search(tiny(SMALL), {BANK: [64, 128]}, minimise=ITL, slo=slo, samples=1, out=tmp_path)
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert ("meets the targets in 1" in page) == ("Dashed lines are targets" in page) == bool(slo)
    assert ("serves this workload in 1" in page) != bool(slo)


def test_a_vast_space_gets_a_budget_and_says_so():
    vary = [f"{BANK}=32..1024:1000", "engine.step_us=0..100:1000", "hardware.kernel.gemm_us=0..5:1000"]
    found = search(tiny(SMALL), vary, minimise=ITL, runs=9)
    assert (found.designs, found.runs, found.ending) == (10**9, 9, "budget") and "raise --runs" in found._repr_html_()


def test_progress_is_reported_while_designs_are_still_screened():
    reports = []
    search(tiny(SMALL), {BANK: [64, 128]}, minimise=ITL, runs=5, on_progress=lambda *counts: reports.append(counts))
    assert reports == [(0, 5), (0, 5), (1, 5), (2, 5)]


def test_the_answer_does_not_depend_on_the_workers():
    vary = {BANK: list(range(32, 400, 16)), ARRAYS: [1, 2, 4]}
    one, two = (search(tiny(SMALL), vary, minimise=ITL, slo=f"{PRICE}<0.85", runs=12, jobs=jobs) for jobs in (1, 2))
    assert one.to_dict() == two.to_dict()


def test_a_winner_that_rests_on_an_assumption_is_called_out():
    # Twice the arrays cost 0.131 × 0.5 = $0.066, and 192 GB/s more on 8 banks 1.5 × 0.05 = $0.077: either may be less.
    vary = {(ARRAYS, BANK): [(8, 128), (4, 320)]}
    close = search(tiny(SMALL), vary, minimise=PRICE, samples=12).robustness
    clear = search(tiny(SMALL), {ARRAYS: [4, 128]}, minimise=PRICE, samples=12).robustness
    assert 0 < close.beaten_in < 12 and clear.beaten_in == 0 and clear.meets_in == 12


def test_a_long_trace_is_tried_on_its_busiest_part_and_the_winner_on_all_of_it():
    # 10 requests a second, but for a burst of 1,000 a second after 100 s.
    times_s = [at / 10 for at in range(1000)] + [100 + at / 1000 for at in range(SHORT_REQUESTS + 1)]
    times_s += [101 + at / 10 for at in range(300)]
    scenario = tiny(trace(*((time_s, 8, 1) for time_s in times_s)))
    assert short_run(scenario).changes == {"workload.requests": SHORT_REQUESTS, "workload.start_s": approx(100)}
    found = search(scenario, {"parallel.data": [1, 2, 4]}, minimise="cost.usd_per_million_tokens", seeds=None)
    assert found.best.values == {"parallel.data": 1} and found.best.result.requests.total == len(times_s)
    assert (found.short_runs, found.runs) == (3, 5)


def test_an_overload_that_only_a_full_run_shows_sends_the_search_on():
    # At 1% above what one chip serves, the last of n requests waits about n / 100 service times.
    service_ms = v7xsim.simulate(tiny(closed(1, 8, 2))).e2e_ms.mean
    scenario = tiny(poisson(6000, 1010 / service_ms, prompt=8, output=2), {"scheduler.max_batch_size": 1})
    scenario = v7xsim.load_scenario(scenario, {"workload.kind": "gamma", "workload.cv": 0})
    vary = {"parallel.data": [1, 2, 3], "hardware.hbm.workspace_gb": [1, 1.1, 1.2, 1.3, 1.4, 1.5]}
    found = search(scenario, vary, minimise="chips_used", slo=f"ttft_ms.p99<{40 * service_ms}", runs=20)
    full_runs = [(each.values["parallel.data"], each.meets) for each in found.tried if not each.is_short]
    assert full_runs == [(2, True), (1, False)]


def test_a_design_that_met_the_targets_by_luck_gives_way():
    scenario = tiny(closed(1, {"kind": "uniform", "min": 10, "max": 2000}, 2))
    ttft = {seed: v7xsim.simulate(v7xsim.load_scenario(scenario, {"seed": seed})).ttft_ms.max for seed in range(12)}
    lucky = next(seed for seed in range(9) if all(ttft[seed] < 0.9 * ttft[seed + step] for step in (1, 2, 3)))
    scenario, slo = v7xsim.load_scenario(scenario, {"seed": lucky}), f"ttft_ms.max<{1.01 * ttft[lucky]}"
    vary = {(BANK, ARRAYS): [(128, 4), (4096, 128)]}
    assert search(scenario, vary, minimise=PRICE, slo=slo).best.values[BANK] == 128
    found = search(scenario, vary, minimise=PRICE, slo=slo, seeds=3)
    assert found.best.values[BANK] == 4096 and found.runners_up[0].reason.startswith("on fresh seeds")


def test_graphs_keep_to_the_ports_and_the_budget_and_are_saved_beside_the_ring_tree(tmp_path):
    scenario = tiny(SMALL, {"parallel.tensor": 8})
    found = search(scenario, ports=3, link_gb_s=30, minimise="itl_ms.p50", out=tmp_path)
    graphs = {each.name: each for each in found.graphs}
    assert {"hypercube", "ring", "switch", "ring-tree"} < graphs.keys() and "full mesh" not in graphs
    assert [each.bound_ms for each in found.graphs] == approx(sorted(each.bound_ms for each in found.graphs), rel=0.01)
    assert graphs["hypercube"].mean_hops == approx(12 / 7) and graphs["ring-tree"].is_simulated
    simulated = [each for each in found.graphs if each.is_simulated]
    assert len(simulated) == 5 == len(list(tmp_path.glob("topology-*.png")))
    for path in tmp_path.glob("topology-*.toml"):
        fabric = v7xsim.simulate(path).fabric
        assert fabric.ports <= 3 * 8 and fabric.chip_bandwidth_gb_s <= 30 + 1e-9
    assert found.best.result.itl_ms.p50 < graphs["ring-tree"].best.result.itl_ms.p50


def test_a_design_whose_link_cannot_keep_up_with_the_kv_transfers_never_wins():
    # Each request moves 4,096 × 131,072 bytes of KV, so 1.25 GB/s carries 2.3 of the 4 requests that come each second.
    slow = {
        "hardware.preset": "h100",
        "hardware.cluster.nodes": 2,
        "hardware.topology.chips": 1,
        "model.preset": "llama3.1-8b",
        "scheduler": {"policy": "disaggregated", "max_batch_tokens": 4096},
    }
    scenario = v7xsim.load_scenario(None, slow | poisson(200, 4, prompt=4096, output=64))
    found = search(scenario, {"hardware.cluster.nic_gb_s": [1.25, 25]}, minimise="cost.watts")
    assert found.best.values == {"hardware.cluster.nic_gb_s": 25} and len(found.front) == 1
    assert "overloaded" in found.runners_up[0].reason and "link" in found.runners_up[0].reason
    assert search(scenario, {"hardware.cluster.nic_gb_s": [1.25]}, minimise=PRICE).best is None


def test_a_design_that_loses_requests_never_wins():
    scenario = tiny(closed(20, between(10, 6000), 2, concurrency=1), kv_room(1000))
    found = search(scenario, {"hardware.hbm.bank_capacity_gb": [1, 2]}, minimise=PRICE)
    assert list(found.best.values.values()) == [2] and "loses" in found.runners_up[0].reason


def test_the_front_has_every_tried_design_that_nothing_beats_even_by_a_little():
    # Each further 0.5 GB/s costs more and saves under 1% of a step, so all differences are within the limit of a tie.
    found = search(tiny(SMALL), {BANK: [128, 128.5, 129, 129.5]}, minimise=PRICE, slo=f"{ITL}<30", seeds=2, runs=8)
    assert [each.values[BANK] for each in found.front] == [128, 128.5, 129, 129.5]
    assert [each.is_confirmed for each in found.front] == [True, True, False, False]
    assert found._repr_html_().count("not confirmed") == 2


def test_the_front_of_a_deployment_search_is_what_its_tried_designs_imply():
    scenario = tiny(poisson(30, 200, prompt=200, output=6), hw(topology__chips=4))
    metrics = "cost.usd_per_million_tokens", ITL
    found = search(scenario, minimise=metrics[0], slo=f"{ITL}<30", runs=16)
    points = {tuple(round(each.metrics[it].mean, 12) for it in metrics) for each in found.tried if each.meets}
    unbeaten = {(a, b) for a, b in points if not any((x, y) != (a, b) and x <= a and y <= b for x, y in points)}
    assert len(unbeaten) > 1
    assert sorted(tuple(round(each.metrics[it].mean, 12) for it in metrics) for each in found.front) == sorted(unbeaten)


def test_the_fastest_design_is_on_the_front_although_its_price_rules_it_out():
    vary = {BANK: list(range(64, 1025, 16))}
    found = search(tiny(SMALL, {ARRAYS: 64}), vary, minimise=PRICE, slo=f"{ITL}<30", runs=24)
    assert (found.front[0].values, found.front[-1].values) == ({BANK: 64}, {BANK: 1024})
    assert len(found.tried) < 24


def test_the_answer_names_the_first_runner_up_of_its_table_as_the_rival():
    found = search(tiny(SMALL), {BANK: [128, 128.5, 64]}, minimise=ITL, samples=1)
    assert found.robustness.rival == found.runners_up[0].name == found.tied_with[0]


def test_the_answer_gives_the_winners_keys_and_a_command_that_runs_it():
    found = search(tiny(SMALL, hw(topology__chips=2)), minimise=ITL, runs=4)
    blocks = found._document().blocks
    keys = next(block.rows for block in blocks if getattr(block, "columns", None) == ("key", "value"))
    assert ("parallel.tensor", str(found.best.values["parallel.tensor"])) in keys
    from_file, direct = (block.text for block in blocks if getattr(block, "tone", None) == "code")
    overrides = dict(map(parse_assignment, shlex.split(direct)[3::2]))
    assert from_file == "v7xsim run best.toml"
    assert v7xsim.simulate(v7xsim.load_scenario(None, overrides)).itl_ms == found.best.result.itl_ms


def test_at_capacity_each_design_is_judged_at_its_own_rate_whatever_the_scenarios_is(tmp_path):
    # No design keeps up with this rate, which must not rule any out. Two replicas serve about twice as much as one.
    scenario = tiny(poisson(50, 1e6, prompt=8, output=1), {"scheduler.max_batch_size": 1})
    vary, slo = {"parallel.data": [1, 2, 4]}, ["ttft_ms.p99<3", "chips_used<3"]
    found = search(scenario, vary, maximise="capacity_per_s", slo=slo, at_capacity=True, seeds=1, out=tmp_path)
    two, one = (each.metrics["capacity_per_s"].samples for each in found.tried)
    assert found.best.values == {"parallel.data": 2} and 1.8 < two[0] / one[0] < 2.8 and two[0] != two[1]
    assert found.best.result.throughput.requests_per_s == approx(two[0], rel=0.05)
    assert v7xsim.simulate(tmp_path / "best.toml").ttft_ms.p99 < 3 and len(found.front) == 2


def test_at_capacity_a_design_that_meets_the_targets_at_no_rate_says_so():
    scenario = tiny(poisson(50, 1, prompt=8, output=1), {"scheduler.max_batch_size": 1})
    found = search(scenario, {BANK: [64]}, minimise=PRICE, slo="ttft_ms.p99<0.001", at_capacity=True)
    assert found.best is None and "No design meets" in repr(found) and "even at" in found.nearest.reason


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"minimise": None}, "one of --maximise and --minimise"),
        ({"maximise": "mfu"}, "one of --maximise and --minimise"),
        ({"minimise": "cost.usd_per_our"}, "Did you mean cost.usd_per_hour"),
        ({"slo": "fast"}, "A goal is a metric"),
        ({"vary": {"hardware.hbm.bank": [1]}}, "Unknown key"),
        ({"vary": {BANK: [128, -1], ARRAYS: [1, 2]}}, "bank_bandwidth_gb_s"),
        ({"vary": {"scheduler.max_batch_size": [4, 0]}}, "max_batch_size"),
        ({"minimise": "capacity_per_s"}, "needs --at-capacity"),
        ({"at_capacity": True, "slo": f"{PRICE}<3"}, "a target that limits the rate"),
        ({"at_capacity": True, "slo": f"{ITL}<3", "vary": {"workload.rate_per_s": [1]}}, "chooses each design's rate"),
        ({"runs": 0}, "runs is 0"),
        ({"ports": 1}, "ports is 1"),
        ({"link_gb_s": 100}, "Give --ports too"),
        ({"ports": 3, "link_gb_s": float("nan")}, "--link-gb-s is nan"),
        ({"ports": 3, "vary": {"hardware.topology.kind": ["ring"]}}, "cannot be varied too"),
    ],
)
def test_bad_input_is_refused_by_name(options, message):
    with pytest.raises(InputError, match=message):
        search(tiny(SMALL), **{"minimise": PRICE} | options)
