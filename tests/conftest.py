"""Fixtures that several test folders share."""

import shutil

import pytest


@pytest.fixture(scope="session")
def browser():
    """Headless Chromium: the one on PATH, or else the one that Playwright installed."""
    playwright = pytest.importorskip("playwright.sync_api", reason="Playwright is not installed")
    # None makes Playwright look for its own.
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    with playwright.sync_playwright() as driver:
        try:
            chromium = driver.chromium.launch(executable_path=executable)
        except playwright.Error as error:
            pytest.skip(f"no Chromium to test pages in: {error.message.splitlines()[0]}")
        yield chromium
        chromium.close()
