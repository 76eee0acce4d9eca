"""How each kind of step is drawn, in the terminal, the SVG and the page alike."""

import re
import textwrap
from typing import Literal, NamedTuple

from v7xsim.teach.record import Buffer, LessonStep, Sent, spans

LANES = ("host", "CAR", "MXUs", "banks")
HOST, CAR, MXUS, BANKS = range(len(LANES))

Tone = Literal["plain", "good", "bad", "held"]
Stage = Literal["request", "validate", "dispatch", "execute", "reply"]


class Look(NamedTuple):
    """The arrow, label and colour of one kind of step."""

    source: int
    target: int  # equal to `source` for something that happens in one place
    stage: Stage  # the phase that it is part of, or a reply to the host
    label: str
    tone: Tone = "plain"

    @property
    def sign(self) -> str:
        """The sign that marks a good or bad outcome, so that colour is not the only clue."""
        return {"plain": "", "good": "✓ ", "bad": "✗ ", "held": ""}[self.tone]

    @property
    def colour(self) -> str:
        """The CSS class that colours the step: that of its phase, unless it is a wait or a fault."""
        return self.tone if self.tone in ("bad", "held") else self.stage

    @property
    def marked(self) -> str:
        return self.sign + self.label


_LOOKS = {
    "request": Look(HOST, CAR, "request", "request"),
    "wait queue": Look(HOST, HOST, "request", "wait", "held"),
    "wait PCIe": Look(HOST, HOST, "request", "wait", "held"),
    "wait validator": Look(CAR, CAR, "validate", "wait", "held"),
    "wait predecessor": Look(MXUS, MXUS, "execute", "wait", "held"),
    "validate accepted": Look(CAR, CAR, "validate", "validate", "good"),
    "validate": Look(CAR, CAR, "validate", "validate", "bad"),
    "unchecked": Look(CAR, CAR, "validate", "no check"),
    "drop": Look(CAR, CAR, "validate", "dropped", "bad"),
    "timeout": Look(CAR, CAR, "validate", "no answer", "bad"),
    "dispatch": Look(CAR, MXUS, "dispatch", "dispatch"),
    "offset": Look(MXUS, MXUS, "dispatch", "offset"),
    "start": Look(MXUS, MXUS, "execute", "start", "bad"),
    "stall": Look(MXUS, MXUS, "execute", "stall", "bad"),
    "garbage": Look(MXUS, BANKS, "execute", "garbage", "bad"),
    "execute": Look(MXUS, BANKS, "execute", "execute"),
    "remap": Look(CAR, BANKS, "execute", "remap"),
    "ack": Look(BANKS, CAR, "reply", "ack"),
    "check": Look(CAR, CAR, "validate", "health", "good"),
    "load stale": Look(BANKS, MXUS, "execute", "load", "bad"),
    "load": Look(BANKS, MXUS, "execute", "load", "good"),
    "answer": Look(MXUS, CAR, "reply", "answer"),
    "retry": Look(CAR, HOST, "reply", "retry", "bad"),
    "give up": Look(CAR, HOST, "reply", "give up", "bad"),
    "done": Look(CAR, HOST, "reply", "done"),
    "healthy": Look(CAR, HOST, "reply", "alive", "good"),
    "alarm": Look(CAR, HOST, "reply", "alarm", "bad"),
}

_NOTES = {
    "validate accepted": "accepted",
    "validate address": "illegal address",
    "validate bank": "same bank",
    "validate power": "over budget",
    "validate batch": "whole batch",
    "stall missed offset": "missed start",
    "stall bank conflict": "bank conflict",
    "wait queue": "for the queue",
    "wait predecessor": "for its turn",
    "wait PCIe": "for PCIe",
    "wait validator": "for validator",
    "load stale": "old mapping",
    "load fresh": "new mapping",
}


def look(step: LessonStep) -> Look:
    return _LOOKS.get(f"{step.phase} {step.outcome}") or _LOOKS[step.phase]


def note(step: LessonStep) -> str:
    """A few words to go under the label."""
    if step.pairs:
        return f"{'pairs' if len(step.pairs) > 1 else 'pair'} {spans(step.pairs)}"
    if step.phase == "execute":
        return f"bank {step.descriptors[0].src.bank} to {step.descriptors[0].dst.bank}"
    return _NOTES.get(f"{step.phase} {step.outcome}", "" if step.pair is None else f"pair {step.pair}")


def who(step: LessonStep) -> str:
    """Names the step's descriptors, or counts them if their names are too long for an arrow."""
    return step.who if len(step.who) <= len("D0–D31") else f"×{len(step.descriptors)}"


def title(sent: Sent) -> str:
    return f"D{sent.number}" + (f" (pair {sent.pair})" if sent.pair is not None else "")


def wrapped(sentence: str, width: int) -> list[str]:
    """Wraps a sentence into lines, without separating a number from its unit."""
    glued = re.sub(r"(?<=\d) (?=(ns|ms|W|°C|GB)\b)", "\N{NO-BREAK SPACE}", sentence)
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in textwrap.wrap(glued, width, break_on_hyphens=False)]


def region(buffer: Buffer) -> str:
    return f"0x{buffer.region:02x} {buffer.region_name or '(none)'}"
