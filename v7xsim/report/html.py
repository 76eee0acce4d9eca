"""A document as one self-contained HTML page, or as a fragment for a notebook."""

import base64
import html
from functools import cache

import jinja2

from v7xsim.report.document import Document, Plot
from v7xsim.version import __version__


@cache
def templates(package: str = "v7xsim.report") -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(package), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.tests["kind"] = lambda block, name: type(block).__name__ == name
    return environment


def page(document: Document) -> str:
    template = templates().get_template("report.html")
    return template.render(document=document, whole_page=True, picture=_picture, version=__version__)


def fragment(document: Document) -> str:
    """Without the plots."""
    return templates().get_template("report.html").render(document=document, whole_page=False)


def image(plot: Plot) -> str:
    """A plot to go with a fragment."""
    png = base64.b64encode(plot.picture("png", dpi=90)).decode()
    return f'<img src="data:image/png;base64,{png}" alt="{html.escape(plot.caption)}">'


def _picture(plot: Plot) -> str:
    import matplotlib

    # The browser sets the text, in any script. A fixed salt makes the same result give the same page.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "v7xsim"}):
        svg = plot.picture("svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()
