"""Markdown for the scripts beside this file."""

import re
from collections.abc import Iterable, Sequence

# The sections of findings.md that have scripts of their own.
AGENTS_HEADING = "## Do remap tables and pairs help a current MoE model, and agents?"
BEST_NODE_HEADING = "## The best node on the v7x's own budget"
MECHANISMS_HEADING = "## When does each mechanism matter?"


def table(columns: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[int] = ()) -> str:
    """`right` lists the columns that are aligned to the right."""
    rule = ["--:" if column in right else "---" for column in range(len(columns))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (columns, rule, *rows))


def section_of(page: str, heading: str) -> str:
    """From a second-level heading to the next, or nothing if the page lacks it."""
    found = re.search(rf"^{re.escape(heading)}\n.*?(?=\n^## |\Z)", page, re.MULTILINE | re.DOTALL)
    return found[0] if found else ""


def with_section(page: str, section: str) -> str:
    """The section takes the place of the one with its heading, or else goes last."""
    if not section:
        return page
    old = section_of(page, section.partition("\n")[0])
    return page.replace(old, section) if old else f"{page}\n{section}"
