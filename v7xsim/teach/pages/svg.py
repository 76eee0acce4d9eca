"""A lesson's sequence diagram as an SVG, for slides and notebooks."""

from typing import Any

from v7xsim.report.html import templates
from v7xsim.teach.pages.look import LANES, look, note, region, title, who, wrapped
from v7xsim.teach.record import LessonRecord, ns

_LANES_X = (140, 300, 460, 620)
_LINE = 18
_LEAST_ROW = 48
_SENTENCE_CHARACTERS = 54
_COLOURS = {"plain": "#005a8f", "good": "#00694c", "bad": "#b23c00", "held": "#6b3fa0"}


def sequence_svg(lesson: LessonRecord) -> str:
    heading = [lesson.setup] if lesson.setup else []
    heading += [
        f"{title(sent)} {sent.opcode}: "
        + " → ".join(f"{region(each)}, bank {each.bank}, byte 0x{each.offset:x}" for each in (sent.src, sent.dst))
        for sent in lesson.descriptors
    ]
    top = 52 + _LINE * len(heading)
    y = top + 62
    rows: list[dict[str, Any]] = []
    for step, _ in lesson.rows:
        style, lines = look(step), wrapped(step.text, _SENTENCE_CHARACTERS)
        rows.append(
            {
                "y": y,
                "time": ns(step.time_ns),
                "x1": _LANES_X[style.source],
                "x2": _LANES_X[style.target],
                "label": f"{style.marked} {who(step)}",
                "note": note(step),
                "colour": _COLOURS[style.tone],
                "lines": lines,
            }
        )
        y += max(_LEAST_ROW, _LINE * len(lines) + 12)
    return (
        templates("v7xsim.teach.pages")
        .get_template("sequence.svg")
        .render(
            lesson=lesson,
            heading=heading,
            lanes=zip(LANES, _LANES_X, strict=True),
            top=top,
            rows=rows,
            bottom=y - 14,
            line=_LINE,
        )
    )
