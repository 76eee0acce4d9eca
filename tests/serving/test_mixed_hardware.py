"""Different chips for prefill and decode."""

import pytest
from plain_loop import check_same
from pytest import approx
from support import EVENT, FAST, KV_BYTES, closed, hw, poisson, run, tiny, trace, watch

import v7xsim
from v7xsim import InputError, load_result, load_scenario
from v7xsim.errors import DoesNotFitError
from v7xsim.experiments.tasks import Packer
from v7xsim.serving.speedups import Speedups

SIDES = {"scheduler.policy": "disaggregated", "hardware.cluster.nodes": 2, "parallel.tensor": 2}
ONE_REQUEST = closed(1, prompt=1024, output=16)


def mixed(prefill, decode):
    return SIDES | {"parallel.prefill.hardware": prefill, "parallel.decode.hardware": decode}


def alone(chip):
    return {"hardware.preset": chip, "hardware.cluster.nodes": 2, "parallel.tensor": 2}


@pytest.mark.parametrize(
    ("prefill", "decode", "fidelity"),
    [("b200", "a100", FAST), ("a100", "b200", EVENT), ("v7x", "h100", FAST), ("tpu-v6e", "v7x", EVENT)],
)
def test_each_side_has_the_speed_and_the_price_of_its_own_chip(prefill, decode, fidelity):
    result = run(mixed(prefill, decode), ONE_REQUEST, fidelity)
    first, second = (run(alone(chip), ONE_REQUEST, fidelity) for chip in (prefill, decode))
    assert result.ttft_ms.mean == approx(first.ttft_ms.mean, rel=0.01) != second.ttft_ms.mean
    assert result.itl_ms.p50 == approx(second.itl_ms.p50, rel=0.01) != first.itl_ms.p50
    prices = [first.cost.usd_per_hour, second.cost.usd_per_hour]
    assert [side.usd_per_hour for side in result.sides] == approx(prices)
    assert result.cost.usd_per_hour == approx(sum(prices))


@pytest.mark.parametrize(("prefill", "decode"), [("h100", "a100"), ("a100", "h100")])
def test_sides_of_one_chip_each_do_not_share_their_costs(prefill, decode):
    one_chip = {"parallel.tensor": 1}
    result, second = (run(design, one_chip, ONE_REQUEST) for design in (mixed(prefill, decode), alone(decode)))
    assert result.itl_ms.p50 == approx(second.itl_ms.p50, rel=0.01)


@pytest.mark.parametrize("limited", ["prefill", "decode"])
def test_a_power_limit_slows_only_its_own_side(limited):
    free = mixed("h100", "h100") | hw(power__limit_window_ms=0.01) | closed(8, 1024, 16, concurrency=1)
    unlimited, result = run(free), run(free, {f"parallel.{limited}.hardware_changes.power.limit_w": 150})
    slowdowns = {
        "prefill": result.ttft_ms.p50 / unlimited.ttft_ms.p50,
        "decode": result.itl_ms.p50 / unlimited.itl_ms.p50,
    }
    assert slowdowns.pop(limited) > 1.1
    assert list(slowdowns.values()) == approx([1], rel=0.001)


@pytest.mark.parametrize(
    "changes", [{}, {"parallel.pipeline": 2}, {"parallel.decode.hardware_changes.kv.mirror": True}]
)
def test_replicas_of_a_side_that_share_probes_count_the_bytes_of_their_own_links(changes):
    check_same(tiny(mixed("v7x", "h100"), {"parallel.data": 2}, changes, poisson(9, 5000)), Speedups())


def test_each_side_draws_the_power_of_its_own_chip():
    idle = {"parallel.prefill.hardware_changes.power.idle_w": 50, "parallel.decode.hardware_changes.power.idle_w": 200}
    result = run(SIDES, idle, hw(power__leakage_w_per_c=0), trace((0, 1, 2), (100, 1, 2)))
    assert [side.chips_w for side in result.sides] == approx([2 * 50, 2 * 200], rel=1e-3)
    assert result.power.mean_w == approx(500, rel=1e-3)


