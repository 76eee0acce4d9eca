import sys

import pytest
import tomli_w

from v7xsim.claim_checks.catalogue import load_catalogue
from v7xsim.claim_checks.claim_test import ClaimTest
from v7xsim.claim_checks.design import open_design
from v7xsim.claim_checks.measures import Measurer
from v7xsim.cli import main
from v7xsim.experiments.runner import Runner


@pytest.fixture(autouse=True)
def one_process(monkeypatch):
    """A test that breaks the simulator must not meet workers that have the unbroken one."""
    monkeypatch.setattr("v7xsim.experiments.executors.cores", lambda: 1)


@pytest.fixture
def claims_file(tmp_path):
    """Saves claims, each given as a dict. By default a claim is an upper limit, and varies no assumptions."""

    def save(*claims):
        tables = [{"id": "mine", "comparison": "<", "assumptions": []} | claim for claim in claims]
        (tmp_path / "claims.toml").write_text(tomli_w.dumps({"claim": tables}), encoding="utf-8")
        return tmp_path / "claims.toml"

    return save


@pytest.fixture(scope="session")
def claim_test():
    """Applies a bundled claim to the documented design with some changes. All these tests share their runs."""
    catalogue, measurer = load_catalogue(), Measurer(Runner(jobs=1))
    return lambda name, changes=None: ClaimTest(
        catalogue.claims[name], catalogue, open_design(None, changes or {}), measurer
    )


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
