"""The checks that every page must pass in a browser. The `browser` fixture is in conftest.py."""

import io
from contextlib import contextmanager

PHONE, LAPTOP, PROJECTOR = (390, 844), (1280, 720), (1920, 1080)
SCREENS = (PHONE, LAPTOP, PROJECTOR)
THEMES = ("light", "dark")
PAPER = (718, 1047)  # A4 inside margins of 10 mm

# On a screen, a box that scrolls sideways is acceptable, because the reader can reach its content. On paper it is not.
CUT_OFF = """(mayScroll) => {
    const name = (each) => each.cloneNode(false).outerHTML.slice(0, 80) + each.textContent.trim().slice(0, 40);
    const frames = (each) => (each.parentElement ? [each.parentElement, ...frames(each.parentElement)] : []);
    const overflow = (each) => getComputedStyle(each).overflowX;
    const isCut = (each) => {
        const box = each.getBoundingClientRect();
        if (box.width <= 1 || !each.checkVisibility({ visibilityProperty: true })) return false;
        if (each.closest("svg *, select")) return false;
        const hides = overflow(each) === "hidden" || (!mayScroll && overflow(each) !== "visible");
        if (hides && each.textContent.trim() && each.scrollWidth > each.clientWidth + 1) return true;
        const isFramed = frames(each).some((frame) => overflow(frame) !== "visible");
        return !isFramed && (box.left < -1 || box.right > document.documentElement.clientWidth + 1);
    };
    return [...document.querySelectorAll("body *")].filter(isCut).map(name);
}"""


@contextmanager
def opened(browser, path, screen=LAPTOP):
    """Opens the file in a tab. On leaving, checks that the console is clean and that no other file was fetched."""
    tab = browser.new_page(reduced_motion="reduce")
    complaints, fetched = [], set()
    tab.on("pageerror", lambda error: complaints.append(str(error)))
    tab.on("console", lambda message: message.type in ("warning", "error") and complaints.append(message.text))
    tab.on("request", lambda request: fetched.add(request.url.partition("#")[0]))
    try:
        resize(tab, screen)
        tab.goto(path.as_uri())
        yield tab
    finally:
        tab.close()
    assert complaints == [], complaints
    assert {url for url in fetched if not url.startswith(("data:", "blob:"))} == {path.as_uri()}, fetched


def resize(tab, screen):
    tab.set_viewport_size(dict(zip(("width", "height"), screen, strict=True)))
    # A page hears of its new size only at its next frame, which comes late on a busy machine.
    tab.evaluate("new Promise((resolve) => requestAnimationFrame(() => resolve()))")


def cut_off(tab, may_scroll=True):
    """The elements that stick out of the window's sides, or hide some of their text."""
    return tab.evaluate(CUT_OFF, may_scroll)


def barriers(tab):
    """Lists the serious accessibility faults that axe-core finds. It needs timers, so avoid `tab.clock`."""
    from axe_playwright_python.sync_playwright import Axe

    # `Axe.run` would load the script each time, and send back all the passed checks as well.
    if tab.evaluate("typeof axe") == "undefined":
        tab.evaluate(Axe().axe_script)
    return [
        f"{violation['id']}: {node['html'][:120]} {node['failureSummary']}"
        for violation in tab.evaluate("axe.run({ resultTypes: ['violations'] }).then((found) => found.violations)")
        if violation["impact"] in ("serious", "critical")
        for node in violation["nodes"]
    ]


def printed(tab):
    """The text of each sheet of A4."""
    from pypdf import PdfReader

    return [sheet.extract_text() for sheet in PdfReader(io.BytesIO(tab.pdf(format="A4"))).pages]


def faults(tab):
    """Lists the faults of the page in its present state: on each screen, in each theme, and on paper."""
    found, before = [], tab.viewport_size
    for screen in SCREENS:
        resize(tab, screen)
        found += [f"cut off at {screen[0]} px: {each}" for each in cut_off(tab)]
    # Colours do not depend on the width, so two checks are enough. One is on the phone, where most boxes scroll.
    for theme, screen in zip(THEMES, (PHONE, LAPTOP), strict=True):
        resize(tab, screen)
        tab.emulate_media(color_scheme=theme)
        found += [f"{theme}: {each}" for each in barriers(tab)]
    resize(tab, PAPER)
    tab.emulate_media(media="print")
    found += [f"cut off on paper: {each}" for each in cut_off(tab, may_scroll=False)]
    tab.emulate_media(media="null", color_scheme="light")
    tab.set_viewport_size(before)
    return found
