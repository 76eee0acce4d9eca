"""Lays out a run as a row of bars for each descriptor. The axis is stretched, so that 2 ns shows beside 500 ns."""

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from v7xsim.teach.pages.look import look, note, title
from v7xsim.teach.record import LessonRecord, LessonStep, ns, row_numbers, stretches

# Distances on the stretched axis are measured in characters of the bars' labels.
_LEAST_GAP = 0.5
_GAP_PER_DECADE = 4.0
_MARGIN = 2
_MOST_TALL_ROWS = 4  # with more rows, each is too low for a label of two lines

# A point on the axis: a time, and whether it is the end of that instant. A step of no length needs room too.
_Moment = tuple[float, bool]


class Span(NamedTuple):
    """A bar's position and width, as percentages of the axis."""

    left: float
    width: float


class Bar(NamedTuple):
    step: int  # the row of the diagram that shows it, counted from 1
    colour: str
    name: str
    brief: str  # the part of the label that stays when the bar is narrow
    unit: str
    tip: str
    row: int
    rows: int
    stretched: Span
    to_scale: Span


class TimelinePicture(NamedTuple):
    rows: list[str]
    is_tall: bool
    bars: list[Bar]
    end_ns: float
    end: str


def timeline(lesson: LessonRecord, always_tall: bool = False) -> TimelinePicture:
    """`always_tall` gives every row two lines, for a page that has the height to spare."""
    steps, numbers = lesson.steps, [sent.number for sent in lesson.descriptors]
    rows = [title(sent) for sent in lesson.descriptors]
    if any(step.pairs for step in steps):
        rows.append("starts")
    is_tall = always_tall or len(rows) <= _MOST_TALL_ROWS
    axis, end_ns = _axis(steps, is_tall), lesson.end_ns
    bars = [
        Bar(
            number,
            look(step).colour,
            *_words(step),
            tip=step.text,
            row=first,
            rows=last - first + 1,
            stretched=_span([axis[moment] for moment in _moments(step)], max(axis.values())),
            to_scale=_span([step.time_ns, step.end_ns], end_ns or 1),
        )
        for number, step in zip(row_numbers(steps, lesson.rows), steps, strict=True)
        for first, last in stretches([len(numbers)] if step.pairs else list(map(numbers.index, step.numbers)))
    ]
    return TimelinePicture(rows, is_tall, bars, end_ns, ns(end_ns))


def _is_instant(step: LessonStep) -> bool:
    """Tells whether a step is drawn as a mark with no length. A pair that starts on its own is drawn that way."""
    return bool(step.pairs) or not step.duration_ns


def _moments(step: LessonStep) -> tuple[_Moment, _Moment]:
    if _is_instant(step):
        return (step.time_ns, False), (step.time_ns, True)
    return (step.time_ns, True), (step.end_ns, False)


def _words(step: LessonStep) -> tuple[str, str, str]:
    """A bar's name, brief and unit."""
    style = look(step)
    if step.pairs:
        name, _, numbers = note(step).partition(" ")
        return name, numbers, ""
    if _is_instant(step):
        return (style.label, style.sign.strip(), "") if style.sign else ("", style.label, "")
    return note(step) if step.phase == "wait" else style.marked, ns(step.duration_ns), " ns"


def _characters(step: LessonStep, is_tall: bool) -> int:
    """Returns the width of a bar's label. In a tall row, the name has a line of its own."""
    name, brief, unit = _words(step)
    return max(len(name), len(brief + unit)) if is_tall else len(f"{name} {brief}{unit}")


def _axis(steps: Sequence[LessonStep], is_tall: bool) -> dict[_Moment, float]:
    """Places each moment on the axis.

    The gap between two moments grows with the logarithm of its length, and is then widened until the labels fit.
    """
    needs = [(*_moments(step), _characters(step, is_tall) + _MARGIN) for step in steps]
    moments = sorted({moment for start, end, _ in needs for moment in (start, end)})
    axis = {moments[0]: 0.0}
    for earlier, later in itertools.pairwise(moments):
        gap_ns = later[0] - earlier[0]
        least = axis[earlier] + _LEAST_GAP * bool(gap_ns) + _GAP_PER_DECADE * math.log10(1 + gap_ns)
        axis[later] = max([least, *(axis[start] + need for start, end, need in needs if end == later)])
    return axis


def _span(ends: Sequence[float], whole: float) -> Span:
    start, end = ends
    return Span(round(100 * start / whole, 2), round(100 * (end - start) / whole, 2))
