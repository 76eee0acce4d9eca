"""The marking of repairs, against hand arithmetic.

A first packet of n descriptors arrives after n + 500 + (24 + 40 n) / 63 ns, and the ring takes 12 ns.
"""

import itertools
import math

import pytest

import v7xsim
from v7xsim.teach.exercises import TASKS

PACKING = [(0, 2), (2, 1), (1, 0), (0, 1), (1, 2), (2, 0)]
EVERYTHING = {"descriptors": [(0, 2), (1, 0), (2, 1), (1, 2)], "batch": 3, "offset_cycles": 6, "wait_for_ack": True}
ACK_NS = 26 + 24 / math.log(10_000)
SLOW_ACK_NS = 44 + 6 / math.log(10_000)


def arrival_ns(descriptors):
    return descriptors + 500 + (24 + 40 * descriptors) / 63


@pytest.mark.parametrize(
    ("name", "repair", "finished_ns"),
    [
        ("banks", {"descriptors": [(0, 2), (1, 0), (2, 1), (0, 2)]}, arrival_ns(4) + 2 + 1 + 12 + 3 + 4 * 4),
        ("packing", {"descriptors": PACKING, "batch": 3}, arrival_ns(3) + 2 * 20 + 12 + 3 + 3 * 4),
        ("offset", {"offset_cycles": 5}, arrival_ns(3) + 2 + 12 + 5 + 3 * 4),
        # The remap and the load stagger nothing; a health check follows the ack.
        ("ack", {"wait_for_ack": True}, arrival_ns(3) + 2 + 12 + 3 + 4 + ACK_NS + 30 + 3 + 4),
        ("everything", EVERYTHING, arrival_ns(3) + 2 * 20 + 12 + 6 + 4 + SLOW_ACK_NS + 48 + 6 + 4),
    ],
)
def test_a_repair_of_ones_own_passes_where_the_handout_fails(name, repair, finished_ns):
    task = v7xsim.exercise(name)
    assert task.mark().faults
    assert not task.mark(**task.program).passed
    mark = task.mark(**repair)
    assert repr(mark).startswith("Passed")
    assert (mark.finished_ns, task.target_ns) == (pytest.approx(finished_ns, abs=0.01), math.ceil(finished_ns))
    assert task.mark(**TASKS[name].repair).passed


@pytest.mark.parametrize(
    ("name", "changes", "hint"),
    [
        ("banks", {"descriptors": [(0, 1), (1, 2), (2, 1), (0, 1)]}, "Validation takes 4 ns"),
        ("banks", {"descriptors": [(0, 1), (1, 2), (2, 0), (0, 7)]}, "dst names bank 7"),  # ends early, a job undone
        ("packing", {"batch": 1}, "Validation takes 120 ns"),
        ("packing", {"descriptors": PACKING, "batch": 4}, "2 descriptors write bank 1"),
        ("offset", {"offset_cycles": 4}, "need an offset of 5 cycles and were given 4"),
        ("offset", {"offset_cycles": 6}, "offsets 6 ns"),
        ("ack", {}, "loads before the ack"),
        ("everything", EVERYTHING | {"offset_cycles": 50, "wait_for_ack": False}, "only by luck"),
    ],
)
def test_a_slow_or_wrong_repair_is_told_why(name, changes, hint):
    mark = v7xsim.exercise(name).mark(**changes)
    assert not mark.passed
    assert hint in repr(mark)


def test_of_all_sound_dsts_just_those_that_use_every_bank_pass():
    task, srcs = v7xsim.exercise("banks"), (0, 1, 2, 0)
    for dsts in itertools.product(*({0, 1, 2} - {src} for src in srcs)):
        assert task.mark(descriptors=list(zip(srcs, dsts, strict=True))).passed == (len(set(dsts)) == 3)


@pytest.mark.parametrize(
    ("name", "changes", "message"),
    [
        ("bank", {}, "Did you mean banks"),
        ("banks", {"descriptors": [(0, 1)]}, "read banks 0, 1, 2, 0 in turn"),
        ("offset", {"temperature_c": 20}, "lets you change offset_cycles, and not 'temperature_c'"),
        ("offset", {"offset_cycles": -1}, "offset_cycles is -1"),
        ("packing", {"batch": None}, "batch is missing"),
        ("ack", {"wait_for_ack": "no"}, "must be True or False"),
    ],
)
def test_the_job_and_the_node_cannot_be_changed(name, changes, message):
    with pytest.raises(v7xsim.InputError, match=message):
        v7xsim.exercise(name).mark(**changes)
