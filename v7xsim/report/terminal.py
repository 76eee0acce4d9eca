"""Shows a document in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text as RichText

from v7xsim.files import printable
from v7xsim.report.document import Document, Heading, Table, Text
from v7xsim.report.table_fitting import NARROW_GAP, FittedPart, fitted_parts, wrapped

_STYLES = {"plain": "", "answer": "bold", "warning": "yellow", "quiet": "dim", "code": "cyan"}
_PIPED_WIDTH = 120


def console() -> Console:
    screen = Console(highlight=False, markup=False, emoji=False)
    if not screen.is_terminal:
        screen.width = max(screen.width, _PIPED_WIDTH)
    return screen


def show(document: Document) -> None:
    screen = console()
    screen.print(RichText(printable(document.title), "bold"))
    after_table = False
    for block in document.blocks:
        if isinstance(block, Heading):
            screen.print(RichText("\n" + printable(block.text), "bold underline"))
        elif isinstance(block, Text):
            text = RichText(("\n" if after_table else "") + printable(block.text), _STYLES[block.tone])
            screen.print(text, soft_wrap=block.tone == "code")
        elif isinstance(block, Table):
            _show_table(screen, block)
        else:
            continue
        after_table = isinstance(block, Table)


def _show_table(screen: Console, block: Table) -> None:
    titles, *rows = ([printable(cell).expandtabs() for cell in row] for row in (block.columns, *block.rows))
    if parts := fitted_parts(block._replace(columns=titles, rows=rows), screen.width):
        for part in parts:
            screen.print()
            screen.print(_drawn(part))
        return
    # Not even two columns fit side by side, so each row becomes a list with a line for each cell.
    for row in rows:
        lines = (f"{title}: {cell}" if title else cell for title, cell in zip(titles, row, strict=True) if cell)
        screen.print(RichText("\n" + wrapped("\n".join(lines), screen.width)), soft_wrap=True)


def _drawn(part: FittedPart) -> RichTable:
    block = part.table
    table = RichTable(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=(0, 1, 0, 0) if part.gap == NARROW_GAP else (0, 1),  # the box adds one more space
        pad_edge=False,
        show_header=any(block.columns),
    )
    for index, name in enumerate(block.columns):
        table.add_column(RichText(name), justify="right" if block.is_right(index) else "left", overflow="fold")
    for row in block.rows:
        table.add_row(*map(RichText, row))
    return table
