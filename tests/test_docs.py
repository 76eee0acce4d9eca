"""Runs the examples of every page of the manual in an empty folder, and checks the pages against the code."""

import re
import runpy
import shlex
import sys
from pathlib import Path

import pytest

from v7xsim.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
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


def test_each_error_in_the_readme_is_the_one_that_a_run_with_that_engine_profile_prints(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs" / "generate")
    current_figures = runpy.run_path(str(ROOT / "docs" / "generate" / "validation_readme.py"))["current_figures"]
    section = (ROOT / "README.md").read_text(encoding="utf-8").split("## Accuracy")[1].split("\n## ")[0]
    _, *rows = [line.split("|")[1:5] for line in section.splitlines() if line.startswith("| ")]
    assert rows
    for row in rows:
        cells = [cell.strip() for cell in row]
        assert cells[-1] == current_figures(*cells), "Run docs/generate/validation_readme.py."


def test_the_first_page_explains_every_section_of_the_write_up_that_a_claim_cites():
    claims = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "v7xsim").rglob("bundled/*.toml"))
    cited = {each for line in re.findall(r'^section = "(.+)"', claims, re.MULTILINE) for each in line.split(", ")}
    explained = re.findall(r"^\| §([\d.]+) \|", (ROOT / "docs/node.md").read_text(encoding="utf-8"), re.MULTILINE)
    assert cited
    assert cited <= set(explained)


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
