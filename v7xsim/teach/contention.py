"""Who waited for the shared CAR, where, behind whom and for how long, as read from the recorded times."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from v7xsim.config.hardware import Hardware
from v7xsim.metrics.recorder import Slice
from v7xsim.teach.record import Step, ns
from v7xsim.units import NS

PCIE, VALIDATOR = "PCIe", "validator"
_ROUNDING_NS = 0.002  # slices are in whole picoseconds


class Contest(NamedTuple):
    """A turn at the validator for which both pairs were waiting."""

    winner: Step
    waits: list[Step]  # the winner's among them, from the oldest


def with_pcie_waits(slices: Sequence[Slice], hardware: Hardware) -> Iterator[Slice]:
    """Parts each request into its wait and its trip: the link is free a latency before the packet ahead arrives."""
    arrivals_ps = {piece.end_ps for piece in slices if piece.name == "request"}
    latency_ps = round(hardware.host.latency_ns * NS)
    for piece in slices:
        if piece.name == "request":
            free_ps = max((each for each in arrivals_ps if each < piece.end_ps), default=0) - latency_ps
            if free_ps > piece.start_ps:
                yield piece._replace(name="wait", end_ps=free_ps, detail=piece.detail | {"cause": PCIE})
                piece = piece._replace(start_ps=free_ps)
        elif piece.name == "wait":
            piece = piece._replace(detail=piece.detail | {"cause": VALIDATOR})
        yield piece


def wait_in_words(wait: Step, steps: Sequence[Step], hardware: Hardware) -> str:
    opening = f"{wait.named} waits {ns(wait.duration_ns)} ns for the"
    if wait.outcome == PCIE:
        ahead = [
            step
            for step in steps
            if step.phase == "request" and _overlap_ns(wait, step.time_ns, step.end_ns - hardware.host.latency_ns)
        ]
        return f"{opening} PCIe link, which sends one packet at a time{_behind(ahead)}."
    slot_ns = hardware.car.ring_slot_ns
    held_ns = [
        (turn, _overlap_ns(wait, turn.time_ns, max(turn.end_ns, turn.time_ns + slot_ns))) for turn in _turns(steps)
    ]
    ahead = [turn for turn, overlap_ns in held_ns if overlap_ns]
    what = "validator and a slot on the ring" if any(turn.duration_ns < slot_ns for turn in ahead) else "validator"
    sentence = f"{opening} {what}{_behind(ahead)}."
    # Only the power budget keeps the validator idle while something waits.
    idle_ns = wait.duration_ns - sum(overlap_ns for _, overlap_ns in held_ns)
    if idle_ns > _ROUNDING_NS * len(held_ns):
        sentence += f" For {ns(idle_ns)} ns of that the validator is idle, until the shared power budget has room."
    return sentence


def summary(steps: Sequence[Step]) -> list[str]:
    """The order of the turns, and each pair's waits, summed over its packets."""
    parts = ["order " + ", ".join(turn.who for turn in _turns(steps))]
    for pair in sorted({step.pair for step in steps if step.pair is not None}):
        pcie_ns, validator_ns = (
            sum(step.duration_ns for step in steps if (step.phase, step.outcome, step.pair) == ("wait", place, pair))
            for place in (PCIE, VALIDATOR)
        )
        parts.append(f"pair {pair} waited {ns(pcie_ns)} ns for PCIe and {ns(validator_ns)} ns for the validator")
    return parts


def contests(steps: Sequence[Step]) -> Iterator[Contest]:
    waits = [step for step in steps if (step.phase, step.outcome) == ("wait", VALIDATOR)]
    for before, turn in itertools.pairwise(_turns(steps)):
        # The policy picks as the turn before ends; a pick that then waits for power keeps its place.
        waiting = [wait for wait in waits if wait.time_ns <= before.end_ns and wait.end_ns >= turn.time_ns]
        winner = next((wait for wait in waiting if wait.end_ns == turn.time_ns), None)
        if winner and len({wait.pair for wait in waiting}) > 1:
            yield Contest(winner, waiting)


def _turns(steps: Sequence[Step]) -> list[Step]:
    """A packet has one turn, however many verdicts come of it."""
    turns: dict[object, Step] = {}
    for step in steps:
        if step.phase in ("validate", "unchecked"):
            key = step.time_ns, step.pair
            others = turns[key].descriptors if key in turns else []
            turns[key] = step.model_copy(update={"descriptors": [*others, *step.descriptors]})
    return list(turns.values())


def _overlap_ns(wait: Step, start_ns: float, end_ns: float) -> float:
    return max(round(min(wait.end_ns, end_ns) - max(wait.time_ns, start_ns), 3), 0)


def _behind(ahead: Sequence[Step]) -> str:
    if not ahead:
        return ""
    *others, last = (step.named for step in ahead)
    return ", behind " + (f"{', '.join(others)} and {last}" if others else last)
