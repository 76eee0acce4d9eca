"""`compare --failures`: which cuts are tried, which of them stop a design, and which is worst."""

import json

import pytest
from support import closed, hw, model_file, tiny

import v7xsim

SLOW_LINKS = hw(topology__chips=4, topology__chip_bandwidth_gb_s=1, collectives__all_reduce="auto")


def failures_of(*kinds, count=1):
    scenario = tiny(SLOW_LINKS, {"parallel.tensor": 4}, closed(1, 256, 1))
    found = v7xsim.compare(*kinds, scenario=scenario, failures=count, metrics=["ttft_ms.mean"], seeds=1, jobs=1)
    return [design.failures for design in found.designs]


def test_one_cut_slows_a_ring_and_stops_a_switch():
    ring, switch = failures_of("ring", "switch")
    assert (ring.ways, ring.cases, ring.stopped) == (4, 1, 0)
    # An all-reduce on a line of n chips takes n / (n - 1) times as long as on their ring, and the links take nearly
    # all of the step.
    assert ring.worst.change == pytest.approx(1 / 3, abs=0.05)
    assert (switch.ways, switch.cases, switch.stopped, switch.stopped_share, switch.worst) == (4, 1, 1, 1, None)
    assert [link.stops for link in switch.links] == [True] * 4


def test_two_cuts_always_split_a_ring_and_never_a_mesh_of_four():
    ring, mesh = failures_of("ring", "mesh", count=2)
    # The two links either meet at a chip or do not, so each graph has two cases.
    assert (ring.ways, ring.cases, ring.stopped) == (6, 2, 2)
    assert (mesh.ways, mesh.cases, mesh.stopped) == (15, 2, 0)


def test_at_capacity_the_worst_cut_is_a_link_that_the_design_uses(command):
    settings = ["parallel.tensor=2", "parallel.data=1", "hardware.topology.chips=4", "workload.requests=40"]
    settings += ["workload.prompt_tokens=256", "workload.output_tokens=1", "hardware.topology.pair_bandwidth_gb_s=8"]
    options = [word for each in (*settings, "hardware.host.bandwidth_gb_s=2") for word in ("--set", each)]
    options += ["--model", model_file(), "--jobs", 1, "--seeds", 2, "--at-capacity", "--slo", "ttft_ms.mean<20"]
    status, output, _ = command("compare", "ring-tree", "switch", *options, "--failures", 1, "--json")
    ring_tree = json.loads(output)["designs"][0]
    worst = ring_tree["failures"]["worst"]
    assert status == 0 and worst["links"] == [[0, 1]]
    healthy, cut = (each["metrics"]["capacity_per_s"]["mean"] for each in (ring_tree, worst))
    assert cut < 0.8 * healthy and worst["change"] == pytest.approx(cut / healthy - 1)
    harms = {tuple(each["link"]): each["harm"] for each in ring_tree["failures"]["links"]}
    assert harms[0, 1] == pytest.approx(-worst["change"]) and harms[2, 3] == 0


def test_a_cut_that_costs_less_than_the_search_can_resolve_is_no_change():
    quick_links = hw(topology__chips=4, topology__chip_bandwidth_gb_s=5000, collectives__all_reduce="auto")
    workload = {"kind": "poisson", "requests": 40, "prompt_tokens": 256, "output_tokens": 1}
    scenario = tiny(quick_links, {"parallel.tensor": 4, "workload": workload, "scheduler.max_batch_size": 1})
    limit_ms = 2 * v7xsim.simulate(v7xsim.load_scenario(scenario, closed(1, 256, 1))).e2e_ms.mean
    options = {"at_capacity": True, "slo": f"ttft_ms.mean<{limit_ms}", "failures": 1, "seeds": 2, "jobs": 1}
    for design in v7xsim.compare("ring", "mesh", scenario=scenario, **options).designs:
        worst = design.failures.worst
        assert worst.change == 0 and not any(link.harm for link in design.failures.links)
        assert all(worst.metrics[name].mean == figure.mean for name, figure in design.metrics.items())