def test_each_side_has_the_engine_defaults_of_its_own_chip():
    vllm = {"engine.preset": "vllm"}
    scenario = tiny(mixed("a100", "h100"), vllm)
    for role, chip in (("prefill", "a100"), ("decode", "h100")):
        own = tiny(alone(chip), vllm)
        assert (scenario.of_side(role).engine, scenario.of_side(role).hardware) == (own.engine, own.hardware)
    budget = scenario.scheduler_of("prefill").max_batch_tokens
    assert budget < scenario.scheduler_of("decode").max_batch_tokens
    steps = watch(mixed("a100", "h100"), vllm, closed(1, prompt=2 * budget, output=1)).steps
    assert [step.shape.tokens for step in steps] == [budget, budget]


@pytest.mark.parametrize("slow_side", ["prefill", "decode"])
@pytest.mark.parametrize("network", ["switch", "rail", "fat-tree", "dragonfly"])
def test_kv_crosses_the_network_at_the_rate_of_the_slower_card(slow_side, network):
    cards = hw(cluster__nic_efficiency=1, cluster__network=network) | {"parallel.kv_transfer": "copy"}
    slow = {f"parallel.{slow_side}.hardware_changes.cluster.nic_gb_s": 0.01}
    result = run(mixed("b200", "h100"), cards, slow, ONE_REQUEST)
    # Each of the two chips receives half of the prompt's KV.
    assert result.itl_ms.max == approx(1024 * KV_BYTES / 2 / 0.01e9 * 1e3, rel=0.03)


def test_naming_the_same_chip_on_both_sides_changes_nothing():
    whole_nodes = {"parallel.tensor": 8, "engine.preset": "vllm"} | poisson(40, 200, prompt=512, output=16)
    named, plain = run(mixed("h100", "h100"), whole_nodes), run(SIDES, {"hardware.preset": "h100"}, whole_nodes)
    for figure in (lambda r: r.ttft_ms.mean, lambda r: r.itl_ms.p99, lambda r: r.mfu, lambda r: r.cost.watts):
        assert figure(named) == approx(figure(plain), rel=1e-3)
    assert named.fabric.total_bandwidth_gb_s == plain.fabric.total_bandwidth_gb_s


@pytest.mark.parametrize(("sizes", "chips"), [((2, 8), [[0, 1, 2, 3], [16, 17]]), ((8, 1), [[0, 1, 2, 3], [8, 9]])])
def test_nodes_of_different_sizes_share_one_network(sizes, chips, tmp_path):
    changes = mixed("h100", "a100") | {"hardware.cluster.nodes": 3, "parallel.prefill.tensor": 4}
    for role, size in zip(("prefill", "decode"), sizes, strict=True):
        changes[f"parallel.{role}.hardware_changes.topology.chips"] = size
    result = v7xsim.simulate(tiny(changes), out=tmp_path)
    assert [group.chips for group in result.groups] == chips
    assert (result.requests.completed, result.fabric.nodes) == (1, 3)
    assert load_result(tmp_path).to_dict() == result.to_dict()


def test_a_cluster_with_too_few_nodes_is_refused_with_the_number_it_needs():
    with pytest.raises(DoesNotFitError, match="need 4 nodes: 3 for 18 b200 chips that prefill, and 1 for 2 h100"):
        run(mixed("b200", "h100"), {"parallel.prefill.tensor": 2, "parallel.prefill.data": 9})


def test_sides_with_an_automatic_split_share_the_spare_nodes():
    result = run(mixed("b200", "h100"), hw(cluster__nodes=5, topology__chips=2), {"parallel.tensor": "auto"})
    assert [(side.nodes, side.chips_used) for side in result.sides] == [([0, 1], 4), ([2, 3, 4], 4)]


