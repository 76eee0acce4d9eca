"""Dollars and watts, against sums worked out by hand."""

import json

import pytest
from pytest import approx
from support import closed, hw, run, tiny

import v7xsim
from v7xsim.config.loading import scenario_toml
from v7xsim.config.parameters import parameters

WHOLE = {"parallel.tensor": 8}


def test_a_v7x_costs_the_sum_of_its_parts():
    cost = run(closed(), WHOLE).cost
    # Each chip has 131 TFLOP/s, 192 GB at 1,024 GB/s, an optical port of 256 GB/s and PCIe at 63 GB/s.
    usd = {"chips": 0.15 + 0.131072 * 0.5, "hbm": 0.192 * 1.5 + 1.024 * 0.05, "links": 0.319 * 0.1}
    usd |= {"optics": 0.256 * 0.4, "switches": 0, "host": 1 / 8}
    assert cost.usd_per_hour_by_part == approx({part: 8 * each for part, each in usd.items()})
    assert cost.usd_per_hour == approx(8 * sum(usd.values())) and not cost.is_quoted


def test_watts_include_the_fabric_and_the_host_and_tokens_pay_for_all():
    result = run(closed(), WHOLE, hw(topology__kind="switch"))
    bits_per_s = 8 * 256e9 * 8
    standing_w = bits_per_s * (5 + 2 * 15 + 10) * 1e-12 + 1000
    assert result.cost.watts == approx(result.power.mean_w + standing_w)
    joules = result.power.energy_j + standing_w * result.duration_s
    assert result.cost.joules_per_million_tokens == approx(joules / 8 * 1e6)
    assert result.cost.usd_per_million_tokens == approx(result.cost.usd_per_hour * result.duration_s / 3600 / 8 * 1e6)


def test_links_between_nodes_are_optical_even_where_a_nodes_own_are_copper():
    nodes = hw(topology__chips=4, cluster__nodes=2, cost__optics_in_node=False)
    usd = run(closed(), WHOLE, nodes).cost.usd_per_hour_by_part
    assert (usd["optics"], usd["switches"], usd["host"]) == approx((8 * 2 * 0.05 * 0.4, 8 * 0.05 * 0.3, 2))


def test_only_the_chips_in_use_pay_a_quoted_price():
    cost = run(closed(), hw(preset="h100"), {"parallel.tensor": 2}).cost
    assert cost.usd_per_hour == approx(2 * 1.3) and cost.is_quoted
    origins = {each.key: each.origin for each in parameters(tiny(hw(preset="h100")).hardware)}
    assert origins["hardware.cost.quoted_usd"] == "published"


def test_the_assumed_prices_give_an_h100_about_its_rent():
    assert run(closed(), hw(preset="h100", cost__quoted_usd=0), WHOLE).cost.usd_per_hour == approx(8 * 1.3, rel=0.1)


def test_a_run_with_no_tokens_has_no_price_for_them():
    cost = run(closed(prompt=1_000_000)).cost
    assert cost.usd_per_hour > 0 and cost.usd_per_million_tokens is cost.joules_per_million_tokens is None


@pytest.mark.parametrize("preset", ["v7x", "h100"])
def test_files_from_before_prices_take_those_of_their_preset(tmp_path, preset):
    result = v7xsim.simulate(tiny(closed(), hw(preset=preset)))
    stored = result.to_dict()
    del stored["cost"], stored["scenario"]["hardware"]["cost"]
    (tmp_path / "result.json").write_text(json.dumps(stored), encoding="utf-8")
    assert v7xsim.load_result(tmp_path).cost == result.cost
    tables = [table for table in scenario_toml(result.scenario).split("\n\n") if "[hardware.cost]" not in table]
    (tmp_path / "old.toml").write_text("\n\n".join(tables), encoding="utf-8")
    assert v7xsim.load_scenario(tmp_path / "old.toml").hardware.cost == result.scenario.hardware.cost
