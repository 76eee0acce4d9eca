"""The four phases, timed by hand.

The host takes 1 ns for each descriptor. A packet is 24 + 40 bytes a descriptor at 63 GB/s, and 500 ns on its way.
Validation takes 2 ns, the ring 4 × 3 ns, the offset 3 cycles and an instruction 4, at 1 ns each.
"""

from collections import defaultdict
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from support import component_simulation, finish, hw, seeded

from v7xsim.hardware.dispatch.host import Instruction
from v7xsim.hardware.group import ChipGroup
from v7xsim.hardware.hbm.address import Address

ACTIVATIONS = 0x05


def packet_ns(descriptors):
    return (24 + 40 * descriptors) / 63 + 500


ALONE_NS = 1 + packet_ns(1) + 2 + 12 + 3 + 4 + 500


def exactly(time_ns):
    return approx(time_ns, abs=0.003)  # the clock rounds to picoseconds


def send(banks, *changes, random=None):
    """One instruction for each (src bank, dst bank), or None to let the host pick. Returns the end and the counters."""
    sim = component_simulation(*changes, random=random)
    group = ChipGroup(sim, [0])
    program = [
        Instruction("REPACK", group.run_instruction, pair and tuple(Address(ACTIVATIONS, bank) for bank in pair))
        for pair in banks
    ]
    return finish(sim, group.host.run(program)), sim


def phases(sim):
    by_descriptor = defaultdict(list)
    for piece in sim.recorder.slices:
        if piece.name in ("request", "validate", "dispatch", "execute"):
            by_descriptor[piece.descriptor].append(piece)
    return by_descriptor


def test_one_descriptor_passes_the_four_phases_at_these_times():
    end_ns, sim = send([(0, 1)])
    times = [(piece.name, piece.start_ps, piece.end_ps) for piece in phases(sim)[0]]
    assert times == [
        ("request", 1_000, 502_016),
        ("validate", 502_016, 504_016),
        ("dispatch", 504_016, 516_016),
        ("execute", 519_016, 523_016),
    ]
    assert end_ns == exactly(ALONE_NS)


def test_without_the_car_a_descriptor_only_crosses_pcie():
    assert send([(0, 1)], hw(car__enabled=False))[0] == exactly(1 + packet_ns(1) + 4 + 500)


def test_src_and_dst_in_one_bank_cost_a_round_trip_to_the_host():
    end_ns, sim = send([(0, 0)])
    assert end_ns == exactly(ALONE_NS + 500 + packet_ns(1) + 2)
    assert sim.counters["rejected_bank"] == sim.counters["CAR_COUNTER_DISPATCH_REJECT"] == 1


def test_without_validation_the_same_conflict_stalls_for_a_row_cycle():
    end_ns, sim = send([(0, 0)], hw(car__validation=False))
    assert end_ns == exactly(ALONE_NS - 2 + 45)
    assert (sim.counters["CAR_COUNTER_DISPATCH_REJECT"], sim.counters["EXECUTION_STALL_CYCLES"]) == (0, 45)


def test_an_illegal_address_never_executes_unless_validation_is_off():
    _, checked = send([(0, 7)])
    _, unchecked = send([(0, 7)], hw(car__validation=False))
    assert (checked.counters["descriptors_failed"], checked.counters["CAR_COUNTER_MXU_ACTIVE_CYCLES"]) == (1, 0)
    assert (unchecked.counters["garbage_loads"], unchecked.counters["CAR_COUNTER_MXU_ACTIVE_CYCLES"]) == (1, 4)


def test_a_packed_batch_shares_one_packet_and_one_validation():
    end_ns, _ = send([(0, 1), (1, 2), (2, 0)])
    assert end_ns == exactly(3 + packet_ns(3) + 2 + 12 + 3 * (3 + 4) + 500)


def test_unpacked_descriptors_queue_for_the_validator():
    _, sim = send([(0, 1), (1, 2), (2, 0)], hw(car__packing=1))
    # They arrive 64/63 ns apart and each takes 2 ns, so the second waits 2 − 64/63 and the third twice that.
    assert sim.counters["CAR_COUNTER_ARBITRATION_STALL"] == exactly(3 * (2 - 64 / 63))


