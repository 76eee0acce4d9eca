"""Shows a document in the terminal."""

import shutil
import sys
from collections.abc import Iterator
from itertools import zip_longest

from rich.cells import cell_len

from v7xsim.files import printable
from v7xsim.report.document import Document, Heading, Table, Text
from v7xsim.report.table_fitting import FittedPart, fitted_parts, wrapped
from v7xsim.symbols import SPELL_OUT

Line = tuple[str, str]  # a text, and the style in which Rich shows it

_STYLES = {"plain": "", "answer": "bold", "warning": "yellow", "quiet": "dim", "code": "cyan"}
_PIPED_WIDTH = 120


def screen_width() -> int:
    columns = shutil.get_terminal_size().columns
    return columns if sys.stdout.isatty() else max(columns, _PIPED_WIDTH)


def show(document: Document) -> None:
    lines = list(_lines(document, screen_width()))
    if not sys.stdout.isatty():  # A script needs no styles, and importing Rich would take 4% of a short run.
        print(*(text for text, _ in lines), sep="\n")
        return
    from rich.console import Console
    from rich.text import Text as RichText

    Console().print(*(RichText(*line) for line in lines), sep="\n", soft_wrap=True)


def _shown(text: str) -> str:
    """The text as the stream will have it, so that its width can be measured."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, SPELL_OUT).decode(encoding)


def _lines(document: Document, width: int) -> Iterator[Line]:
    yield wrapped(_shown(document.title), width), "bold"
    after_table = False
    for block in document.blocks:
        if isinstance(block, Heading):
            yield "\n" + wrapped(_shown(block.text), width), "bold underline"
        elif isinstance(block, Text):
            text = ("\n" if after_table else "") + _shown(block.text)
            yield text if block.tone == "code" else wrapped(text, width), _STYLES[block.tone]
        elif isinstance(block, Table):
            yield from _table_lines(block, width)
        else:
            continue
        after_table = isinstance(block, Table)


def _table_lines(block: Table, width: int) -> Iterator[Line]:
    titles, *rows = ([_shown(cell) for cell in row] for row in (block.columns, *block.rows))
    if parts := fitted_parts(block._replace(columns=titles, rows=rows), width):
        for part in parts:
            yield from _part_lines(part)
        return
    # Not even two columns fit side by side, so each row becomes a list with a line for each cell.
    for row in rows:
        lines = (f"{title}: {cell}" if title else cell for title, cell in zip(titles, row, strict=True) if cell)
        yield "\n" + wrapped("\n".join(lines), width), ""


def _part_lines(part: FittedPart) -> Iterator[Line]:
    table, gap = part.table, " " * part.gap
    titles, *rows = ([cell.split("\n") for cell in row] for row in (table.columns, *table.rows))
    widths = [max(cell_len(line) for cell in cells for line in cell) for cells in zip(titles, *rows, strict=True)]

    def padded(column: int, text: str) -> str:
        padding = " " * (widths[column] - cell_len(text))
        return padding + text if table.is_right(column) else text + padding

    def side_by_side(cells: list[list[str]]) -> str:
        lines = zip_longest(*cells, fillvalue="")
        return "\n".join(gap.join(padded(*cell) for cell in enumerate(line)).rstrip() for line in lines)

    yield "", ""
    if any(table.columns):
        height = max(map(len, titles))
        yield side_by_side([[""] * (height - len(title)) + title for title in titles]), "bold"
        yield _shown("─") * (sum(widths) + part.gap * (len(widths) - 1)), ""
    for row in rows:
        yield side_by_side(row), ""
