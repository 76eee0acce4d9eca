"""A capacity holds on long runs, and studies at capacity give each design its own."""

import json

import pytest
from support import closed, hw, model_file, tiny, trace

import v7xsim
from v7xsim.experiments import best_split, capacity
from v7xsim.experiments.rate_search import RateSearch
from v7xsim.experiments.runner import Runner

BANDWIDTH = "hardware.hbm.bank_bandwidth_gb_s"
ONE_SERVER = {"scheduler.max_batch_size": 1}


@pytest.fixture(autouse=True)
def shorter_runs_near_saturation(monkeypatch):
    monkeypatch.setattr(capacity, "_MOST_FOR_SETTLING", 3000)


def queue(*changes):
    """Poisson arrivals at one server whose requests all take one step: an M/D/1 queue."""
    workload = {"kind": "poisson", "requests": 40, "prompt_tokens": 64, "output_tokens": 1}
    return tiny({"workload": workload}, ONE_SERVER, *changes)


def service_ms(*changes):
    return v7xsim.simulate(tiny(closed(1, output=1), *changes)).e2e_ms.mean


def rerun(result, changes):
    return v7xsim.simulate(v7xsim.load_scenario(result.scenario, changes))


def test_the_capacity_of_a_simple_queue_is_what_theory_gives_and_holds_on_a_longer_run():
    # The mean wait is load / (2 (1 − load)) service times, so it is one service time at a load of 2/3.
    limit_ms = 2 * service_ms()
    found = v7xsim.capacity(queue(), f"ttft_ms.mean<{limit_ms}", jobs=1)
    assert found.rate_per_s == pytest.approx(2 / 3 * 1e3 / service_ms(), rel=0.06)
    assert found.rate_per_s <= min(found.over_seeds.samples) < max(found.over_seeds.samples)
    longer = {"workload.requests": 10 * found.result.requests.total, "seed": 50}
    assert rerun(found.result, longer).ttft_ms.mean < 1.1 * limit_ms
    assert rerun(found.result, longer | {"workload.rate_per_s": 1.08 * found.rate_per_s}).ttft_ms.mean > limit_ms
    assert found.metrics["throughput.output_tokens_per_s"].mean == pytest.approx(found.rate_per_s, rel=0.03)
    assert "At 10% more, ttft_ms.mean" in repr(found)


@pytest.mark.parametrize("workload", [closed(4, output=1), trace(*[(second, 64, 1) for second in range(30)])])
def test_a_short_workload_does_not_pass_at_a_rate_that_cannot_be_kept_up(workload):
    # Thirty requests that all came at once would meet this target.
    found = v7xsim.capacity(tiny(workload, ONE_SERVER), "ttft_ms.p99<1000", seeds=1, jobs=1)
    assert 0.92 < found.rate_per_s * service_ms() / 1e3 < 1
    assert found.sustainable_per_s == pytest.approx(1e3 / service_ms(), rel=0.02)
    assert rerun(found.result, {"workload.rate_per_s": found.rate_per_s * 1.1}).overloaded


def test_no_rate_meets_a_target_below_one_step():
    found = v7xsim.capacity(queue(), "ttft_ms.p50<0.1", seeds=1, jobs=1)
    assert found.rate_per_s is None and "No rate meets" in repr(found)


def test_compare_at_capacity_ranks_by_it_and_gives_a_row_to_a_design_without_one(tmp_path):
    limit_ms, faster = 2 * service_ms(), {BANDWIDTH: 200}
    designs = {
        "slow & <b>": {BANDWIDTH: 16},
        "usual": {"seed": 0},
        "50%_more": faster,
        "misfit": {"parallel.tensor": 3},
    }
    options = {"at_capacity": True, "slo": f"ttft_ms.mean<{limit_ms}", "seeds": 2, "jobs": 1}
    found = v7xsim.compare(designs, scenario=queue(), out=tmp_path, **options)
    assert found.ranking == ["50%_more", "usual", "slow & <b>", "misfit"]
    assert "No rate meets" in found.designs[0].error and "does not divide" in found.designs[3].error
    for design, service in zip(found.ranked, (service_ms(faster), service_ms()), strict=False):
        wait = limit_ms / service - 1  # in service times
        capacity_per_s = design.metrics["capacity_per_s"].mean
        assert capacity_per_s == pytest.approx(2 * wait / (1 + 2 * wait) * 1e3 / service, rel=0.06)
        usd = design.result.cost.usd_per_hour / 3600 / capacity_per_s * 1e6  # a request has one token
        assert design.metrics["cost.usd_per_million_tokens"].mean == pytest.approx(usd, rel=0.04)
    assert "50%_more has the highest capacity" in repr(found)
    assert r"| 1 | 50%\_more |" in (tmp_path / "ranking.md").read_text(encoding="utf-8")
    assert r"slow \& \textless{}b\textgreater{}" in (tmp_path / "ranking.tex").read_text(encoding="utf-8")
    assert {"load.png", "cost.png", "designs.png"} <= {path.name for path in tmp_path.iterdir()}


