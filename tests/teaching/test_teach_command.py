import json
import re
import runpy
from operator import attrgetter
from pathlib import Path
from xml.etree import ElementTree

import pytest
from browsing import faults, opened, printed
from typer.testing import CliRunner

import v7xsim
from v7xsim.cli.app import make_app
from v7xsim.teach.catalogue import plans

ROOT = Path(__file__).parents[2]
OWN = """format = 1
batch = 1
descriptors = [{ opcode = "<b>[red]&", src = 0, dst = 0 }, { src = 1, dst = 2 }]
"""


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def teach(*arguments, keys=None):
    result = CliRunner().invoke(make_app(), ["teach", *arguments], input=keys, catch_exceptions=False)
    assert result.exit_code == 0
    return result.stdout


def test_teach_without_arguments_plays_the_first_lesson_and_lists_the_rest():
    output = teach(keys="q\n")
    assert re.findall(r"(request|validate|dispatch|execute) D0", output) == [
        "request",
        "validate",
        "dispatch",
        "execute",
    ]
    assert "0x0520000000000200" in output
    assert "no-offset" in output


def test_pause_shows_one_event_for_each_key():
    output = teach("1", "--pause", keys="\nq\n")
    assert "validate D0" in output
    assert "dispatch D0" not in output
    assert "execute D0" in teach("1", "--pause", keys="")


def test_json_holds_the_events_and_follows_the_scenario_file():
    Path("slow.toml").write_text("hardware.car.validate_ns = 11\n")
    events = json.loads(teach("accepted", "--scenario", "slow.toml", "--json"))["events"]
    assert {"time_ns", "descriptor", "phase", "component", "text"} <= events[0].keys()
    assert events[2]["time_ns"] - events[1]["time_ns"] == pytest.approx(11)
    assert "in 11 ns" in events[1]["text"]


def test_a_scenario_in_place_of_a_lesson_is_pointed_to_its_option():
    Path("slow.toml").write_text("format = 1\nhardware.car.validate_ns = 11\n")
    with pytest.raises(v7xsim.InputError, match="use --scenario"):
        teach("slow.toml")


def test_a_file_of_descriptors_is_played_and_its_text_stays_text():
    Path("mine.toml").write_text(OWN)
    assert "<b>[red]&" in teach("mine.toml", "--svg", "mine.svg")
    assert "D0 <b>[red]&" in "".join(ElementTree.parse("mine.svg").getroot().itertext())

    def packets(*options):
        events = json.loads(teach("mine.toml", "--json", *options))["events"]
        return len({event["step"] for event in events if event["phase"] == "request"})

    assert (packets(), packets("--batch", "2")) == (3, 2)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["pakcing"], "Did you mean packing"),
        (["missing.toml"], "Cannot read"),
        (["--set", "hardware.car.enabled=false"], "no CAR"),
        (["--batch", "0"], "batch is 0"),
        (["--dst-bank", "8"], "dst_bank is 8"),
        (["--temperature", "nan"], "temperature_c is nan"),
        (["packing", "--quiz"], "--quiz covers all lessons"),
        (["--out", "here"], "--out goes with --quiz"),
        (["--svg", "slide.png"], "must end in .svg"),
    ],
)
def test_bad_input_is_refused_and_writes_nothing(arguments, message):
    with pytest.raises(v7xsim.InputError, match=message):
        teach(*arguments, "--html", "page.html")
    assert not list(Path().iterdir())


@pytest.mark.parametrize("words", [["teach", "--html"], ["teach", "--svg"], ["zoom", "--chrome-trace"]])
def test_an_option_whose_file_was_left_out_does_not_overwrite_the_input(words):
    Path("mine.toml").write_text(OWN)
    with pytest.raises(v7xsim.InputError, match=r"mine\.toml: the name must end in"):
        CliRunner().invoke(make_app(), [*words, "mine.toml"], catch_exceptions=False)
    assert Path("mine.toml").read_text() == OWN


def test_a_quiz_repeats_for_its_seed_and_keeps_its_answers_apart():
    output = teach("--quiz", "--seed", "5") + teach("--quiz", "--seed", "5", "--out", "again", "--json")
    teach("--quiz", "--seed", "6")
    sheet, key, again, other = (
        Path(name).read_text(encoding="utf-8")
        for name in ("quiz-5.md", "quiz-5-answers.md", "again/quiz-5.md", "quiz-6.md")
    )
    assert sheet == again
    assert sheet.partition("## Problems")[2] != other.partition("## Problems")[2]
    answers = re.findall(r"\*\*(.+)\*\*", key)
    assert len(answers) == 6
    assert re.findall(r"(?m)^\d\. .+", key) == re.findall(r"(?m)^\d\. .+", sheet)
    assert not any(answer in sheet + output + Path("quiz-5.html").read_text(encoding="utf-8") for answer in answers)