def test_an_error_names_the_side_that_it_is_about():
    with pytest.raises(DoesNotFitError, match=r"On the decode side \(h100.*do not fit"):
        run(mixed("b200", "h100"), {"parallel.decode.hardware_changes.hbm.bank_capacity_gb": 0.001})
    with pytest.raises(InputError, match=r"In parallel.decode.hardware: .*Did you mean h100"):
        tiny(mixed("b200", "h1000"))
    with pytest.raises(InputError, match=r"hardware of parallel.prefill: .*hbm.bank"):
        tiny(SIDES, {"parallel.prefill.hardware_changes.hbm.bank": 3})


def test_a_hardware_file_is_copied_into_the_scenario(tmp_path):
    chip, graph = tmp_path / "chip.toml", tmp_path / "ring.yml"
    graph.write_text("topology: [ Ring ]\nnpus_count: [ 3 ]\nbandwidth: [ 400 ]\nlatency: [ 900 ]\n", encoding="utf-8")
    text = 'preset = "h100"\nhbm.bank_bandwidth_gb_s = {}\ntopology.file = "ring.yml"\n'
    chip.write_text(text.format(100), encoding="utf-8")
    scenario = tiny(mixed("b200", str(chip)))
    scenario.save(tmp_path / "saved.toml")
    chip.write_text(text.format(200), encoding="utf-8")
    assert Packer().pack(tiny(mixed("b200", str(chip)))).key != Packer().pack(scenario).key
    chip.unlink()
    graph.unlink()
    saved = load_scenario(tmp_path / "saved.toml")
    hardware = saved.of_side("decode").hardware
    assert (saved, hardware.preset, hardware.hbm.bank_bandwidth_gb_s, hardware.topology.chips) == (
        scenario,
        "h100",
        100,
        3,
    )
    assert load_scenario(saved, {"parallel.decode.hardware": "h100"}) == tiny(mixed("b200", "h100"))


def test_a_step_runs_on_the_chip_of_its_phase():
    for phase, chip in (("prefill", "b200"), ("decode", "v7x")):
        ours, theirs = (v7xsim.step(tiny(changes), phase) for changes in (mixed("b200", "v7x"), alone(chip)))
        assert (ours.hardware, ours.time_ms, ours.mfu) == (chip, approx(theirs.time_ms), approx(theirs.mfu))


def test_a_fault_strikes_a_node_of_either_side():
    changes = mixed("h100", "v7x") | hw(cluster__nodes=3, topology__chips=2)
    changes |= {"parallel.decode.tensor": 2, "parallel.decode.data": 2}
    result, steps, _ = watch(changes, closed(4), {"faults": [{"kind": "link-down", "node": 1}]})
    assert ({step.group for step in steps}, result.requests.completed) == ({0, 2}, 4)
    with pytest.raises(InputError, match="needs a CAR"):
        run(changes, {"faults": [{"kind": "car-silent", "node": 0}]})


@pytest.mark.parametrize("command", ["collective", "diagnose", "advise"])
def test_a_command_about_one_chip_refuses_two_by_name(command):
    with pytest.raises(InputError, match=f"{command} works on one kind of chip.*parallel.prefill.hardware"):
        getattr(v7xsim, command)(tiny(mixed("b200", "h100")))


def test_a_search_picks_each_sides_chip_by_its_own_price():
    chips = {"parallel.prefill.hardware": ["b200", "a100"], "parallel.decode.hardware": ["b200", "h100"]}
    scenario = tiny(SIDES, hw(topology__chips=2), poisson(20, 10))
    found = v7xsim.search(scenario, minimise="cost.usd_per_hour", vary=chips, deployment=True, runs=6, seeds=0, jobs=1)
    result = found.best.result
    assert [(side.hardware, side.chips_used) for side in result.sides] == [("a100", 1), ("h100", 1)]
