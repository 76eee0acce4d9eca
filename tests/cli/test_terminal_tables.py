"""A table in the terminal keeps its words, numbers and keys whole, at any width."""

import io
import random
import re

import pytest
from rich.cells import cell_len
from typer.testing import CliRunner

from v7xsim.cli.app import make_app
from v7xsim.report import terminal
from v7xsim.report.document import Document, Table

RANKING = Table(
    ["rank", "design", "capacity (requests/s)", "from the best", "cost per million tokens ($)", "cuts that stop it"],
    [
        ["1=", "my-graph.yml", "17.25 ± 2", "", "$3.352 ± $0.45", "0 of 2 cases"],
        ["1=", "ring-tree", "16.7 ± 0.97", "+1153.0%", "$3.405 ± $0.26", "0 of 2 cases"],
    ],
    "llrrrr",
)


@pytest.fixture
def shown(monkeypatch, capsys):
    def show(table, width):
        monkeypatch.setattr(terminal, "screen_width", lambda: width)
        terminal.show(Document("", [table]))
        return capsys.readouterr().out

    return show


def test_a_table_that_is_too_wide_comes_in_parts_that_each_name_the_rows(shown):
    assert shown(RANKING, 80).count("my-graph.yml") == 1
    text = shown(RANKING, 60)
    assert text.count("my-graph.yml") == text.count("rank") == 2
    assert all(cell in text for row in RANKING.rows for cell in row)


def test_a_sentence_in_a_cell_keeps_a_number_with_its_unit(shown):
    table = Table(["why"], [["the latency of the slowest token is 5.159 ms, or 16.7 ± 0.97 on all seeds"]], "l")
    for width in range(20, 80):
        assert "5.159 ms," in (text := shown(table, width)) and "16.7 ± 0.97" in text


def test_keys_that_cannot_stand_side_by_side_are_listed_one_under_another(shown):
    key, path = "hardware.tensorcore.weight_load_bytes_per_cycle", "/a/long/path" * 8
    assert shown(Table(["key", "value"], [[key, path]]), 80).split() == ["key:", key, "value:", path]


@pytest.mark.parametrize("width", [40, 60, 72, 80, 100, 120])
def test_no_word_of_a_random_table_is_broken_or_lost_and_no_line_is_too_long(shown, width):
    draw = random.Random(width)
    words = [
        "hardware.tensorcore.feed_headroom",
        "Llama-70B,",
        "+1153.0%",
        "(requests/s)",
        "of",
        "模型名称",
        "1,024",
        "a",
    ]
    for _ in range(25):
        count = draw.randint(1, 9)
        cells = [[" ".join(draw.choices(words, k=draw.randint(0, 4))) for _ in range(count)] for _ in range(3)]
        text = shown(Table(cells[0], cells[1:], "".join(draw.choices("lr", k=count))), width)
        printed = {word.removesuffix(":") for word in text.replace("─", "").split()}
        assert {word for row in cells[1:] for cell in row for word in cell.split()} <= printed <= set(words)
        assert max(map(cell_len, text.splitlines())) <= width


def test_a_terminal_gets_the_same_lines_as_a_pipe_but_with_styles(shown, monkeypatch):
    table = Table(["name", "time (ms)"], [["[red]模型[/]", "1.5"], [":smile:", "12,345.6789"]])
    piped = shown(table, 80)
    assert piped.splitlines()[2:] == [
        "name             time (ms)",
        "──────────────────────────",
        "[red]模型[/]           1.5",
        ":smile:        12,345.6789",
    ]
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    styled = shown(table, 80)
    assert "\x1b[1mname" in styled
    assert re.sub(r"\x1b\[\d+m", "", styled) == piped


@pytest.mark.parametrize(("encoding", "cell"), [("ascii", "2 +/- 1 us, 0 -> 1 ?"), ("cp1252", "2 ± 1 µs, 0 -> 1 ?")])
def test_symbols_that_a_stream_lacks_are_spelled_out_and_the_columns_stay_aligned(encoding, cell, monkeypatch):
    monkeypatch.setattr("sys.stdout", stream := io.TextIOWrapper(io.BytesIO(), encoding, write_through=True))
    terminal.show(Document("", [Table(["a", "b"], [["2 ± 1 µs, 0 → 1 模", "x"], ["c", "y"]])]))
    *_, rule, first, second = stream.buffer.getvalue().decode(encoding).splitlines()
    assert (first, set(rule), len(second)) == (f"{cell}   x", {"-"}, len(first))


def test_words_in_a_column_of_figures_are_wrapped_so_that_the_designs_stay_side_by_side(shown):
    words = "all-reduce by dimension-wise on trees"
    table = Table(["", "first", "second"], [["hardware.collectives.all_reduce.name", words, words], ["MFU", "1", "2"]])
    assert shown(table, 80).count("MFU") == 1


def test_a_lesson_fits_a_narrow_terminal(monkeypatch):
    monkeypatch.setattr(terminal, "screen_width", lambda: 60)
    text = CliRunner().invoke(make_app("teach"), ["teach"]).output
    assert max(map(len, text.splitlines())) <= 60 and re.search(r"^[\d.]+ ns\n  \w", text, re.MULTILINE)


def test_help_breaks_no_word_at_a_hyphen():
    text = CliRunner().invoke(make_app("collective"), ["collective", "--help"], terminal_width=78).output
    assert "all-to-all" in text and not re.search(r"\w-$", text, re.MULTILINE)
