"""The rule of docs/files.md, and invariant 12.

Without --force, no command destroys what a user wrote. With it, none destroys a user's file that it reads.
"""

import json
import os
import random
import shlex
import shutil
import subprocess
import sys
import tarfile
from contextlib import suppress
from pathlib import Path

import pytest
import simpy
import typer
from support import model_file
from typer.testing import CliRunner

import v7xsim
from v7xsim.cli.app import make_app
from v7xsim.output_files import Outputs, write_text
from v7xsim.output_files.checksums import LEDGER
from v7xsim.report.document import Plot

FORMAT_1 = Path(__file__).parents[1] / "formats" / "1"
unix_only = pytest.mark.skipif(os.name != "posix", reason="needs links and devices: run it on Linux or in WSL")

INPUTS = {
    "in/design.toml": 'model.config = "model.json"\nparallel.tensor = 1\nhardware.preset = "chip.toml"\n'
    'workload = { kind = "trace", path = "trace.csv" }\n',
    "in/chip.toml": 'preset = "v7x"\nhbm.efficiency = 0.8\n',
    "in/trace.csv": "arrival_s,prompt_tokens,output_tokens\n0,4,3\n1,5,2\n",
    "in/plugin.py": "import v7xsim\n",
    "in/claims.toml": '[[claim]]\nid = "car-latency"\n',
    "in/served.csv": "arrival_s,prompt_tokens,output_tokens,ttft_ms,e2e_ms\n"
    + "".join(f"{second},16,2,5,20\n" for second in range(16)),
}
DESIGN = "in/design.toml --plugin in/plugin.py"
DESIGN_FILES = ["in/design.toml", "in/chip.toml", "in/trace.csv", "in/model.json", "in/plugin.py"]
STUDY = f"{DESIGN} --jobs 1 --seeds 1 --out o"
MEASURED = "in/served.csv --hardware h100 --model in/model.json --out o"
CLAIMS = "claims car-latency --brief --jobs 1 --file in/claims.toml --hardware in/chip.toml"
# Each command writes only under o/. Beside it are the files that it reads.
WRITERS = {
    "run": (f"run {DESIGN} --out o", DESIGN_FILES),
    "step": (f"step {DESIGN} --context 8 --chrome-trace o/events.json", DESIGN_FILES),
    "collective": (f"collective {DESIGN} --op all-gather --out o", DESIGN_FILES),
    "diagnose": (f"diagnose {DESIGN} --out o", DESIGN_FILES),
    "advise": (f"advise {DESIGN} --out o", DESIGN_FILES),
    "zoom": (f"zoom {DESIGN} --chrome-trace o/events.json --out o", DESIGN_FILES),
    "compare": (f"compare hardware.hbm.efficiency=0.5 hardware.hbm.efficiency=0.6 --scenario {STUDY}", DESIGN_FILES),
    "sweep": (f"sweep --vary hardware.hbm.efficiency=0.5,0.6 --metric mfu {STUDY}", DESIGN_FILES),
    "capacity": (f"capacity --slo itl_ms.p99<0.0001 {STUDY}", DESIGN_FILES),
    "solve": (f"solve --vary hardware.hbm.efficiency=0.5..0.6 --goal itl_ms.p99<900 {STUDY}", DESIGN_FILES),
    "sensitivity": (f"sensitivity --vary hardware.hbm.efficiency=0.5..0.6 --samples 2 {STUDY}", DESIGN_FILES),
    "search": (f"search --vary hardware.hbm.efficiency=0.5,0.6 --minimise itl_ms.p99 {STUDY}", DESIGN_FILES),
    "claims": (f"{CLAIMS} --record o/base.json --junit o/junit.xml --out o", ["in/claims.toml", "in/chip.toml"]),
    "validate": (f"validate {MEASURED}", ["in/served.csv", "in/model.json"]),
    "calibrate": (f"calibrate --fit hbm.efficiency {MEASURED}", ["in/served.csv", "in/model.json"]),
    "teach": (f"teach --svg o/lesson.svg --html o/lessons.html --scenario {DESIGN}", DESIGN_FILES),
    "teach --quiz": (f"teach --quiz --out o --scenario {DESIGN}", DESIGN_FILES),
}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    for name, text in INPUTS.items():
        Path(name).write_text(text)
    shutil.copy(model_file(), "in/model.json")


def call(line):
    return CliRunner().invoke(make_app(line.split()[0]), shlex.split(line), catch_exceptions=False)


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


class SimulationStartedError(Exception):
    pass


def call_until_it_simulates(line):
    def stop(*_, **__):
        raise SimulationStartedError

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(simpy.Environment, "__init__", stop)
        patch.setattr(Plot, "picture", stop)  # for a command that needs no simulation, or has all its runs saved
        call(line)


