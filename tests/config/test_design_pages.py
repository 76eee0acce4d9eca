"""The pages about the hardware stay true to the code."""

import re
import runpy
from pathlib import Path
from typing import get_args

from v7xsim.config.scenario import FaultKind, Scenario
from v7xsim.config.validation import all_keys

DOCS = Path(__file__).parents[2] / "docs"


def test_the_parameter_page_is_current(monkeypatch):
    monkeypatch.syspath_prepend(DOCS / "generate")
    page = runpy.run_path(str(DOCS / "generate" / "parameters.py"))["page"]()
    assert (DOCS / "parameters.md").read_text(encoding="utf-8") == page, "Run docs/generate/parameters.py."


def test_the_design_page_names_only_keys_that_exist():
    text = (DOCS / "design.md").read_text(encoding="utf-8")
    named = set(re.findall(r"`([a-z]+(?:\.[a-z_0-9]+)+)[` ]", text))
    assert "car.queue_depth" in named
    assert named - {key.removeprefix("hardware.") for key in all_keys(Scenario)} == set()


def test_the_faults_page_has_every_kind():
    text = (DOCS / "faults.md").read_text(encoding="utf-8")
    assert [kind for kind in get_args(FaultKind) if f"`{kind}`" not in text] == []