def test_the_best_split_is_the_one_with_the_highest_capacity():
    # Two replicas serve twice as much as one chip. A tensor group does better only while its link is quick.
    limit_ms, scenario = 0.9 * service_ms(), queue(hw(topology__chips=2))
    options = {"at_capacity": True, "best_split": True, "seeds": 1, "jobs": 1}
    found = v7xsim.compare(scenario, hw(topology__pair_bandwidth_gb_s=0.01), slo=f"ttft_ms.mean<{limit_ms}", **options)
    assert found.designs[0].result.groups[0].tensor == 2 and "No rate meets" in found.designs[1].error
    slow_link = queue(hw(topology__chips=2, topology__pair_bandwidth_gb_s=0.01))
    found = v7xsim.compare(slow_link, {"parallel.tensor": 2}, slo=f"ttft_ms.mean<{2 * service_ms()}", **options)
    assert [len(design.result.groups) for design in found.designs] == [2, 2]


def test_a_split_that_lost_because_of_its_links_is_tried_again_on_better_links():
    # Two replicas miss this target at all but low rates. A tensor group on a quick link halves the service time.
    slow_link = queue(hw(topology__chips=2, topology__pair_bandwidth_gb_s=0.01))
    options = {"at_capacity": True, "best_split": True, "seeds": 1, "jobs": 1}
    quick_link = hw(topology__pair_bandwidth_gb_s=256)
    found = v7xsim.compare(slow_link, quick_link, slo=f"ttft_ms.mean<{1.02 * service_ms()}", **options)
    assert [design.result.groups[0].tensor for design in found.designs] == [1, 2]


def test_a_long_run_overturns_a_split_that_short_runs_left_in_the_lead(monkeypatch):
    # The tensor group is tried first. On a slow link it serves less than two replicas, as long runs must show.
    monkeypatch.setattr(best_split._Shortlist, "_is_ahead", lambda *_: False)
    slow_link = queue(hw(topology__chips=2, topology__pair_bandwidth_gb_s=1))
    options = {"at_capacity": True, "best_split": True, "seeds": 1, "jobs": 1}
    found = v7xsim.compare(slow_link, {"seed": 0}, slo=f"ttft_ms.mean<{4 * service_ms()}", **options)
    assert [len(design.result.groups) for design in found.designs] == [2, 2]


def test_equal_designs_tie_exactly_and_one_that_is_5_percent_quicker_wins():
    bandwidth_gb_s = queue().hardware.hbm.bank_bandwidth_gb_s
    designs = {
        "usual": {"seed": 0},
        "same": {"scheduler.queue_timeout_s": 1000},
        "quicker": {BANDWIDTH: 1.05 * bandwidth_gb_s},
    }
    found = v7xsim.compare(designs, scenario=queue(), at_capacity=True, slo=f"ttft_ms.p99<{6 * service_ms()}", jobs=1)
    assert [design.changes["capacity_per_s"].verdict for design in found.designs[1:]] == ["same", "better"]


def test_a_sweep_at_capacity_from_the_command_line(command):
    settings = ("workload.requests=40", "workload.prompt_tokens=64", "workload.output_tokens=1", "parallel.tensor=1")
    options = [word for each in (*settings, "scheduler.max_batch_size=1") for word in ("--set", each)]
    options += ["--model", model_file(), "--jobs", 1, "--at-capacity", "--slo", f"ttft_ms.mean<{2 * service_ms()}"]
    status, output, _ = command("sweep", "--vary", "parallel.data=1,2", *options, "--json")
    one, two = (point["metrics"]["capacity_per_s"]["mean"] for point in json.loads(output)["points"])
    assert status == 0 and 2 * one < two < 2e3 / service_ms()  # taking turns smooths each replica's arrivals
    assert "cannot be varied" in command("sweep", "--vary", "workload.rate_per_s=1,2", *options)[2]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--at-capacity"], "needs the targets"),
        (["--slo", "ttft_ms.p99<5"], "Add that option"),
        (["--metric", "capacity_per_s"], "needs --at-capacity"),
        (["--metric", "latency"], "Did you mean ttft_ms.p99"),
        (["--name", "one"], "one --name for each"),
    ],
)
def test_options_that_do_not_go_together_are_refused(command, arguments, message):
    status, _, errors = command("compare", "v7x", "mesh", *arguments)
    assert status == 2 and message in errors


def test_jobs_that_run_side_by_side_keep_their_order_and_share_their_runs():
    def job(seeds):
        inner = runner.side_by_side(lambda seed: runner.run([tiny({"seed": seed})])[0].required(), seeds)
        return [result.scenario.seed for result in inner]

    with Runner(jobs=1) as runner:
        assert runner.side_by_side(job, [(3, 1), (), (1, 2)]) == [[3, 1], [], [1, 2]] and runner.runs == 3


def test_a_short_run_is_lengthened_if_it_ends_while_the_node_is_still_filling():
    # The outputs grow through the trace, so the requests in flight do too. Its repeats show that this does not go on.
    scenario = tiny(trace(*((number, 8, 1 + number // 2) for number in range(500))), hw(preset="v7x-target"))
    rate_per_s = 11_000  # about 100 requests are then in flight
    assert v7xsim.simulate(v7xsim.load_scenario(scenario, {"workload.rate_per_s": rate_per_s})).overload
    with Runner(jobs=1) as runner:
        search = capacity.short_search(runner, scenario, capacity.read_targets("ttft_ms.p99<10000"), rate_per_s)
        assert search.meets(rate_per_s) and search.run(rate_per_s).requests.total > 500
        # If it cannot be made long enough, it is not taken as overloaded, since no request queues.
        goals = capacity.read_targets("ttft_ms.p99<10000")
        assert RateSearch(runner, scenario, goals, is_short=True).meets(rate_per_s)
        assert not RateSearch(runner, scenario, goals).meets(rate_per_s)
