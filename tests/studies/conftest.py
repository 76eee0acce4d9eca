import sys

import pytest

from v7xsim.cli import main


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command in this process, and gives its exit status, output and errors."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["v7xsim", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run
