"""The hints of `init` and `inspect` lead somewhere."""

import re
from pathlib import Path

import pytest
from explain.small import command

import v7xsim


def test_init_says_what_to_do_next_and_keeps_edited_files(tmp_path, monkeypatch):
    printed = command("init", tmp_path).stdout
    monkeypatch.chdir(tmp_path)
    assert Path(re.search(r"jupyter notebook (\S+)", printed)[1], "2-dispatch.ipynb").is_file()
    scenario = Path(re.search(r"v7xsim run (\S+)", printed)[1])
    scenario.write_text("seed = 7\n")
    assert "Copied 0 files" in command("init", ".").stdout
    assert v7xsim.load_scenario(scenario).seed == 7


def test_a_model_without_experts_points_to_a_remap_table_that_exists():
    with pytest.raises(v7xsim.InputError) as refusal:
        command("inspect", "remap", "llama3.2-1b")
    assert "expert_bytes" in command(*str(refusal.value).partition("v7xsim ")[2].split()).stdout