def assert_allowed(line):
    with suppress(SimulationStartedError):
        call_until_it_simulates(line)


def assert_refused(line, victim, words="--force"):
    before = contents()
    with pytest.raises(v7xsim.InputError) as refusal:
        call_until_it_simulates(line)
    assert str(Path(victim)) in str(refusal.value) and words in str(refusal.value)
    assert contents() == before


def test_every_command_that_writes_has_force_and_is_in_the_property_test():
    commands = typer.main.get_command(make_app()).commands
    forcing = {name for name, command in commands.items() if "force" in [each.name for each in command.params]}
    assert forcing == commands.keys() - {"list", "inspect"} == {name.split()[0] for name in WRITERS} | {"init"}


@unix_only
@pytest.mark.parametrize("name", WRITERS)
def test_no_command_destroys_a_users_file(name, blank_plots):
    line, inputs = WRITERS[name]
    chance = random.Random(name)
    status = call(line).exit_code
    outputs = sorted(path for path in Path("o").iterdir() if path.is_file() and path.name != LEDGER)
    assert status in (0, 1) and outputs
    for path in outputs:
        ours = path.read_bytes()
        place = chance.randrange(len(ours))
        for users in (b"my own notes\n", ours + b"\n# a note", ours[:place] + b"~" + ours[place:]):
            path.write_bytes(users)
            assert_refused(line, path)
        path.unlink()
        chance.choice([os.symlink, os.link])(Path(chance.choice(inputs)).resolve(), path)
        assert_refused(f"{line} --force", path, "also reads")
        path.unlink()
        path.write_bytes(ours)

    assert_allowed(line)
    chance.choice(outputs).write_text("")
    assert_allowed(line)
    chance.choice(outputs).write_text("my own notes")
    assert_allowed(f"{line} --force")


@pytest.mark.parametrize(
    ("line", "victim"),
    [
        ("run --trace o/requests.csv --out o", "o/requests.csv"),
        (
            "run --set workload.prompt_tokens.kind=trace --set workload.prompt_tokens.path=o/requests.csv --out o",
            "o/requests.csv",
        ),
        ("search best.toml --minimise itl_ms.p99 --out .", "best.toml"),
        ("claims car-latency --scenario best.toml --record best.toml", "best.toml"),
        ("claims car-latency --scenario o/scenario.toml --record o/scenario.toml", "o/scenario.toml"),
        ("calibrate in/served.csv --hardware in/chip.toml --out in/chip.toml", "in/chip.toml"),
        ("step --model in/model.json --chrome-trace in/model.json", "in/model.json"),
        ("step --model hub --chrome-trace hub/config.json", "hub/config.json"),
        ("step --set speculation.drafter=in/model.json --chrome-trace in/model.json", "in/model.json"),
        ("zoom o --chrome-trace o/result.json", "o/result.json"),
        ("zoom o/result.json --chrome-trace o/result.json", "o/result.json"),
    ],
)
def test_force_never_replaces_an_input(line, victim):
    shutil.copytree(FORMAT_1, "o")
    Path("o/requests.csv").write_text(INPUTS["in/trace.csv"])
    Path("best.toml").write_text("seed = 1\n")
    Path("hub").mkdir()
    shutil.copy("in/model.json", "hub/config.json")
    assert_refused(f"{line} --force", victim, "also reads")


def test_a_saved_run_can_be_rerun_in_place_but_its_requests_are_never_replaced_as_a_trace(blank_plots):
    call(f"run {DESIGN} --out o")
    assert call("run o/scenario.toml --seed 5 --out o").exit_code == 0
    assert v7xsim.load_scenario("o/scenario.toml").seed == 5
    assert_refused("run --trace o/requests.csv --out o --force", "o/requests.csv", "also reads")
    with pytest.raises(v7xsim.InputError, match="also reads"):
        v7xsim.simulate(
            v7xsim.load_scenario("in/design.toml", {"workload.path": "o/requests.csv"}), out="o", force=True
        )


def test_a_baseline_is_recorded_again_in_a_clone_with_other_line_endings_and_leaves_no_ledger():
    call(f"{CLAIMS} --record base.json")
    Path("clone").mkdir()
    Path("clone/base.json").write_bytes(Path("base.json").read_bytes().replace(b"\n", b"\r\n"))
    assert call(f"{CLAIMS} --baseline clone/base.json --record clone/base.json").exit_code == 0
    assert os.listdir("clone") == ["base.json"]
    assert_refused(f"{CLAIMS} --record both --junit BOTH --force", "BOTH", "overwrite another")


