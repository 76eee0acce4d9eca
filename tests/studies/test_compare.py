import json

import networkx as nx
import pytest
from support import STEP_WEIGHTS, between, closed, hw, model_file, poisson, tiny

import v7xsim
from v7xsim.experiments.estimates import change_between, estimate
from v7xsim.studies.compare.designs import resolve_designs

VARIED = poisson(10, 500, prompt=between(8, 100), output=between(2, 12))


@pytest.mark.parametrize(
    ("after", "metric", "verdict"),
    [
        ([9, 90, 900], "itl_ms.p99", "better"),  # only pairing shows this: the seeds differ far more than the designs
        ([9, 90, 900], "mfu", "worse"),
        ([9, 90, 900], "hbm_utilization", "lower"),
        ([9, 112, 1010], "itl_ms.p99", "noise"),
        ([10.001, 100.01, 1000.1], "itl_ms.p99", "negligible"),
        ([10, 100, 1000], "itl_ms.p99", "same"),
        ([9, None, None], "itl_ms.p99", "unknown"),
    ],
)
def test_verdicts(after, metric, verdict):
    assert change_between(estimate([10, 100, 1000]), estimate(after), metric).verdict == verdict


def test_a_change_from_nothing_is_absolute():
    change = change_between(estimate([0, 0, 0]), estimate([4, 5, 6]), "requests.failed")
    assert (change.difference.mean, change.relative.mean, change.verdict) == (5, None, "worse")


def test_halving_the_bandwidth_adds_the_time_of_reading_the_weights():
    slower = hw(hbm__bank_bandwidth_gb_s=64)
    comparison = v7xsim.compare(tiny(VARIED, hw(hbm__refresh="off")), slower, seeds=3, jobs=1)
    first, second = comparison.designs
    change = second.changes["itl_ms.p50"]
    assert change.difference.mean == pytest.approx(2 * STEP_WEIGHTS / 128e6, rel=0.1)
    assert change.verdict == "worse"
    assert comparison.differences == {"hardware.hbm.bank_bandwidth_gb_s": [128, 64]}
    assert first.result.tokens == second.result.tokens


def test_every_design_meets_the_requests_of_the_first():
    first = tiny(VARIED, {"workload.load": 0.5, "scheduler.max_batch_size": 8})
    other = tiny(closed(2), hw(hbm__placement="striped"), {"seed": 5})
    comparison = v7xsim.compare({"a": first, "b": other}, seeds=1, jobs=1)
    a, b = (design.result for design in comparison.designs)
    assert a.tokens == b.tokens and a.throughput.offered_per_s == b.throughput.offered_per_s
    assert "b has a workload or a seed of its own" in comparison.warnings[0]
    assert "one seed cannot tell" in repr(comparison)


def test_the_best_split_beats_every_other():
    scenario = tiny(closed(4), hw(topology__chips=2))
    comparison = v7xsim.compare(scenario, hw(topology__pair_bandwidth_gb_s=0.01), best_split=True, seeds=1, jobs=1)
    fast_link, slow_link = (design.result for design in comparison.designs)
    # Two chips halve the weights that each reads, unless the link makes every all-reduce cost milliseconds.
    assert (fast_link.groups[0].tensor, len(slow_link.groups)) == (2, 2)
    assert comparison.differences["parallel.tensor"] == [2, 1]


def test_a_design_that_does_not_fit_says_why():
    comparison = v7xsim.compare(tiny(), {"parallel.tensor": 3}, seeds=2, jobs=1)
    assert "does not divide" in comparison.designs[1].error
    assert "tensor=3 cannot run" in comparison._repr_html_()
    assert (
        v7xsim.compare(tiny({"parallel.tensor": 3}), {"parallel.tensor": 1}, seeds=1, jobs=1).ranking[0] == "tensor=1"
    )


def test_what_each_kind_of_design_builds_on(tmp_path):
    (tmp_path / "chip.toml").write_text("hbm.bank_bandwidth_gb_s = 200")
    (tmp_path / "mine.toml").write_text('model.preset = "llama3-8b"\nhardware.hbm.bank_bandwidth_gb_s = 300')

    def seen(*designs, base=None):
        resolved = resolve_designs(designs, base, {"seed": 3})
        assert {scenario.seed for _, scenario, *_ in resolved} == {3}
        return [(name, each.model.preset, each.hardware.hbm.bank_bandwidth_gb_s) for name, each, *_ in resolved]

    assert seen(tmp_path / "mine.toml", "v7x", tmp_path / "chip.toml", "parallel.data=2") == [
        ("mine", "llama3-8b", 300),
        ("v7x", "llama3-8b", 128),
        ("chip", "llama3-8b", 200),
        ("data=2", "llama3-8b", 300),
    ]
    (tmp_path / "cut.toml").write_text("[hardware]\nhbm.bank_bandwidth_gb_s = 400")
    assert seen(tmp_path / "mine.toml", tmp_path / "cut.toml")[1] == ("cut", "llama3-8b", 400)
    (tmp_path / "on-chip.toml").write_text('hardware.preset = "chip.toml"')
    assert seen(tmp_path / "mine.toml", tmp_path / "on-chip.toml")[1] == ("on-chip", "llama3-70b", 200)
    assert seen("v7x", "mesh", base=tmp_path / "mine.toml")[1] == ("mesh", "llama3-8b", 300)
    assert seen("hardware.hbm.bank_bandwidth_gb_s=1", "parallel.data=2")[1] == ("data=2", "llama3-70b", 128)


