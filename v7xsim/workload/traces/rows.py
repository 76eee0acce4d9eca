"""Splits a file into rows: delimited text or JSON, gzipped or not."""

import csv
import gzip
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any, TextIO

from v7xsim.units import MIB
from v7xsim.workload.traces.formats import ROLES, Layout, check_mapping, folded, recognise, unrecognised
from v7xsim.workload.traces.trace import LineError, ReadOptions

MAX_LINE_CHARACTERS = 128 * MIB
MAX_TITLE_LINES = 100

_DELIMITERS = ",;\t| "
_MAX_HEADER_CHARACTERS = 65_536
# Times stay text until they are parsed exactly: a float would cut an epoch's fractional digits.
_JSON = json.JSONDecoder(parse_float=str, parse_constant=str)

# A line number, then a cell for each of ROLES, which is None where there is no such column.
Row = tuple[Any, ...]


@dataclass(frozen=True)
class Table:
    layout: Layout
    rows: Iterator[Row]
    delimiter: str = ""


@contextmanager
def open_table(path: Path, options: ReadOptions) -> Iterator[Table]:
    with path.open("rb") as raw:
        opener: Any = gzip.open if raw.read(2) == b"\x1f\x8b" else open
    usual_limit = csv.field_size_limit(MAX_LINE_CHARACTERS)
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            yield _table(_lines(file), options)
    finally:
        csv.field_size_limit(usual_limit)


def _lines(file: TextIO) -> Iterator[str]:
    number = 0
    while line := file.readline(MAX_LINE_CHARACTERS):
        number += 1
        if len(line) == MAX_LINE_CHARACTERS:
            raise LineError(
                number, f"a line may be at most {MAX_LINE_CHARACTERS // MIB} MiB. Put one request on each."
            )
        yield line


def _table(lines: Iterator[str], options: ReadOptions) -> Table:
    """Finds the first record or the header, below any title."""
    widest: tuple[list[str], int] = ([], 1)
    for number, line in enumerate(islice(lines, MAX_TITLE_LINES), 1):
        if re.match(r'\s*(\{\s*("|$)|\[\s*(\{|$))', line):
            is_document = line.lstrip().startswith("[") or line.strip() == "{"
            split = _json_document if is_document else _json_lines
            return _json_table(split(chain([line], lines), number), number, options)
        for delimiter in _DELIMITERS:
            text = (
                line[:_MAX_HEADER_CHARACTERS].strip() if delimiter == " " else line[:_MAX_HEADER_CHARACTERS]
            )
            header = next(csv.reader([text], delimiter=delimiter, skipinitialspace=True), [])
            if layout := recognise(header, number, options):
                check_mapping(layout, number, options)
                return Table(layout, _delimited_rows(lines, number, delimiter, layout), delimiter)
            if line.strip() and len(header) > len(widest[0]) and (delimiter != " " or not widest[0]):
                widest = (header if delimiter != " " else [line], number)
    if not widest[0]:
        raise LineError(1, "the file is empty. Give a header and a row for each request.")
    raise unrecognised(*widest)


