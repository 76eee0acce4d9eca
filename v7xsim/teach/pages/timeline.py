"""Lays a lesson out on a stretched time axis, on which 2 ns can be read beside 500 ns."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from v7xsim.teach.pages.look import Stage, look, who
from v7xsim.teach.record import LessonRecord, Step, ns

_LEAST_GAP_REM = 1.0
_REM_PER_DECADE = 2.8
_REM_PER_CHARACTER = 0.54


class Bar(NamedTuple):
    text: str
    start_rem: float
    end_rem: float
    row: int  # bars that overlap in a lane, as packets in flight do, each take a row of it


def bars(lesson: LessonRecord) -> list[Bar]:
    steps = lesson.steps
    texts = [_text(step, names_descriptors=len(lesson.descriptors) > 1) for step in steps]
    needs_rem = [(len(text) + 1.5) * _REM_PER_CHARACTER for text in texts]
    axis = _axis(steps, needs_rem)
    row_ends: dict[tuple[Stage, int], float] = {}
    laid_out = []
    for step, text, need_rem in zip(steps, texts, needs_rem, strict=True):
        lane, start = look(step).stage, axis[step.time_ns]
        row = next(row for row in itertools.count() if row_ends.get((lane, row), start) <= start)
        row_ends[lane, row] = end = axis[step.end_ns] if step.duration_ns else start + need_rem
        laid_out.append(Bar(text, start, end, row))
    return laid_out


def _text(step: Step, names_descriptors: bool) -> str:
    style = look(step)
    words = [who(step)] * names_descriptors + [style.label] * (style.label != style.stage)
    words += [f"{ns(step.duration_ns)} ns"] * bool(step.duration_ns or not words)
    return style.sign + " ".join(words)


def _axis(steps: Sequence[Step], needs_rem: Sequence[float]) -> dict[float, float]:
    """Where each moment lies. A gap grows with the logarithm of its length, and until the bars' words fit."""
    moments = sorted({time_ns for step in steps for time_ns in (step.time_ns, step.end_ns)})
    axis = {moments[0]: 0.0}
    for earlier, later in itertools.pairwise(moments):
        fitting = [
            axis[step.time_ns] + need_rem
            for step, need_rem in zip(steps, needs_rem, strict=True)
            if step.time_ns < step.end_ns == later
        ]
        axis[later] = max(
            [axis[earlier] + _LEAST_GAP_REM + _REM_PER_DECADE * math.log10(1 + later - earlier), *fitting]
        )
    return axis