@pytest.mark.parametrize(
    ("designs", "message"),
    [
        (["v7x"], "from 2 to 16 designs"),
        (["v7x", "mash"], "Did you mean mesh"),
        (["v7x", "workload.requests=5"], "same requests"),
        (["v7x", "hardware.hbm.placement=stripd"], "Did you mean striped"),
        (["v7x", "torus", "--model", "llama3.1-405b"], "do not fit"),
        (["v7x", "mesh", "--split-by", "steps"], "cannot be chosen by steps"),
    ],
)
def test_bad_input(command, designs, message):
    status, output, errors = command("compare", *designs)
    assert (status, output) == (2, "") and message in errors


def test_hardware_that_drops_the_first_designs_settings_is_pointed_out(tmp_path):
    (chip := tmp_path / "chip.toml").write_text("hbm.bank_bandwidth_gb_s = 200")
    mine = tiny(hw(hbm__placement="striped", hbm__bank_bandwidth_gb_s=300))
    (warning,) = (each for each in v7xsim.compare(mine, chip, "v7x", seeds=1, jobs=1).warnings if "loses" in each)
    assert (
        "=200 replaces all the hardware of bank_bandwidth_gb_s=300, and so loses its hardware.hbm.placement. "
        in warning
    )
    kept = v7xsim.compare("v7x", chip, scenario=tiny(hw(hbm__placement="striped")), seeds=1, jobs=1)
    assert list(kept.differences) == ["hardware.hbm.bank_bandwidth_gb_s"] and "loses" not in str(kept.warnings)


def test_designs_are_named_by_what_differs_unless_the_user_names_them(tmp_path):
    def names(*designs, **options):
        return [each.name for each in v7xsim.compare(*designs, seeds=1, jobs=1, **options).designs]

    tiny().save(first := tmp_path / "first.toml")
    (tmp_path / "other.toml").write_text("hbm.bank_bandwidth_gb_s = 200")
    assert names(tiny(), "hardware.topology.kind=switch;hardware.hbm.scrub=false") == ["ring-tree", "switch"]
    assert names(tiny(), tmp_path / "other.toml") == ["bank_bandwidth_gb_s=128", "bank_bandwidth_gb_s=200"]
    assert names(first, "mesh", names=["mine", "theirs"]) == ["mine", "theirs"]


def test_designs_within_noise_share_a_rank_and_the_headline_names_a_winners_weakness():
    batch, metrics = "scheduler.max_batch_size", ["itl_ms.p50", "ttft_ms.max"]
    designs = {"many": {batch: 64}, "one": {batch: 1}, "twin": {batch: 1, "hardware.host.watchdog_s": 7}}
    found = v7xsim.compare(designs, scenario=tiny(closed(64, prompt=400)), seeds=2, metrics=metrics, jobs=1)
    assert [(each.name, each.rank) for each in found.ranked] == [("one", 1), ("twin", 1), ("many", 3)]
    assert "one and twin tie for the lowest ITL P50" in repr(found) and "much worse in TTFT max" in repr(found)
    assert len(found.plot("designs").axes) == len(metrics)


def test_a_graph_is_a_design():
    graphs = {"line": nx.path_graph(4), "ring": nx.cycle_graph(4)}
    for graph in graphs.values():
        nx.set_edge_attributes(graph, 50, "bandwidth_gb_s")
    comparison = v7xsim.compare(graphs, scenario=tiny(), seeds=1, jobs=1)
    assert [design.result.fabric.bisection_bandwidth_gb_s for design in comparison.designs] == [50, 100]
    assert "3 links" in comparison._repr_html_()


def test_the_command(command, tmp_path):
    status, output, _ = command(
        *("compare", "v7x", "v7x", "--model", model_file(), "--set", "workload.requests=2", "--seeds", 2),
        *("--set", "workload.output_tokens=4", "--jobs", 1, "--out", tmp_path),
    )
    assert (
        status == 0 and "the same with every seed" in " ".join(output.split()) and "do not differ in any key" in output
    )
    designs = json.loads((tmp_path / "compare.json").read_text(encoding="utf-8"))["designs"]
    assert [design["name"] for design in designs] == ["v7x (1)", "v7x (2)"]
    assert (tmp_path / "changes.png").read_bytes().startswith(b"\x89PNG")


def test_topologies_are_compared_by_name_with_their_algorithms_and_link_budgets():
    scenario = tiny({"parallel.tensor": 8})
    unequal = v7xsim.compare("ring-tree", "torus", scenario=scenario, seeds=1, jobs=1)
    assert any("ring-tree has 319 GB/s per chip, torus 256" in warning for warning in unequal.warnings)
    equal = v7xsim.compare("ring-tree", "torus", scenario=scenario, seeds=1, jobs=1, equal_links=True)
    fabrics = [design.result.fabric for design in equal.designs]
    assert [fabric.chip_bandwidth_gb_s for fabric in fabrics] == pytest.approx([256 + 63] * 2)
    assert not any("budget" in warning for warning in equal.warnings)
    assert fabrics[0].collectives[0].algorithm == "hierarchical" != fabrics[1].collectives[0].algorithm
    assert all(0 < each.bound_s <= each.time_s for fabric in fabrics for each in fabric.collectives)
    assert "all-reduce by hierarchical" in equal._repr_html_() and "its bound" in equal._repr_html_()