@pytest.mark.parametrize(
    ("setting", "fact"),
    [
        ("car.validate_ns=17", "Validation takes 17 ns"),
        ("car.validate_ns=2", "Validation takes 2 ns"),  # this and the next two are the preset's own
        ("host.latency_ns=500", "PCIe takes 500 ns"),
        ("car.conservative_mode=true", "Above 90 °C, conservative mode"),
        ("car.packing_rule=strict", "the packing rule is strict"),
    ],
)
def test_a_value_that_the_lecturer_sets_is_on_every_sheet(setting, fact):
    for seed in "123":
        sheet = json.loads(teach("--quiz", "--json", "--seed", seed, "--set", f"hardware.{setting}"))
        assert fact in " ".join(sheet["facts"])


@pytest.mark.parametrize(
    "setting",
    [
        "validation=false",
        "timing_offset=false",
        "packing=4",
        "queue_depth=4",
        "power_budget_w=150",
        "descriptor_power_w=0",
        "hot_offset_cycles=3",
    ],
)
def test_a_value_that_would_spoil_the_problems_is_refused_by_name(setting):
    with pytest.raises(v7xsim.InputError, match=f"need hardware.car.{setting.partition('=')[0]} to be"):
        teach("--quiz", "--set", f"hardware.car.{setting}")


def test_the_presets_own_value_wins_in_every_lesson_that_changes_it():
    hardware = v7xsim.load_scenario().hardware
    for name, plan in plans(hardware).items():
        for key in (key for key in plan.choices if key.startswith("hardware.")):
            value = attrgetter(key.removeprefix("hardware."))(hardware)
            assert json.loads(teach(name, "--json", f"--set={key}={json.dumps(value)}"))["settings"][key] == value
    Path("mine.toml").write_text(OWN)
    for lesson, first_packet in (("packing", 8), ("mine.toml", 2)):
        events = json.loads(teach(lesson, "--json", "--set", "hardware.car.packing=8"))["events"]
        assert sum(event["step"] == 1 for event in events) == first_packet


def test_a_quiz_says_where_it_is_saved_and_does_not_fill_the_screen():
    lines = teach("--quiz", "--seed", "7").splitlines()
    assert len(lines) <= 3 and "quiz-7.html" in lines[0]


def test_a_quiz_prints_with_timelines_that_only_the_key_fills_in(browser):
    files = json.loads(teach("--quiz", "--seed", "7", "--out", "homework", "--json"))
    answers = re.findall(r"\*\*(.+)\*\*", Path(files["answers_file"]).read_text(encoding="utf-8"))
    with opened(browser, Path(files["problems_page"]).resolve()) as tab:
        assert faults(tab) == []
        assert (tab.locator("section .timeline").count(), tab.locator("section .bars div").count()) == (9, 0)
        assert not re.search(r"\d", tab.inner_text(".bars"))
        assert "Problem 6" in printed(tab)[-1]
    with opened(browser, Path(files["answers_page"]).resolve()) as tab:
        assert faults(tab) == []
        assert tab.locator(".answer").all_inner_texts() == answers
        assert len(re.findall(r"to\sscale", "".join(printed(tab)))) == 1 + 9  # the legend, and each timeline
        sizes = tab.evaluate("[...document.querySelectorAll('.bars span')].map((it) => getComputedStyle(it).fontSize)")
        assert min(float(size.removesuffix("px")) for size in sizes) > 7, "a bar's name or time is hidden"
        # Problem 2 asks for the sum of the bars from the validation to the execution.
        bars = tab.locator("section").nth(1).locator(".bars span:nth-child(2)").all_text_contents()
        assert f"start after {sum(map(int, bars[1:4]))} ns" in answers[1]


def test_the_manual_is_what_its_generator_writes():
    generated = runpy.run_path(str(ROOT / "docs/generate/dispatch.py"))["files"]()
    assert len(generated) == 2
    for path, text in generated.items():
        assert path.read_text(encoding="utf-8") == text, "run: python docs/generate/dispatch.py"
