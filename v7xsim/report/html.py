"""A document as one self-contained HTML page, or as a fragment for a notebook."""

import base64
import html
import math
from functools import cache, partial
from importlib import resources

import jinja2

from v7xsim.files import printable
from v7xsim.report.document import Document, Plot, Table
from v7xsim.version import __version__

_PADDING = 2  # of a cell, in characters
_ONE_LINE, _LONGEST_WORD = 12, 24


@cache
def templates(package: str = "v7xsim.report") -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    environment.policies["json.dumps_kwargs"] = {"sort_keys": True, "separators": (",", ":")}
    environment.filters.update(width_needed=_width_needed, wrapping=_wrapping)
    environment.tests["kind"] = lambda block, name: type(block).__name__ == name
    return environment


def page(document: Document) -> str:
    template = templates().get_template("report.html")
    return template.render(
        document=document, whole_page=True, picture=_picture, verbatim=_verbatim, version=__version__
    )


def fragment(document: Document) -> str:
    """Without the plots."""
    return templates().get_template("report.html").render(document=document, whole_page=False)


def image(plot: Plot) -> str:
    """A plot to go with a fragment."""
    png = base64.b64encode(plot.picture("png", dpi=90)).decode()
    return f'<img src="data:image/png;base64,{png}" alt="{html.escape(printable(plot.caption))}">'


def _verbatim(name: str) -> str:
    """A script or style sheet, whose braces are not the template language's."""
    return resources.files("v7xsim.report").joinpath("templates", name).read_text(encoding="utf-8")


def _longest_word(text: str) -> int:
    return max(map(len, printable(text).split()), default=0)


def _wrapping(cell: str) -> str:
    """A figure stays on one line, a sentence breaks between words, and a long key anywhere."""
    return "nowhere" if len(cell) <= _ONE_LINE else "anywhere" if _longest_word(cell) > _LONGEST_WORD else "at-spaces"


def _width_needed(table: Table) -> int:
    """In widths of a digit, up to the next five. Letters are narrower, and a title is bold."""
    total = 0.0
    for title, *cells in zip(table.columns, *table.rows, strict=True):
        needs = (max(min(_longest_word(cell), _LONGEST_WORD), min(len(cell), _ONE_LINE)) for cell in cells)
        total += 0.95 * max([1.15 * _longest_word(title), *needs]) + _PADDING
    return 5 * math.ceil(total / 5)


def _picture(plot: Plot, narrow: bool = False) -> str:
    import matplotlib

    from v7xsim.report.canvas import for_a_phone

    if narrow:
        plot = Plot(plot.name, plot.caption, partial(for_a_phone, plot.draw))
    # The browser sets the text, in any script. A fixed salt makes the same result give the same page.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "v7xsim"}):
        svg = plot.picture("svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