@pytest.fixture
def first_release():
    with tarfile.open(Path(__file__).with_name("saved_by_c9aec76.tar.gz")) as archive:
        archive.extractall(filter="data")
    shutil.copytree(FORMAT_1, "samples")


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        *[("run/result.json", "answer"), ("run/requests.csv", "table"), ("run/steps.csv", "table")],
        *[("run/scenario.toml", "scenario"), ("diag/report.html", "page"), ("solve/solve.csv", "table")],
        *[("j.xml", "junit"), ("l.svg", "diagram"), ("quiz-0.html", "page")],
        *[("samples/baseline.json", "baseline"), ("samples/hardware.toml", "hardware")],
    ],
)
def test_a_file_without_a_checksum_is_ours_until_it_is_edited(first_release, name, kind):
    Outputs().expect_file(Path(name), kind)
    with open(name, "a") as file:
        file.write("\n# a note\n")
    with pytest.raises(v7xsim.InputError, match="your own"):
        Outputs().expect_file(Path(name), kind)


def test_an_old_scenario_with_one_changed_value_is_the_users(first_release):
    saved = Path("run/scenario.toml")
    saved.write_text(saved.read_text().replace("seed = 0", "seed = 7"))
    assert_refused(f"run {DESIGN} --out run", saved)


@unix_only
def test_devices_and_pipes_are_written_to_and_not_replaced():
    os.mkfifo("pipe")
    reader = os.open("pipe", os.O_RDONLY | os.O_NONBLOCK)
    assert call(f"{CLAIMS} --record pipe --junit {os.devnull}").exit_code == 0
    assert "car-latency" in json.loads(os.read(reader, 1 << 16))["claims"]
    os.close(reader)
    assert Path("pipe").is_fifo() and Path(os.devnull).is_char_device()


@unix_only
def test_standard_output_that_goes_to_a_file_keeps_everything_printed():
    script = "from v7xsim.output_files import write_text; print('a'); write_text('/dev/stdout', 'b = 1'); print('c')"
    with open("log", "w") as log:
        subprocess.run([sys.executable, "-c", script], stdout=log, check=True)
    lines = Path("log").read_text().splitlines()
    assert (lines[:2], lines[-1]) == (["a", "b = 1"], "c")


@unix_only
def test_a_link_to_a_single_output_stays_a_link():
    write_text("real.toml", "seed = 1")
    os.symlink("real.toml", "link.toml")
    write_text("link.toml", "seed = 2")
    assert Path("link.toml").is_symlink() and v7xsim.load_scenario("real.toml").seed == 2


def test_a_file_that_appears_during_the_run_is_kept_and_so_is_the_result(capsys):
    v7xsim.simulate("in/design.toml", out="o", on_request=lambda _: Path("o/report.html").write_text("mine"))
    assert Path("o/report.html").read_text() == "mine" and "</html>" in Path("o/report-2.html").read_text("utf-8")
    assert "report-2.html" in capsys.readouterr().err


def test_an_outdated_file_is_deleted_unless_it_was_edited_or_is_read():
    with Outputs().saving(Path("o"), "search") as draft:
        for name in ("outdated", "edited", "read"):
            (draft / f"{name}.toml").write_text("seed = 1")
    Path("o/edited.toml").write_text("seed = 2")
    with Outputs("o/read.toml", force=True).saving(Path("o"), "search") as draft:
        (draft / "best.toml").write_text("seed = 3")
    assert sorted(os.listdir("o")) == [LEDGER, "best.toml", "edited.toml", "read.toml"]


def test_saving_from_python_follows_the_rule():
    study = v7xsim.solve("in/design.toml", "hardware.hbm.efficiency=0.5..0.6", "itl_ms.p99<900", seeds=1, jobs=1)
    savers = {
        "a/search.png": lambda **force: study.save("a", **force),
        "b/report.html": lambda **force: v7xsim.simulate("in/design.toml").save("b", **force),
        "c/lesson.svg": lambda **force: v7xsim.lesson().save_svg("c/lesson.svg", **force),
    }
    for name, save in savers.items():
        Path(name).parent.mkdir()
        Path(name).write_text("mine")
        with pytest.raises(v7xsim.InputError, match="force=True"):
            save()
        assert Path(name).read_bytes() == b"mine"
        save(force=True)
        assert Path(name).read_bytes() != b"mine"


def test_init_replaces_an_edited_example_only_with_force():
    call("init o")
    example = Path("o/scenarios/default.toml")
    bundled = example.read_bytes()
    example.write_text("seed = 5")
    assert (call("init o").exit_code, example.read_text()) == (0, "seed = 5")
    assert (call("init o --force").exit_code, example.read_bytes()) == (0, bundled)
