"""Markdown for the scripts beside this file."""

from collections.abc import Iterable, Sequence


def table(columns: Sequence[str], rows: Iterable[Sequence[str]], right: Sequence[int] = ()) -> str:
    """`right` lists the columns that are aligned to the right."""
    rule = ["--:" if column in right else "---" for column in range(len(columns))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (columns, rule, *rows))
