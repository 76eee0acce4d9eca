import sys

import pytest

from v7xsim.cli import main


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs `v7xsim claims` in an empty folder, and returns its exit status, output and errors."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        monkeypatch.setattr(sys, "argv", ["v7xsim", "claims", *map(str, words)])
        with pytest.raises(SystemExit) as stop:
            main()
        return (stop.value.code, *capsys.readouterr())

    return run
