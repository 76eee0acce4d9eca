"""Fixtures that several test folders share."""

import gc
import os
import shutil
from contextlib import suppress

import pytest

from v7xsim.compiled import compiled_modules
from v7xsim.config import plugins
from v7xsim.report.document import Plot

# As in the command line: idle BLAS threads and frequent garbage collection would take a large share of the time.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
gc.set_threshold(20_000, 10, 100)

pytest_plugins = ["shared_probes"]

if not compiled_modules():
    os.environ["V7XSIM_PLAIN"] = "1"  # otherwise each command would warn that its modules are not compiled


@pytest.fixture(scope="module", autouse=True)
def quick_garbage_collection():
    """Spares later garbage collections whatever has lasted until now, such as the modules and the collected tests."""
    gc.collect()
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


@pytest.fixture(autouse=True)
def own_plugin_registry(monkeypatch):
    for kind, named in plugins.REGISTERED.items():
        monkeypatch.setitem(plugins.REGISTERED, kind, dict(named))
    monkeypatch.setattr(plugins, "FILE_OF", dict(plugins.FILE_OF))
    monkeypatch.setattr(plugins, "IMPORTED_BY_PLUGINS", set())


@pytest.fixture
def blank_plots(monkeypatch):
    """For tests of which files are written. Drawing would take most of their time."""
    monkeypatch.setattr(Plot, "picture", lambda plot, file_format, **_: f"{plot.name}.{file_format}".encode())


@pytest.fixture(scope="session")
def saved_page(tmp_path_factory):
    """Gives the report of one of `PAGES`, and what its command printed. All test processes share the reports."""
    from explain.small import PAGES, save  # NumPy must not be imported before the settings above

    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own

    def saved(name):
        folder = shared / f"page-of-{name}"
        if not folder.exists():
            draft = tmp_path_factory.mktemp(name)
            (draft / "printed.txt").write_text(save(draft, *PAGES[name]).stdout, encoding="utf-8")
            with suppress(OSError):  # another process was quicker
                draft.rename(folder)
        return folder / "report.html", (folder / "printed.txt").read_text(encoding="utf-8")

    return saved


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