def _delimited_rows(lines: Iterable[str], header_line: int, delimiter: str, layout: Layout) -> Iterator[Row]:
    # A comment becomes a blank line, so that its quotes are not parsed and the lines still count.
    lines = ("" if line[0] == "#" and not line[1:2].isalnum() else line for line in lines)
    if delimiter == " ":
        lines = map(str.strip, lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    width = len(layout.header)
    prompt_place = layout.places["prompt_tokens"]
    prompt_name = folded(layout.header[prompt_place])
    # Each row gains its line and a None, so that one call picks everything.
    pick = itemgetter(width, *(layout.places.get(role, width + 1) for role in ROLES))
    line = header_line + 1
    try:
        for cells in reader:
            if len(cells) != width or not cells[prompt_place].isdigit():
                cells = _fitted(cells, line, layout)
                if cells and folded(cells[prompt_place]) == prompt_name:
                    cells = []  # the header again, where files were joined
            if cells:
                yield pick([*cells, line, None])
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise LineError(line, f"the row's quotes do not pair up ({error}). Correct them.") from None


def _fitted(cells: list[str], line: int, layout: Layout) -> list[str]:
    """The row at the header's width, or no cells if it is blank."""
    if not "".join(cells).strip(" \t\xa0\x1a"):
        return []
    width = len(layout.header)
    needed = 1 + max(place for role, place in layout.places.items() if role in ROLES[:3])
    if len(cells) < needed or "".join(cells[width:]).strip():
        raise LineError(
            line,
            f"the row has {len(cells)} cell{'s' * (len(cells) != 1)} and the header has {width}. "
            "Correct or remove the row, and quote any value that holds the delimiter.",
        )
    return (cells + [""] * width)[:width]


def _json_lines(lines: Iterable[str], first_line: int) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, first_line):
        # Where files were joined, a byte-order mark may start any line.
        text = line.lstrip("\ufeff").strip().removesuffix(",")
        if text and not text.startswith(("#", "//")):
            record, end = _decoded(text, 0, number)
            if end < len(text):
                raise LineError(number, "there is more after the record. Put one JSON object on each line.")
            yield number, record


def _json_document(lines: Iterable[str], first_line: int) -> Iterator[tuple[int, Any]]:
    """An array of records, or indented records one after another."""
    parts, size = [], 0
    for part in lines:
        parts.append(part)
        if (size := size + len(part)) > MAX_LINE_CHARACTERS:
            limit = f"{MAX_LINE_CHARACTERS // MIB} MiB"
            raise LineError(first_line, f"a JSON array may be at most {limit}. Save it as JSON Lines.")
    text = "".join(parts).strip()
    del parts
    if text.startswith("["):
        if not text.endswith("]"):
            raise LineError(
                first_line + text.count("\n"), "the array has no closing ]. Is the file cut short?"
            )
        text = text[1:-1]
    next_record = re.compile(r"[^\s,]").search
    line, start, end = first_line, 0, 0
    while found := next_record(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        record, end = _decoded(text, start, line)
        yield line, record


def _decoded(text: str, start: int, line: int) -> tuple[Any, int]:
    try:
        return _JSON.raw_decode(text, start)
    except json.JSONDecodeError as error:
        line += text.count("\n", start, error.pos)
        raise LineError(line, f"not valid JSON ({error.msg}). Correct or remove the record.") from None
    except (ValueError, RecursionError):
        raise LineError(line, "a number or a nesting is too large. Correct or remove the record.") from None


def _json_table(records: Iterator[tuple[int, Any]], first_line: int, options: ReadOptions) -> Table:
    first = next(records, None)
    if first is None or not isinstance(first[1], dict):
        raise LineError(first_line, "found no request. Give one JSON object for each.")
    if not (layout := recognise(list(first[1]), first[0], options)):
        raise unrecognised(list(first[1]), first[0])
    check_mapping(layout, first[0], options)
    return Table(layout, _json_rows(chain([first], records), layout, options))


def _json_rows(records: Iterable[tuple[int, Any]], layout: Layout, options: ReadOptions) -> Iterator[Row]:
    line = 0

    @lru_cache(maxsize=256)
    def keys_by_role(keys: tuple[str, ...]) -> list[str | None]:
        own = recognise(keys, line, options)
        if (
            not own
            or folded(own.name_of("time")) != folded(layout.name_of("time"))
            or (("time" in own.places) != ("time" in layout.places))
        ):
            needed = ", ".join(layout.name_of(role) for role in ROLES[:3] if role in layout.places)
            raise LineError(
                line, f"the time and length keys differ from the first record's ({needed}). Make them agree."
            )
        return [keys[own.places[role]] if role in own.places else None for role in ROLES]

    for line, record in records:
        if not isinstance(record, dict):
            raise LineError(line, "the record is not a JSON object. Correct or remove it.")
        yield (line, *map(record.get, keys_by_role(tuple(record))))
