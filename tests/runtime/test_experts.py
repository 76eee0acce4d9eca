"""Routing, expert layout and the remap protocol."""

import math

import numpy as np
import pytest
from pytest import approx
from support import (
    ACTIVE_EXPERTS,
    EVENT,
    EXPERTS,
    FAST,
    LAYERS,
    MLP_WEIGHTS,
    closed,
    component_simulation,
    finish,
    hw,
    one_step,
    run,
    run_events,
    tiny,
)

from v7xsim import InputError
from v7xsim.hardware.dispatch.arbiter import Arbiter
from v7xsim.hardware.expert_switch import ExpertSwitch
from v7xsim.hardware.hbm.remap import RemapEntry
from v7xsim.runtime.deployment import Deployment

EXPERT_BYTES = 2 * MLP_WEIGHTS  # in one layer
# Out and back round the ring, validation, and an exponential wait whose 99.99th percentile brings it to 50 ns.
ACK_NS = 26 + 24 / math.log(10_000)
HEALTH_CHECK_NS = 2 + 24 + 4
CPU_ROUTER_NS = EXPERTS * 312.5 + 2 * 500 + EXPERTS * 2 / 63


def program(*changes):
    return Deployment(tiny(*changes, model="moe")).instances[0].programs[0]


@pytest.mark.parametrize("fidelity", [EVENT, FAST], ids=["event", "fast"])
@pytest.mark.parametrize(
    ("change", "layer_ns"),
    [
        ({}, CPU_ROUTER_NS + ACK_NS + HEALTH_CHECK_NS),
        (hw(moe__router="car"), EXPERTS * 10 + ACK_NS + HEALTH_CHECK_NS),
        (hw(car__health_check=False), CPU_ROUTER_NS + ACK_NS),
        (hw(moe__wait_for_ack=False), CPU_ROUTER_NS),
        (hw(moe__switch="software"), CPU_ROUTER_NS + 500 + ACTIVE_EXPERTS * EXPERT_BYTES / 63),
    ],
    ids=["documented", "on the CAR", "no health check", "no wait", "software switch"],
)
def test_routing_takes_the_time_worked_by_hand(change, layer_ns, fidelity):
    assert one_step(change, fidelity, model="moe").causes_ms["routing"] * 1e6 == approx(LAYERS * layer_ns, abs=0.01)


@pytest.mark.parametrize("batch", [1, 4, 16, 200])
def test_a_step_reads_only_the_experts_that_it_hits(batch):
    step = one_step(hw(hbm__compression_ratio=1e6), model="moe", batch=batch)
    read_bytes = sum(row.hbm_bytes for row in step.operators if row.name.startswith("experts_"))
    hit = EXPERTS * (1 - (1 - ACTIVE_EXPERTS / EXPERTS) ** batch)
    assert read_bytes == approx(LAYERS * hit * EXPERT_BYTES, rel=0.005)


def test_skew_picks_experts_as_draws_without_replacement_would():
    weights = 1 / np.arange(1, EXPERTS + 1) ** 2
    first = weights / weights.sum()
    chances = first * (1 + (first / (1 - first)).sum() - first / (1 - first))
    router = program({"model.expert_skew": 2}).router
    picked = [expert for load in router.draw(1, 2000, np.random.default_rng(0)) for expert in load.experts]
    assert np.bincount(picked) / 2000 == approx(chances, abs=0.035)
    assert router.typical(20).hit == approx((1 - (1 - chances) ** 20).sum(), rel=0.01)


def test_experts_are_padded_to_a_power_of_two_and_expert_7_is_in_bank_5():
    layout = program().expert_layout
    assert LAYERS * EXPERT_BYTES == 48 * 2**20
    assert layout.entries[7] == RemapEntry(bank=5, base=2 * 2**26, size_log2=26)
    assert sum(layout.bytes_by_bank().values()) == EXPERTS * 2**26
    assert sum(program(hw(moe__layout="packed")).expert_layout.bytes_by_bank().values()) == EXPERTS * 48 * 2**20


OUT_OF_RANGE = {"faults": [{"kind": "remap-out-of-range"}]}


