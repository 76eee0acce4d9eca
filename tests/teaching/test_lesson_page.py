"""The offline page in Chromium, against the simulator's events."""

import re

import pytest
from typer.testing import CliRunner

import v7xsim
from v7xsim.cli import app
from v7xsim.teach.catalogue import plans

# Not the default, so that a time written into the page would show.
OVERRIDES = {"hardware.car.validate_ns": 2.5}
NAMES = list(plans(v7xsim.load_scenario().hardware))
OPCODE = "</script><img src=x>"

WALK = """() => {
    const seen = [];
    while (!document.querySelector("#next").disabled) {
        document.querySelector("#next").click();
        seen.push(["#time", "#sentence"].map((id) => document.querySelector(id).textContent));
    }
    return seen;
}"""


@pytest.fixture(scope="module")
def tab(browser, tmp_path_factory):
    folder = tmp_path_factory.mktemp("page")
    (folder / "mine.toml").write_text(f'[[descriptors]]\nopcode = "{OPCODE}"\nsrc = 2\ndst = 1\n')
    settings = [f"--set={key}={value}" for key, value in OVERRIDES.items()]
    arguments = ["teach", str(folder / "mine.toml"), "--html", str(folder / "page.html"), *settings]
    assert CliRunner().invoke(app, arguments).exit_code == 0
    tab = browser.new_page(reduced_motion="reduce")
    errors, requests = [], []
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("request", lambda request: requests.append(request.url))
    tab.clock.install()
    tab.goto((folder / "page.html").as_uri())
    assert tab.inner_text("#descriptors tbody").startswith(f"D0 {OPCODE}")
    yield tab
    tab.close()
    assert errors == []
    assert len(requests) == 1


def open_lesson(tab, name):
    tab.select_option("#lesson", index=NAMES.index(name))


def assert_shows(seen, events):
    steps = list({event.step: event for event in events}.values())
    assert [sentence for _, sentence in seen] == [step.text for step in steps]
    for (shown, _), step in zip(seen, steps, strict=True):
        times = [float(number) for number in re.findall(r"[\d.]+", shown.replace(",", ""))]
        assert (times[0], times[-1]) == pytest.approx((step.time_ns, step.end_ns), abs=0.051)


@pytest.mark.parametrize("name", NAMES)
def test_every_step_shows_the_simulators_times(tab, name):
    open_lesson(tab, name)
    assert_shows(tab.evaluate(WALK), v7xsim.lesson(name, overrides=OVERRIDES))
    assert tab.is_visible("#ending")


@pytest.mark.parametrize(
    ("name", "label", "option", "choice"),
    [
        ("bank-conflict", "dst bank", "2", {"dst_bank": 2}),
        ("packing", "batch size", "8", {"batch": 8}),
        ("hot-chip", "temperature", "95 °C", {"temperature_c": 95}),
        ("contention", "batch size", "2", {"batch": 2}),
    ],
)
def test_a_choice_switches_to_that_run(tab, name, label, option, choice):
    open_lesson(tab, name)
    tab.click(f'[aria-label="{label}"] button:text-is("{option}")')
    assert_shows(tab.evaluate(WALK), v7xsim.lesson(name, overrides=OVERRIDES, **choice))


def test_keys_step_both_ways_and_answer_questions(tab):
    open_lesson(tab, "accepted")
    for key in ("n", "ArrowRight", "1"):
        tab.keyboard.press(key)
    assert tab.inner_text("#explanation").startswith("✗")
    tab.keyboard.press("2")
    assert re.match("✓ .*both in bank 0", tab.inner_text("#explanation"))
    at_host = tab.get_attribute("#token", "transform")
    for key in ("End", "ArrowLeft"):
        tab.keyboard.press(key)
    assert "execute D0" in tab.inner_text("#when")
    assert tab.get_attribute("#token", "transform") != at_host
    assert tab.locator(".bank .state").all_text_contents()[:3] == ["read", "write", ""]


def test_play_stops_at_a_question_and_otherwise_runs_to_the_end(tab):
    open_lesson(tab, "accepted")
    tab.click("#play")
    tab.clock.run_for(60_000)
    assert tab.is_visible("#question")
    assert "Step 1" in tab.inner_text("#when")
    for key in ("q", "Space"):
        tab.keyboard.press(key)
    tab.clock.run_for(60_000)
    assert tab.is_visible("#ending")
    tab.keyboard.press("q")


def test_space_plays_the_lesson_just_picked_from_the_list(tab):
    tab.focus("#lesson")
    open_lesson(tab, "hot-chip")
    tab.keyboard.press("Space")
    assert "Step 1" in tab.inner_text("#when")


@pytest.mark.parametrize(("width", "height"), [(1280, 720), (360, 740)])
def test_a_short_phase_is_readable_and_nothing_sticks_out(tab, width, height):
    tab.set_viewport_size({"width": width, "height": height})
    open_lesson(tab, "accepted")
    for _ in range(2):
        tab.click("#next")
    bar = tab.locator('#bars [data-stage="validate"] button')
    assert bar.inner_text() == "✓ 2.5 ns"
    assert bar.evaluate("bar => bar.scrollWidth <= bar.clientWidth && bar.getBoundingClientRect().right <= innerWidth")
    assert tab.evaluate("document.documentElement.scrollWidth") == width
