"""Fixtures that several test folders share."""

import gc
import os
import shutil

import pytest

from v7xsim.compiled import compiled_modules

# As in the command line: idle BLAS threads and frequent garbage collection would take a large share of the time.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
gc.set_threshold(200_000, 10, 100)

if not compiled_modules():
    os.environ["V7XSIM_PLAIN"] = "1"  # otherwise each command would warn that its modules are not compiled


def pytest_collection_finish():
    """Spares every later garbage collection the modules and the collected tests."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def cache_outside_the_users_home(tmp_path_factory):
    """Covers the fixtures that outlive a test."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    """A test that patches the simulator must neither find nor leave saved runs."""
    cache = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("XDG_CACHE_HOME", str(cache))
    return cache


@pytest.fixture(scope="session")
def browser():
    """Headless Chromium: the one on PATH, or else the one that Playwright installed."""
    playwright = pytest.importorskip("playwright.sync_api", reason='needs Playwright: pip install -e ".[dev]"')
    # None makes Playwright look for its own.
    executable = shutil.which("chromium") or shutil.which("chromium-browser")
    with playwright.sync_playwright() as driver:
        try:
            chromium = driver.chromium.launch(executable_path=executable)
        except playwright.Error as error:
            pytest.skip(f"needs Chromium: playwright install --with-deps chromium ({error.message.splitlines()[0]})")
        yield chromium
        chromium.close()
