"""The checks of pages can fail."""

import pytest
from browsing import faults, opened, printed

HEAD = '<!doctype html><html lang="en"><title>A page</title><link rel="icon" href="data:,">'


def test_each_kind_of_fault_is_found(browser, tmp_path):
    (tmp_path / "page.html").write_text(
        f"""{HEAD}<style>@media (prefers-color-scheme: dark) {{ h1 {{ color: #eee }} }}</style><h1>Pale</h1>
        <p style="width: 500px">Wide</p><div tabindex="0" style="overflow: auto"><p style="width: 900px">Table</div>"""
    )
    with opened(browser, tmp_path / "page.html") as tab:
        assert [fault.partition(":")[0] for fault in faults(tab)] == ["cut off at 390 px", "dark", "cut off on paper"]
        assert "Pale" in printed(tab)[0]


def test_a_complaint_in_the_console_fails(browser, tmp_path):
    (tmp_path / "page.html").write_text(f'{HEAD}<script>console.warn("Oh dear")</script>')
    with pytest.raises(AssertionError, match="Oh dear"), opened(browser, tmp_path / "page.html"):
        pass
