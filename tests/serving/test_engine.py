"""The serving software's settings, the queue's cost, and the rows that a run gives for its steps."""

import csv
import random

import pytest
from pytest import approx
from support import KV_BYTES, between, closed, hw, run, run_events, tiny, trace, watch

from v7xsim import InputError, simulate
from v7xsim.serving.request import Request
from v7xsim.serving.waiting import WaitingQueue
from v7xsim.workload.request import Arrival

OVERLAPPED = {"engine.scheduling": "overlapped"}


@pytest.mark.parametrize("runner", [run, run_events])
def test_overlapped_scheduling_shows_only_the_host_time_that_the_chips_do_not_hide(runner):
    bare = runner(closed(1, 1, 20))
    short, long = (runner(closed(1, 1, 20), OVERLAPPED, {"engine.step_us": step_us}) for step_us in (100, 5000))
    assert short.itl_ms.p50 == approx(bare.itl_ms.p50, rel=1e-3)
    assert long.itl_ms.p50 == approx(5, rel=1e-3)
    # Nothing runs while the first step is planned.
    assert (short.ttft_ms.max, long.ttft_ms.max) == approx((bare.ttft_ms.max + 0.1, bare.ttft_ms.max + 5), rel=1e-3)


def test_with_overlapped_scheduling_an_arrival_waits_one_more_step():
    def joins(*changes):
        steps = watch(trace((0, 1, 30), (0.003, 1, 1)), *changes).steps
        return [index for index, step in enumerate(steps) if step.shape.chunks][1]

    assert joins(OVERLAPPED) == joins() + 1


def test_the_memory_share_comes_off_the_room_for_kv():
    whole, half = (run({"engine.memory_share": share}).memory.kv_capacity_gb for share in (1, 0.5))
    assert whole - half == approx(4 * 24 / 2)  # of the four KV banks
    with pytest.raises(InputError, match="memory_share"):
        run({"engine.memory_share": 0.001})


def test_a_queue_of_distinct_priorities_takes_n_log_n_comparisons():
    comparisons, count = 0, 4096

    class Priority(int):
        def __mul__(self, _):
            return self

        def __lt__(self, other):
            nonlocal comparisons
            comparisons += 1
            return int(self) < int(other)

    queue, served = WaitingQueue(by_priority=True), []
    for number in random.Random(0).sample(range(count), count):
        queue.add(Request(number, Arrival(0, 1, 1, Priority(number)), 0))
    while queue:
        queue.remove(request := queue.first())
        served.append(request.number)
    assert served == list(range(count))
    assert count < comparisons < 3 * count * 12


def test_step_rows_give_time_batch_kv_and_causes_and_change_nothing(tmp_path):
    scenario, rows = tiny(closed(1, 40, 30), hw(kv__policy="paged"), {"engine.step_us": 50}), []
    result = simulate(scenario, on_step=rows.append, out=tmp_path)
    assert result == simulate(scenario)
    assert [(row.step, row.decodes, row.prefills, row.prefill_tokens) for row in rows[:2]] == [
        (0, 0, 1, 40),
        (1, 1, 0, 0),
    ]
    assert [row.kv_gb * 1e9 / KV_BYTES for row in rows] == approx([48] * 9 + [64] * 16 + [80] * 5)
    assert rows[-1].start_s + rows[-1].time_ms / 1e3 == approx(result.duration_s)
    for row in rows:
        assert (sum(row.causes_ms.values()), row.causes_ms["host"]) == approx((row.time_ms, 0.05), rel=1e-3)
    with (tmp_path / "steps.csv").open(newline="") as file:
        saved = list(csv.DictReader(file))
    assert [float(line["time_ms"]) for line in saved] == [row.time_ms for row in rows]
    assert sum(float(line["weight_reads_ms"]) for line in saved) / 1e3 == approx(
        result.time_s["weight_reads"], rel=1e-4
    )


def test_step_rows_name_their_group():
    rows = []
    result = simulate(tiny(closed(4, between(1, 9), 3), {"scheduler.policy": "disaggregated"}), on_step=rows.append)
    assert {(result.groups[row.group].role, row.decodes > 0) for row in rows} == {("prefill", False), ("decode", True)}
