"""Each kind of page in Firefox, driven through Marionette. The other browser tests use Chromium."""

import shutil

import browsing
import pytest
from explain.small import PAGES, command

# Marionette does not report a page's errors, so a copy of the page collects them.
_LISTENER = '<script>errors = []; addEventListener("error", (event) => errors.push(event.message), true)</script>'


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    executable = shutil.which("firefox-esr") or shutil.which("firefox")
    if not executable:
        pytest.skip("needs Firefox: apt-get install firefox-esr")
    driver = pytest.importorskip("marionette_driver.marionette", reason='needs Marionette: pip install -e ".[dev]"')
    folder = tmp_path_factory.mktemp("firefox")
    # With port 0, Firefox picks a free port, so that several test processes can run at once.
    client = driver.Marionette(bin=executable, headless=True, port=0, gecko_log=str(folder / "log"), workspace=folder)
    client.start_session()
    yield client
    client.quit(in_app=False, clean=True)
    client.cleanup()


def evaluate(firefox, expression):
    return firefox.execute_script(f"return {expression}", sandbox=None)


def visit(firefox, path, screen=browsing.LAPTOP):
    """Opens the page in a frame, because Firefox's own window cannot be as narrow as a phone."""
    path.write_text(path.read_text("utf-8").replace("<title>", f"{_LISTENER}<title>", 1), "utf-8")
    frame = path.with_name("frame.html")
    frame.write_text(f'<body style="margin: 0"><iframe src="{path.name}" style="border: 0; display: block"></iframe>')
    firefox.set_window_rect(width=screen[0] + 100, height=screen[1] + 200)
    firefox.navigate(frame.as_uri())
    resize(firefox, screen)


def resize(firefox, screen):
    firefox.switch_to_frame()
    evaluate(
        firefox, "Object.assign(document.querySelector('iframe'), {{ width: {}, height: {} }}).width".format(*screen)
    )
    firefox.switch_to_frame(0)
    two_frames = "requestAnimationFrame(() => requestAnimationFrame(() => arguments[0]()))"
    firefox.execute_async_script(two_frames, sandbox=None)


def assert_sound(firefox):
    """The shared theme applies, nothing is cut off, every plot is drawn, and no script failed."""
    assert evaluate(firefox, "getComputedStyle(document.body).color") == "rgb(28, 35, 48)"
    for screen in (browsing.PHONE, browsing.LAPTOP):
        resize(firefox, screen)
        assert evaluate(firefox, "innerWidth") == screen[0]
        assert evaluate(firefox, f"({browsing.CUT_OFF})(true)") == []
    decoded = "Promise.all([...document.images].map((each) => each.decode())).then(() => true, String)"
    assert evaluate(firefox, decoded) is True
    assert evaluate(firefox, "errors") == []


def text(firefox, selector):
    return firefox.find_element("css selector", selector).text


def click(firefox, selector):
    firefox.find_element("css selector", selector).click()


@pytest.mark.parametrize("name", [name for name in PAGES if name != "run"])
def test_a_report_works_in_firefox(firefox, name, saved_page, tmp_path):
    shutil.copy(saved_page(name)[0], tmp_path)
    visit(firefox, tmp_path / "report.html")
    assert text(firefox, ".answer")
    assert_sound(firefox)


def test_a_runs_explorer_works_in_firefox(firefox, tmp_path):
    command(*PAGES["run"], "--set", "workload.requests=3", "--out", tmp_path)
    visit(firefox, tmp_path / "report.html")
    assert evaluate(firefox, "document.querySelectorAll('.chart canvas').length") == 3
    click(firefox, "#slowest li:last-child button")
    number = text(firefox, '#slowest li:last-child [aria-pressed="true"]').split()[1].rstrip(":")
    assert text(firefox, "#life h3") == f"The life of request {number}"
    click(firefox, '[name="closer"]')
    assert evaluate(firefox, "document.querySelectorAll('#slowest button').length") < 3
    assert_sound(firefox)


def test_the_lessons_work_in_firefox(firefox, tmp_path):
    command("teach", "packing", "--html", tmp_path / "lessons.html")
    visit(firefox, tmp_path / "lessons.html")
    click(firefox, '#choices [aria-pressed="false"]')
    click(firefox, "#next")
    click(firefox, "#options button")
    assert text(firefox, "#explanation").startswith("✓ Right.")
    click(firefox, "#next")
    assert "3 of 3 ran" in text(firefox, "#now figcaption")
    assert evaluate(firefox, "document.querySelector('#now .bars span').offsetWidth") > 20
    assert_sound(firefox)


@pytest.mark.parametrize("name", ["quiz-7.html", "quiz-7-answers.html"])
def test_a_quiz_works_in_firefox(firefox, name, tmp_path):
    command("teach", "--quiz", "--seed", "7", "--out", tmp_path)
    visit(firefox, tmp_path / name)
    assert "Problem 6" in text(firefox, "main")
    assert evaluate(firefox, "document.querySelector('.bars span').offsetWidth") > 20
    assert_sound(firefox)
