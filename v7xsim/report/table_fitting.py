"""Fits a table into the width of a terminal, without ever breaking a word, a number or a key.

Cells are wrapped only at spaces. A table that is still too wide is divided into parts, each with some of its columns.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len

from v7xsim.report.document import Table

USUAL_GAP, NARROW_GAP = 3, 2  # between two columns, in characters
_LONGEST_FIGURE = 24  # a right-aligned figure of up to this width, such as "16.7 ± 0.97", stays on one line
_LEAST_PROSE_WIDTH = 16  # a narrower column of sentences is hard to read
# A line may break at a space, but not beside ± and not between a number and its unit.
_BREAK = r"(?<!±) (?!±)(?:(?<!\d )|(?!(?:[mµn]?s|W|°C|[kMGT]i?B(?:/s)?)\b))"


class FittedPart(NamedTuple):
    """Some or all of a table's columns. Their cells hold the line breaks that make them fit."""

    table: Table
    gap: int


class _Column(NamedTuple):
    cells: Sequence[str]  # the title comes first
    is_right: bool
    least_width: int
    body_width: int  # at which only the title is wrapped
    whole_width: int


def fitted_parts(table: Table, width: int) -> list[FittedPart] | None:
    """Returns the table in as few parts as fit. Each part repeats the first columns, which say what a row is about.

    Returns None if some column does not fit even beside those alone.
    """
    by_column = list(zip(table.columns, *table.rows, strict=True))
    if sum(max(map(cell_len, cells)) + USUAL_GAP for cells in by_column) - USUAL_GAP <= width:
        return [FittedPart(table, USUAL_GAP)]
    columns = [_column(cells, table.is_right(at)) for at, cells in enumerate(by_column)]
    if _least_width(columns) <= width:
        return [_fitted(columns, width)]
    count = 1
    while count < len(columns) - 1 and not columns[count].is_right and _least_width(columns[: count + 1]) <= width / 2:
        count += 1
    labels = columns[:count]
    parts = [list(labels)]
    for column in columns[count:]:
        if len(parts[-1]) > count and _least_width([*parts[-1], column]) > width:
            parts.append(list(labels))
        parts[-1].append(column)
    if any(_least_width(part) > width for part in parts):
        return None
    return [_fitted(part, width) for part in parts]


def wrapped(text: str, width: int) -> str:
    """Breaks a text into lines at spaces. A word that is wider than `width` gets a line of its own."""
    lines = []
    for paragraph in text.split("\n"):
        first, *others = re.split(_BREAK, paragraph)
        lines.append(first)
        for word in others:
            if cell_len(lines[-1]) + 1 + cell_len(word) <= width:
                lines[-1] += " " + word
            else:
                lines.append(word)
    return "\n".join(lines)


def _column(cells: Sequence[str], is_right: bool) -> _Column:
    title_width, *widths = (max(map(cell_len, cell.split("\n"))) for cell in cells)
    body_width = max(widths, default=0)
    longest_word = max(cell_len(word) for cell in cells for line in cell.split("\n") for word in re.split(_BREAK, line))
    figures = [width for cell, width in zip(cells[1:], widths, strict=True) if is_right and not cell[:1].isalpha()]
    least = max(longest_word, min(body_width, _LEAST_PROSE_WIDTH), min(max(figures, default=0), _LONGEST_FIGURE))
    return _Column(cells, is_right, least, max(least, body_width), max(title_width, body_width))


def _least_width(columns: Sequence[_Column], gap: int = NARROW_GAP) -> int:
    return sum(column.least_width for column in columns) + gap * (len(columns) - 1)


def _fitted(columns: Sequence[_Column], width: int) -> FittedPart:
    """Gives the spare width to the narrowest columns that need it: first for their cells, and then for their titles."""
    gap = USUAL_GAP if _least_width(columns, USUAL_GAP) <= width else NARROW_GAP
    widths, spare = [column.least_width for column in columns], width - _least_width(columns, gap)
    for wanted in ([column.body_width for column in columns], [column.whole_width for column in columns]):
        while spare and (cramped := [at for at, each in enumerate(widths) if each < wanted[at]]):
            widths[min(cramped, key=widths.__getitem__)] += 1
            spare -= 1
    cells = ([wrapped(cell, each) for cell in column.cells] for column, each in zip(columns, widths, strict=True))
    titles, *rows = zip(*cells, strict=True)
    return FittedPart(Table(titles, rows, "".join("r" if column.is_right else "l" for column in columns)), gap)
