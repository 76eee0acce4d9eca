"""Runs the commands and examples of every page, in order, in an empty folder."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from v7xsim.cli import main
from v7xsim.config.plugins import REGISTERED

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```(\w+)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
FILE_NAME = re.compile(r"# ([\w./-]+\.\w+)\n")


def blocks(page):
    return BLOCK.findall(page.read_text(encoding="utf-8"))


def commands(text):
    return [line for line in text.replace("\\\n", "").splitlines() if line.startswith("v7xsim ")]


RUNNABLE = [
    page for page in PAGES if any(kind == "python" or (kind == "sh" and commands(text)) for kind, text in blocks(page))
]


@pytest.mark.parametrize("page", RUNNABLE, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for kind in REGISTERED:
        monkeypatch.setitem(REGISTERED, kind, {})
    names, printed = {"__name__": "example"}, ""
    for kind, text in blocks(page):
        if named := FILE_NAME.match(text):
            Path(named[1]).write_text(text[named.end() :], encoding="utf-8")
        elif kind == "python":
            exec(text, names)
        elif kind == "sh":
            for command in commands(text):
                monkeypatch.setattr(sys, "argv", shlex.split(command, comments=True))
                with pytest.raises(SystemExit) as stop:
                    main()
                assert stop.value.code == (1 if "# exits 1" in command else 0), command
            printed = " ".join(capsys.readouterr().out.split())
        elif kind == "text" and page.name.startswith("tutorial"):
            for excerpt in text.split("…"):
                assert " ".join(excerpt.split()) in printed, "The tutorial quotes what its commands no longer print."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_suit_windows_and_links_lead_somewhere(page):
    for kind, text in blocks(page):
        for command in commands(text) if kind == "sh" else []:
            assert not re.search(r"['<>|$]", re.sub(r'"[^"]*"|#.*', "", command)), command
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


@pytest.fixture
def reference(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs" / "generate")
    return runpy.run_path(str(ROOT / "docs" / "generate" / "reference.py"))


def test_the_reference_is_current(reference):
    for path, text in reference["files"]().items():
        assert path.read_text(encoding="utf-8") == text, "Run docs/generate/reference.py."


def test_the_reference_gives_a_keys_limits_and_says_what_every_value_means(reference):
    page = reference["keys_page"]()
    assert "| `draft_tokens` | `3` | whole number ≥ 0 and ≤ 32 |" in page
    assert "| `order` | `arrival` | `arrival`, `priority` |" in page
    assert [row for row in page.splitlines() if row.endswith("|  |") and "[a table]" not in row] == []
