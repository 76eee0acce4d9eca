"""What a release promises: a failure loses nothing, and commands start quickly. Stored files are tested in config/."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import v7xsim
from v7xsim.output_files import replacing, staging, write_text

RUN = [sys.executable, "-m", "v7xsim", "run", "--model", "llama3.2-1b", "--set", "workload.output_tokens=4"]
unix_only = pytest.mark.skipif(os.name != "posix", reason="needs Unix signals and limits: run it on Linux or in WSL")


@pytest.mark.parametrize("text", ["", '{"format": 1, "requests": {', "[" * 100_000], ids=["empty", "cut", "nested"])
def test_a_damaged_result_is_refused_by_name(tmp_path, text):
    (tmp_path / "result.json").write_text(text, encoding="utf-8")
    with pytest.raises(v7xsim.InputError, match=r"Cannot read the result .*result\.json"):
        v7xsim.load_result(tmp_path)


@pytest.fixture
def earlier(tmp_path):
    """A folder of results, which must be as it was when the test ends."""
    files = {"result.json": "earlier", "requests.csv": "earlier"}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    yield tmp_path
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == files


@unix_only
@pytest.mark.parametrize(("name", "status"), [("SIGINT", 130), ("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_to_end_leaves_earlier_results_whole(earlier, name, status):
    number = getattr(signal, name)
    impatient = "from v7xsim.cli import main, output; output._QUIET_S = 0.2; main()"
    command = [
        sys.executable,
        "-c",
        impatient,
        *RUN[3:],
        "--set",
        "workload.requests=5000000",
        "--out",
        earlier,
        "--force",
    ]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)
    ) as process:
        assert "s left" in process.stderr.readline()
        process.send_signal(number)
        message = process.stderr.read()
    assert process.returncode == status
    assert message.strip() == "Interrupted: Earlier results are untouched."


def test_drafts_that_the_same_process_id_left_never_replace_results(tmp_path):
    (tmp_path / "result.json").write_text("good")
    unfinished = staging(tmp_path), replacing(tmp_path / "result.json")  # entered and never left, as by a killed run
    (unfinished[0].__enter__() / "result.json").write_text("stale")
    unfinished[1].__enter__().write_text("stale")
    with staging(tmp_path) as draft:
        (draft / "advice.html").write_text("new")
    with replacing(tmp_path / "result.json") as draft:
        assert not draft.exists()
        draft.write_text((tmp_path / "result.json").read_text())
    files = {path.name: path.read_text() for path in tmp_path.iterdir() if path.is_file()}
    assert files == {"result.json": "good", "advice.html": "new"}


@unix_only
def test_results_get_the_permissions_of_the_umask(tmp_path):
    before = os.umask(0o027)
    try:
        with staging(tmp_path / "out") as draft:
            (draft / "staged").touch()
        write_text(tmp_path / "out" / "replaced", "")
    finally:
        os.umask(before)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.rglob("*")}
    assert modes == {"out": 0o750, "staged": 0o640, "replaced": 0o640}


@unix_only
def test_a_full_disk_leaves_earlier_results_whole(earlier):
    import resource

    done = subprocess.run(
        [*RUN, "--out", earlier, "--force"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert done.returncode == 2
    assert f"Error: Cannot write to {earlier}" in done.stderr
    assert "Traceback" not in done.stderr


def test_an_out_that_cannot_be_written_is_refused_before_the_run(earlier):
    rows = []
    with pytest.raises(v7xsim.InputError, match="Cannot write to"):
        v7xsim.simulate(out=earlier / "result.json" / "inside", on_request=rows.append)
    assert not rows


def test_help_imports_nothing_heavy():
    script = "import sys, v7xsim.cli.app; v7xsim.cli.app.make_app(); "
    script += "print({'numpy', 'pydantic', 'simpy', 'rich', 'matplotlib'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout.strip() == "set()"


HEAVY = ["highspy", "jinja2", "matplotlib", "networkx", "scipy", "yaml"]
OPTIONAL = ["cli.studies", "report.chrome_trace", "serving.handover", "serving.speculating", "workload.traces"]


@pytest.mark.parametrize(
    ("command", "unneeded"),
    [
        ("run --hardware a100 --set parallel.tensor=8 --set workload.requests=5", []),
        ("run --model llama3-8b --set workload.requests=5", []),
        ("step --model llama3.2-1b --fidelity event", ["serving.engine", "workload.arrivals"]),
    ],
)
def test_a_plain_command_imports_only_what_it_needs(command, unneeded):
    script = "import atexit, sys, v7xsim.cli; atexit.register(lambda: print(*sys.modules)); v7xsim.cli.main()"
    ended = subprocess.run([sys.executable, "-c", script, *command.split()], capture_output=True, text=True, check=True)
    imported = set(ended.stdout.splitlines()[-1].split())
    assert "simpy" in imported
    assert not imported & {*HEAVY, *(f"v7xsim.{name}" for name in OPTIONAL + unneeded)}


def test_every_public_name_loads_and_is_in_the_manual():
    manual = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    for name in set(v7xsim.__all__) - {"__version__"}:
        assert getattr(v7xsim, name).__doc__
        assert f"`{name}" in manual
