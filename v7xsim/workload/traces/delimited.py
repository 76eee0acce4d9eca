"""Rows parted by commas, semicolons, tabs, bars or spaces."""

import csv
from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

from v7xsim.workload.traces.formats import REQUIRED_ROLES, Layout, folded
from v7xsim.workload.traces.lines import Block, Lines
from v7xsim.workload.traces.trace import LineError

DELIMITERS = ",;\t| "

_MAX_HEADER_CHARACTERS = 65_536


def split_header(line: str, delimiter: str) -> list[str]:
    # numpy.savetxt writes its header as a comment.
    text = line[:_MAX_HEADER_CHARACTERS].removeprefix("# ").strip(" \n")
    return next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])


def delimited_blocks(lines: Lines, delimiter: str, layout: Layout) -> Iterator[Block]:
    while chunk := lines.chunk():
        numbers = range(lines.number - len(chunk) + 1, lines.number + 1)
        if block := _split_at_once(chunk, numbers, delimiter, layout):
            yield block
        elif rows := list(_rows(chunk, numbers, lines, delimiter, layout)):
            yield Block.of_rows(layout.places, rows)


def _split_at_once(chunk: list[str], numbers: range, delimiter: str, layout: Layout) -> Block | None:
    """Several times quicker than going row by row, if every line is a plain row of full width."""
    width = len(layout.header)
    text = delimiter.join(chunk)
    if delimiter == " " or '"' in text or "# " in text:
        return None
    if set(map(str.count, chunk, repeat(delimiter))) != {width - 1}:
        return None
    cells = text.split(delimiter)
    block = Block(numbers, {role: cells[place::width] for role, place in layout.places.items()})
    return block if all(map(str.isdigit, block.cells["prompt_tokens"])) else None


def _rows(chunk: list[str], numbers: range, more: Lines, delimiter: str, layout: Layout) -> Iterator[tuple[Any, ...]]:
    # A comment becomes a blank line, so that its quotes are not parsed and the lines still count.
    texts = ("" if text.startswith("# ") else text.strip(" \n") + "\n" for text in chain(chunk, more))
    reader = csv.reader(texts, delimiter=delimiter, skipinitialspace=True, strict=True)
    prompt_place = layout.places["prompt_tokens"]
    prompt_name = folded(layout.header[prompt_place])
    # Only a quoted cell that runs past the chunk's end draws on `more`.
    while reader.line_num < len(chunk):
        line = numbers[reader.line_num]
        try:
            cells = _fitted(next(reader), line, layout)
        except csv.Error as error:
            raise LineError(line, f"the row's quotes do not pair up ({error}). Correct them.") from None
        # Where files were joined, the header comes again.
        if cells and folded(cells[prompt_place]) != prompt_name:
            yield (line, *(cells[place] for place in layout.places.values()))


def _fitted(cells: list[str], line: int, layout: Layout) -> list[str]:
    """The row at the header's width, or no cells if it is blank."""
    if not "".join(cells).strip(" \t\xa0\x1a"):
        return []
    width = len(layout.header)
    needed = 1 + max(place for role, place in layout.places.items() if role in REQUIRED_ROLES)
    if len(cells) < needed or "".join(cells[width:]).strip():
        raise LineError(
            line,
            f"the row has {len(cells)} cell{'s' * (len(cells) != 1)} and the header has {width}. "
            "Correct or remove the row, and quote any value that holds the delimiter.",
        )
    return (cells + [""] * width)[:width]
