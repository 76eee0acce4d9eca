"""A lesson in the terminal: a sequence diagram between two short documents."""

import itertools
from collections.abc import Callable, Mapping

from rich.console import Console
from rich.text import Text as RichText

from v7xsim.report import terminal
from v7xsim.report.document import Block, Document, Table, Text
from v7xsim.teach.pages.look import LANES, look, note, region, title, who, wrapped
from v7xsim.teach.record import LessonRecord, LessonStep, ns

_TIME_WIDTH = 10
_GAP = 19
_COLUMNS = [_TIME_WIDTH + 3 + lane * _GAP for lane in range(len(LANES))]
_DIAGRAM_WIDTH = _COLUMNS[-1] + 4
_LEAST_TEXT_WIDTH = 36
_STYLES = {"plain": "", "good": "green", "bad": "red", "held": "magenta"}
_ASCII = str.maketrans("│─►◄█✓✗–×", "|-><#+x-x")


def show_lesson(lesson: LessonRecord, goes_on: Callable[[], bool]) -> None:
    """Prints a lesson. `goes_on` is called before each row but the first. It may wait for a key, and False stops."""
    screen, width = Console(), terminal.screen_width()
    signs = _ASCII if screen.options.ascii_only else {}
    terminal.show(_opening(lesson))
    screen.print(RichText("\n" + _header() if width >= _DIAGRAM_WIDTH else "", "bold"), soft_wrap=True)
    for index, (step, _) in enumerate(lesson.rows):
        if index and not goes_on():
            return
        for drawing, words in _lines(step, width):
            line = RichText.assemble((drawing.translate(signs), _STYLES[look(step).tone]), words.translate(signs))
            line.highlight_regex(r"[│|]", "default dim")
            line.rstrip()
            screen.print(line, soft_wrap=True)
    screen.print()
    terminal.show(_closing(lesson))


def diagram(lesson: LessonRecord, width: int = 120) -> str:
    rows = (drawing + words for step, _ in lesson.rows for drawing, words in _lines(step, width))
    return "\n".join([lesson.title, _header(), *map(str.rstrip, rows), lesson.result])


def contents(titles: Mapping[str, str]) -> Document:
    rows = [[str(number), name, title] for number, (name, title) in enumerate(titles.items(), 1)]
    hints = [
        Text("To step through a lesson with one key press for each event:"),
        Text("v7xsim teach bank-conflict --pause", "code"),
        Text("To get all the lessons on one page, with questions:"),
        Text("v7xsim teach --html lessons.html", "code"),
    ]
    return Document("\nAll lessons", [Table(["", "Name", "Shows"], rows, "rll"), *hints])


def _opening(lesson: LessonRecord) -> Document:
    rows = [
        [
            *((title(sent), sent.opcode) if name == "src" else ("", "")),
            name,
            buffer.address,
            region(buffer),
            str(buffer.bank),
            f"0x{buffer.offset:x}",
        ]
        for sent in lesson.descriptors
        for name, buffer in (("src", sent.src), ("dst", sent.dst))
    ]
    blocks: list[Block] = [block for block in (Text(lesson.intro), Text(lesson.setup, "code")) if block.text]
    return Document(
        lesson.title, [*blocks, Table(["", "Opcode", "", "Address", "Region", "Bank", "Byte"], rows, "lllllrr")]
    )


def _closing(lesson: LessonRecord) -> Document:
    blocks: list[Block] = []
    if lesson.alternatives:
        blocks.append(Table(["What if", "Result"], [[each.choice, each.result] for each in lesson.alternatives], "ll"))
    if lesson.takeaway:
        blocks.append(Text(lesson.takeaway, "answer"))
    return Document(lesson.result, blocks)


def _header() -> str:
    line = list("time (ns)".rjust(_TIME_WIDTH).ljust(_DIAGRAM_WIDTH))
    for column, name in zip(_COLUMNS, LANES, strict=True):
        _write(line, column - (len(name) - 1) // 2, name)
    return "".join(line).rstrip()


def _lines(step: LessonStep, width: int) -> list[tuple[str, str]]:
    """Returns the drawing and the words of each line of a step. In a narrow terminal the words go under the drawing.

    If not even the drawing fits, the step's time takes its place.
    """
    if width < _DIAGRAM_WIDTH:
        return [(f"{ns(step.time_ns)} ns", ""), *(("  ", line) for line in wrapped(step.text, max(width - 2, 20)))]
    style, first, second = look(step), _lifelines(), _lifelines()
    left, right = sorted((_COLUMNS[style.source], _COLUMNS[style.target]))
    label = f" {style.marked} {who(step)} "
    if left == right:
        _write(first, left, "█" + label)
        _write(second, left + 2, note(step))
    else:
        shaft = label.center(right - left - 2, "─")
        _write(first, left + 1, shaft + "►" if style.target > style.source else "◄" + shaft)
        _write(second, left + 1, note(step).center(_GAP - 1))
    drawings = [
        ns(step.time_ns).rjust(_TIME_WIDTH) + "".join(first[_TIME_WIDTH:]),
        *(["".join(second)] if note(step) else []),
    ]
    blank = "".join(_lifelines())
    if width - _DIAGRAM_WIDTH < _LEAST_TEXT_WIDTH:
        under = wrapped(step.text, max(width - _COLUMNS[0] - 3, 20))
        return [
            *((drawing, "") for drawing in drawings),
            *((blank[: _COLUMNS[0] + 2], line) for line in under),
            (blank, ""),
        ]
    beside = wrapped(step.text, width - _DIAGRAM_WIDTH - 1)
    rows = [(drawing or blank, words or "") for drawing, words in itertools.zip_longest(drawings, beside)]
    return [*rows, (blank, "")]


def _lifelines() -> list[str]:
    return ["│" if column in _COLUMNS else " " for column in range(_DIAGRAM_WIDTH)]


def _write(line: list[str], column: int, text: str) -> None:
    line[column : column + len(text)] = text
