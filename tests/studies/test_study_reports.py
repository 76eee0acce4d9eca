"""What the reports of `search` and `compare` say and draw agrees with their figures."""

import re
from pathlib import Path

import pytest
from matplotlib.collections import LineCollection
from pytest import approx
from support import closed, hw, poisson, tiny

import v7xsim
from v7xsim.config.loading import scenario_toml
from v7xsim.report.document import Table
from v7xsim.report.numbers import number

TTFT, BANK = "ttft_ms.mean", "hardware.hbm.bank_bandwidth_gb_s"
QUICK = {"jobs": 1, "samples": 0}


def tables(study):
    return [block for block in study._document().blocks if isinstance(block, Table)]


def words(study):
    return " ".join(getattr(block, "text", "") for block in study._document().blocks)


@pytest.fixture(scope="module")
def graph_search(tmp_path_factory):
    folder = tmp_path_factory.mktemp("graphs")
    scenario = tiny(closed(2, 64, 2), {"parallel.tensor": 8})
    found = v7xsim.search(scenario, ports=3, minimise=TTFT, seeds=0, **QUICK)
    for stem, run in found._saved_runs().items():
        (folder / f"{stem}.toml").write_text(scenario_toml(run.scenario), encoding="utf-8")
    return found, folder


def test_the_counts_of_a_graph_search_agree_with_its_table(graph_search):
    found, _ = graph_search
    outcomes = {row[0]: row[-1] for row in next(each for each in tables(found) if each.columns[0] == "graph").rows}
    left_out = [name for name, outcome in outcomes.items() if outcome.startswith("not simulated")]
    assert left_out and f"Only {len(outcomes) - len(left_out)} of the {len(outcomes)} graphs" in words(found)
    assert f"proposed {len(outcomes) - 1} graphs, and simulated the 4" in words(found)  # all but the ring-tree
    assert {name for name, outcome in outcomes.items() if outcome.startswith("a tie")} == set(found.tied_with)
    assert outcomes["ring of fat pairs"] == "not simulated: higher bound"


def test_a_design_with_the_same_figures_as_a_tied_one_is_tied_too():
    vary = {BANK: [128, 128.5], "scheduler.max_batch_size": [64, 128]}  # no batch comes near either limit
    found = v7xsim.search(tiny(closed(4, 32, 4)), vary, minimise=TTFT, seeds=0, **QUICK)
    assert len(found.tied_with) == 3


def test_the_scenarios_that_a_search_saves_can_be_compared(graph_search):
    _, folder = graph_search
    stems = ["best", "topology-ring-tree"]
    compared = v7xsim.compare([folder / f"{stem}.toml" for stem in stems], seeds=1, jobs=1)
    assert [design.name for design in compared.designs] == stems


def test_files_that_carry_the_same_name_are_called_by_their_paths(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    for stem, gb_s in (("slow", 64), ("fast", 128)):
        Path(f"{stem}.toml").write_text(scenario_toml(tiny(closed(), {"name": "base", BANK: gb_s})), encoding="utf-8")
    status, output, errors = command("compare", "slow.toml", "fast.toml", "--seeds", 1, "--jobs", 1, "--out", "out")
    assert status == 0 and "fast.toml has the lowest" in output
    assert f"Saved: {Path('out', 'report.html')}" in errors


def test_the_front_sets_figures_of_one_seed_side_by_side_and_centres_each_error_bar_on_its_mean():
    scenario, price = tiny(poisson(20, 2000)), "cost.usd_per_hour"
    found = v7xsim.search(scenario, {BANK: [64, 128, 256]}, minimise=price, slo=f"{TTFT}<1e4", seeds=2, runs=7, **QUICK)
    assert {each.fresh_seeds for each in found.front} == {0, 2}
    first_seed, means = (each for each in tables(found) if each.columns[-1] != "why" and each.columns[0] == "design")
    assert [row[2] for row in first_seed.rows] == [number(each.result.ttft_ms.mean) for each in found.front]
    repeated = [each for each in found.front if each.fresh_seeds]
    assert [row[0] for row in means.rows] == [each.name for each in repeated]
    diamonds = [bar.lines[0].get_xdata()[0] for bar in found.plot().axes[0].containers]
    assert diamonds == approx([sum(each.metrics[TTFT].samples) / 3 for each in repeated])


def test_a_lucky_seed_does_not_put_a_worse_design_on_the_front():
    # Slower banks are worse in both metrics on any one seed. But the rate of arrivals varies far more between seeds.
    for seed in range(3):
        scenario = tiny(poisson(8, 50), {"seed": seed})
        found = v7xsim.search(scenario, {BANK: [64, 96, 128]}, minimise=TTFT, seeds=2, runs=5, **QUICK)
        assert [each.values[BANK] for each in found.front] == [128]


def test_the_drawings_of_cut_links_share_one_scale_and_name_red_only_if_a_link_is_red():
    scenario = tiny(closed(1, 256, 1), {"parallel.tensor": 4}, hw(topology__chips=4, topology__pair_bandwidth_gb_s=8))
    compared = v7xsim.compare("ring-tree", "switch", scenario=scenario, metrics=[TTFT], failures=1, seeds=1, jobs=1)
    ring_tree, switch = (plot for plot in compared._plots() if plot.name.startswith("links"))
    assert "red" not in re.findall(r"\w+", ring_tree.caption) and "red link" in switch.caption

    ring_tree_design = compared.designs[0]
    before, after, change = map(float, re.search(r"from ([\d.]+) to ([\d.]+) ms \((.+?)%", words(compared)).groups())
    assert 100 * (after / before - 1) == approx(change, abs=0.2)
    mild = [each.model_copy(update={"harm": 0.001}) for each in ring_tree_design.failures.links]
    robust = ring_tree_design.model_copy(
        update={"name": "robust", "failures": ring_tree_design.failures.model_copy(update={"links": mild})}
    )
    both = compared.model_copy(update={"designs": [ring_tree_design, robust]})
    tops = [
        next(each for each in both.plot(name).axes[0].collections if isinstance(each, LineCollection)).get_clim()[1]
        for name in ("links-1", "links-2")
    ]
    assert tops[0] == tops[1] == approx(100 * max(0.05, *(each.harm for each in ring_tree_design.failures.links)))
