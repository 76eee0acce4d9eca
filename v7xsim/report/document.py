"""A report as a list of blocks, which both the terminal and the HTML page can show.

Text in a block is never interpreted as markup.
"""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Heading(NamedTuple):
    text: str
    is_anchor: bool = False  # on a page, a link can point to it by its text


class Text(NamedTuple):
    text: str
    tone: Literal["plain", "answer", "warning", "quiet", "code"] = "plain"


class Table(NamedTuple):
    columns: Sequence[str]
    rows: Sequence[Sequence[str]]
    align: str = ""  # "l" or "r" for each column; by default the first is aligned left and the others right
    folded_under: str = ""  # if given, a page hides the table behind this label until the reader clicks it
    links: bool = False  # on a page, each row's first cell links to the heading with the same text

    def is_right(self, column: int) -> bool:
        return self.align[column] == "r" if self.align else column > 0


class Plot(NamedTuple):
    """A figure. It is drawn only when a page or a file needs it, and the terminal leaves it out."""

    name: str
    caption: str
    draw: Callable[[], "Figure"]

    def picture(self, file_format: str, **options: Any) -> bytes:
        """Draws the plot and returns the file's bytes. The options are passed to Matplotlib's `savefig`."""
        picture = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing from")
            figure = self.draw()
            # Laying the figure out here spares `savefig` a trial drawing, which takes a quarter of its time.
            if layout := figure.get_layout_engine():
                layout.execute(figure)
                figure.set_layout_engine(None)
            figure.savefig(picture, format=file_format, **options)
        return picture.getvalue()


class RunExplorer(NamedTuple):
    """The interactive charts of a run over time. The page's script draws them from `data`."""

    data: Mapping[str, Any]
    notes: Sequence[str]
    without_scripts: Plot


Block = Heading | Text | Table | Plot | RunExplorer


class Document(NamedTuple):
    title: str
    blocks: Sequence[Block]


def cause_name(cause: str) -> str:
    return cause.replace("_", " ").replace("kv", "KV").replace("ecc", "ECC")