@pytest.mark.parametrize("runner", [run, run_events])
@pytest.mark.parametrize(
    ("change", "counter", "corrupted"),
    [
        ({}, "remap_updates", 0),
        (hw(moe__wait_for_ack=False), "stale_loads", 3),
        (hw(moe__layout="packed"), "garbage_loads", 3),
        (OUT_OF_RANGE, "remap_ack_timeouts", 0),
        (OUT_OF_RANGE | hw(moe__wait_for_ack=False), "garbage_loads", 3),
    ],
    ids=["defended", "not awaited", "overlapping", "out of range", "out of range and not awaited"],
)
def test_waiting_for_the_ack_and_padding_keep_tokens_clean(change, counter, corrupted, runner):
    result = runner(closed(1, 1, 3), change, model="moe")
    assert result.reliability.tokens_corrupted == corrupted
    # The last expert in each bank has no neighbour to reach into, and a routing may pick only those.
    expected = 3 * LAYERS * (ACTIVE_EXPERTS if counter == "remap_updates" else 1)
    assert result.counters[counter] == approx(expected, abs=1 if "hardware.moe.layout" in change else 1e-6)


def test_an_ack_that_times_out_is_counted_and_sent_again():
    sim = component_simulation(hw(moe__ack_timeout_ns=ACK_NS), random=np.random.default_rng(0))
    switch, updates = ExpertSwitch(sim, 0, Arbiter(sim.env, sim.hardware)), 2000
    for _ in range(updates):
        finish(sim, switch.remap([7], 1))
    late = 1 / math.e  # of an exponential wait, beyond its mean
    assert sim.counters["remap_ack_timeouts"] / updates == approx(late / (1 - late), abs=0.06)


def table_file(tmp_path, entries):
    words = b"".join(entry.encode().to_bytes(8, "little") for entry in entries)
    (tmp_path / "table.bin").write_bytes(words.ljust(256 * 8, b"\0"))
    return hw(hbm__remap_table=str(tmp_path / "table.bin"))


def test_a_remap_file_decides_which_banks_are_read(tmp_path):
    in_bank_6 = table_file(tmp_path, [RemapEntry(6, expert << 26, 26) for expert in range(EXPERTS)])
    result = run_events(closed(1, 1, 2), in_bank_6, model="moe")
    read = [bank.get("weight_reads", 0) for bank in result.bank_bytes[5:]]
    assert read == approx([0, 2 * LAYERS * ACTIVE_EXPERTS * EXPERT_BYTES, 0])
    assert result.reliability.tokens_corrupted == 0


def test_a_remap_file_whose_windows_overlap_corrupts_every_token(tmp_path):
    overlapping = table_file(tmp_path, [RemapEntry(6, expert << 25, 26) for expert in range(EXPERTS)])
    assert run_events(closed(1, 1, 2), overlapping, model="moe").reliability.tokens_corrupted == 2


@pytest.mark.parametrize(
    "entries", [[RemapEntry(6, 0, 26)] * 7, [RemapEntry(4, 0, 26)] * 8, [RemapEntry(6, 0, 25)] * 8]
)
def test_a_remap_file_with_a_missing_misplaced_or_small_entry_is_refused(tmp_path, entries):
    with pytest.raises(InputError, match="HBM3E_ERR_REMAP_INVALID: entry"):
        program(table_file(tmp_path, entries))


def test_fast_agrees_with_event_on_the_mean_and_spread_of_routed_steps():
    # One token's two experts share a bank in 7 of 28 cases, and the layer then reads for twice as long.
    scenario = closed(1, 1, 100) | hw(hbm__refresh="off")
    fast, event = run(scenario, model="moe").itl_ms, run_events(scenario, model="moe").itl_ms
    deviation_ms = EXPERT_BYTES / 128e6 * (LAYERS * 0.25 * 0.75) ** 0.5
    assert fast.mean == approx(event.mean, abs=3 * deviation_ms * (2 / 99) ** 0.5)
    assert (fast.std, event.std) == approx((deviation_ms, deviation_ms), rel=0.2)