def test_reorder_staggers_descriptors_that_write_one_bank_and_strict_rejects_them_all():
    colliding = [(0, 1), (2, 1), (0, 1)]
    end_ns, reorder = send(colliding)
    _, strict = send(colliding, hw(car__packing_rule="strict"))
    assert end_ns == exactly(3 + packet_ns(3) + 2 + 2 + 12 + 3 * (3 + 4) + 500)
    assert (reorder.counters["CAR_COUNTER_ARBITRATION_STALL"], reorder.counters["rejected_batch"]) == (2, 0)
    assert strict.counters["rejected_batch"] == 3
    assert strict.counters["CAR_COUNTER_MXU_ACTIVE_CYCLES"] == 3 * 4


@pytest.mark.parametrize(("budget_w", "rejected"), [(260, 0), (259, 1), (160, 5)])
def test_the_power_check_admits_what_the_budget_covers(budget_w, rejected):
    # 100 W at rest, and 20 W for each of a batch of 8.
    _, sim = send([None] * 8, hw(car__power_budget_w=budget_w))
    assert sim.counters["rejected_power"] == rejected


def test_a_queue_of_one_makes_each_descriptor_pay_the_whole_round_trip():
    assert send([None] * 5, hw(car__queue_depth=1))[0] == exactly(5 * ALONE_NS)


def test_without_a_timing_offset_each_start_is_missed():
    end_ns, sim = send([(0, 1)], hw(car__timing_offset=False))
    assert end_ns == exactly(ALONE_NS - 3 + 8)
    assert sim.counters["EXECUTION_STALL_CYCLES"] == 8


def test_at_800_mhz_the_offset_and_the_instruction_take_a_quarter_longer():
    assert send([(0, 1)], hw(mxu__clock_mhz=800))[0] == exactly(ALONE_NS + 7 * 0.25)


@pytest.mark.parametrize(("isolation", "chance"), [(True, 0), (False, 1 / 3)])
def test_bank_isolation_removes_the_one_in_three_chance_of_a_shared_bank(isolation, chance):
    count = 1500
    _, sim = send([None] * count, hw(car__bank_isolation=isolation), random=np.random.default_rng(0))
    deviation = (count * chance * (1 - chance)) ** 0.5
    assert sim.counters["first_attempts_rejected"] == approx(count * chance, abs=3 * deviation)
    assert sim.counters["descriptors_failed"] == 0


@seeded(60)
@given(
    banks=st.lists(st.none() | st.tuples(st.integers(0, 3), st.integers(0, 3)), min_size=1, max_size=20),
    packing=st.integers(1, 9),
    rule=st.sampled_from(["reorder", "strict"]),
    depth=st.sampled_from([1, 3, 256]),
    budget_w=st.sampled_from([120, 160, 500]),
    isolation=st.booleans(),
    seed=st.integers(0, 99),
)
def test_phases_occur_in_order_and_a_rejected_descriptor_never_executes(
    banks, packing, rule, depth, budget_w, isolation, seed
):
    design = hw(car__packing=packing, car__packing_rule=rule, car__queue_depth=depth)
    design |= hw(car__power_budget_w=budget_w, car__bank_isolation=isolation)
    _, sim = send(banks, design, random=np.random.default_rng(seed))
    executed_ps = 0
    for number, pair in enumerate(banks):
        pieces = phases(sim)[number]
        is_legal = pair is None or 3 not in pair  # bank 3 holds no activations
        attempts = sum(piece.name == "request" for piece in pieces)
        assert [piece.name for piece in pieces] == ["request", "validate"] * attempts + [
            "dispatch",
            "execute",
        ] * is_legal
        assert all(first.end_ps <= second.start_ps for first, second in pairwise(pieces))
        accepted = [piece.detail["verdict"] == "accepted" for piece in pieces if piece.name == "validate"]
        assert accepted == [False] * (attempts - 1) + [is_legal]
        if is_legal:
            assert pieces[-1].detail["src"].bank != pieces[-1].detail["dst"].bank
            assert pieces[-1].start_ps >= executed_ps
            executed_ps = pieces[-1].end_ps
