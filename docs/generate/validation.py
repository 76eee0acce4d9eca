"""Rewrites the tables of docs/validation.md from a run."""

import re
from pathlib import Path

import v7xsim
from v7xsim.report.validation import groups_table, points_table, worst_points


def markdown(table):
    rule = ["--:" if table.is_right(column) else "---" for column in range(len(table.columns))]
    return "\n".join("| " + " | ".join(row) + " |" for row in (table.columns, rule, *table.rows))


path = Path(__file__).parents[1] / "validation.md"
text = path.read_text(encoding="utf-8")
validation = v7xsim.validate()
tables = {"groups": groups_table(validation.groups), "worst": points_table(worst_points(validation.points))}
for name, table in tables.items():
    text = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1{markdown(table)}\n\2", text)
path.write_text(text, encoding="utf-8")
