"""Rewrites the tables of docs/validation.md from a run."""

import re
from pathlib import Path

from _markdown import table

import v7xsim
from v7xsim.validation.page import groups_table, points_table, worst_points

path = Path(__file__).parents[1] / "validation.md"
text = path.read_text(encoding="utf-8")
validation = v7xsim.validate()
tables = {"groups": groups_table(validation.groups), "worst": points_table(worst_points(validation.points))}
for name, shown in tables.items():
    markdown = table(shown.columns, shown.rows, [*filter(shown.is_right, range(len(shown.columns)))])
    text = re.sub(rf"(?s)(<!-- {name} -->\n).*?(<!-- end -->)", rf"\1{markdown}\n\2", text)
path.write_text(text, encoding="utf-8")
