"""A step's Chrome trace: its schema, its arrows, and its slices against the counters."""

import json
from collections import defaultdict
from itertools import pairwise

import pytest
from pytest import approx
from support import hw, tiny

from v7xsim import step

# From the Trace Event Format: metadata, complete events, and the start, steps and end of a flow.
PLACE = {"name": str, "cat": str, "pid": int, "tid": int, "ts": float}
FIELDS = {"M": {"name": str, "pid": int, "args": dict}, "X": PLACE | {"dur": float, "args": dict}}
FIELDS |= dict.fromkeys("stf", PLACE | {"id": int})

CASES = {
    "tensor": ({"parallel.tensor": 4}, "dense"),
    "pipeline": ({"parallel.tensor": 2, "parallel.pipeline": 2}, "moe"),
    "rejections and stalls": (
        {"parallel.tensor": 2} | hw(car__packing_rule="strict", car__timing_offset=False),
        "dense",
    ),
}


@pytest.fixture(scope="module", params=CASES)
def traced(request, tmp_path_factory):
    path, (change, model) = tmp_path_factory.mktemp("trace") / "step.json", CASES[request.param]
    record = step(tiny(change, model=model), "prefill", 2, 300, chrome_trace=path)
    return record, json.loads(path.read_text(encoding="utf-8"), parse_constant=pytest.fail)["traceEvents"]


def slices_by_track(events):
    processes = {event["pid"]: event["args"]["name"] for event in events if event["name"] == "process_name"}
    threads = {event["tid"]: event["args"]["name"] for event in events if event["name"] == "thread_name"}
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            tracks[f"{processes[event['pid']]}/{threads[event['tid']]}"].append(event)
    return tracks


def test_every_event_has_the_fields_of_its_kind(traced):
    for event in traced[1]:
        assert {name: type(event.get(name)) for name in FIELDS[event["ph"]]} == FIELDS[event["ph"]]
        assert min(event.get("ts", 0), event.get("dur", 0)) >= 0


def test_units_banks_and_links_have_tracks_on_which_slices_never_overlap(traced):
    tracks = slices_by_track(traced[1])
    units = {"host/PCIe", "CAR/validate", "CAR/dispatch", "chip 1/TensorCore", "chip 1/MXU", "chip 1/vector unit"}
    assert units | {"chip 0/bank 4", "links/0 → 1"} <= set(tracks)
    for slices in tracks.values():
        assert all(first["ts"] + first["dur"] <= second["ts"] + 1e-6 for first, second in pairwise(slices))


def test_an_arrow_follows_each_descriptor_through_the_four_phases(traced):
    record, events = traced
    phase_at = {(event["tid"], event["ts"]): event["cat"] for event in events if event["ph"] == "X"}
    arrows = defaultdict(list)
    for event in events:
        if event["ph"] in "stf":
            arrows[event["id"]].append(event)
    assert len(arrows) == record.counters["descriptors"]
    retries = 0
    for points in arrows.values():
        attempts = len(points) // 2 - 1
        retries += attempts - 1
        assert "".join(point["ph"] for point in points) == f"s{'t' * (len(points) - 2)}f"
        assert [phase_at[point["tid"], point["ts"]] for point in points] == ["request", "validate"] * attempts + [
            "dispatch",
            "execute",
        ]
        assert all(first["ts"] <= second["ts"] for first, second in pairwise(points))
    assert retries == record.counters["CAR_COUNTER_DISPATCH_REJECT"]


def test_slices_add_up_to_the_counters(traced):
    record, events = traced
    tracks, counters = slices_by_track(events), record.counters

    def total(track, field):
        return sum(event["args"][field] for name, slices in tracks.items() if track in name for event in slices)

    # A cycle is a nanosecond, and each slice is rounded to picoseconds.
    array_cycles = counters["CAR_COUNTER_TENSORCORE_ACTIVE_CYCLES"] + counters["feed_stall_cycles"]
    assert total("/TensorCore", "exact_us") * 1000 == approx(array_cycles, abs=0.1)
    assert total("/MXU", "exact_us") * 1000 == approx(counters["CAR_COUNTER_MXU_ACTIVE_CYCLES"], abs=0.1)
    assert total("/bank", "bytes") == approx(counters["HBM3E_COUNTER_TOTAL_BYTES"])
    assert total("/bank", "refresh_ns") == approx(counters["refresh_stall_ns"])
    assert total("→ host", "bytes") == approx(counters["cross_pair_bytes"])
    stalls_us = sum(event["args"]["exact_us"] for event in events if event["name"] == "stall")
    assert stalls_us * 1000 * record.chips_used == approx(counters["EXECUTION_STALL_CYCLES"])
    assert max(event["ts"] + event["dur"] for event in events if event["ph"] == "X") == approx(
        record.time_ms * 1000, abs=0.002
    )
