"""Records as JSON Lines, or as one JSON array."""

import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from v7xsim.units import MIB
from v7xsim.workload.traces.formats import (
    REQUIRED_ROLES,
    ROLES,
    Layout,
    check_mapping,
    recognise,
    unrecognised,
)
from v7xsim.workload.traces.lines import MAX_LINE_CHARACTERS, Block, Lines
from v7xsim.workload.traces.trace import LineError, ReadOptions

_BLOCK_ROWS = 256
# Times stay text until they are parsed exactly: a float would cut an epoch's fractional digits.
_JSON = json.JSONDecoder(parse_float=str, parse_constant=str)


def starts_json(line: str) -> bool:
    return bool(re.match(r"""\s*(\{\s*(["']|$)|\[\s*(\{|$))""", line))


def json_blocks(first_line: str, lines: Lines, options: ReadOptions) -> tuple[Layout, Iterator[Block]]:
    split = _document if first_line.lstrip().startswith("[") or first_line.strip() == "{" else _one_a_line
    records = split(chain([first_line], lines), lines.number)
    line, first = next(records, (lines.number, None))
    if not isinstance(first, dict):
        raise LineError(line, "found no request. Give one JSON object for each.")
    if not (layout := recognise(list(first), line, options)):
        raise unrecognised(list(first), line)
    check_mapping(layout, REQUIRED_ROLES, line, options)
    rows = _rows(chain([(line, first)], records), layout, options)
    return layout, (Block.of_rows(ROLES, block) for block in iter(lambda: list(islice(rows, _BLOCK_ROWS)), []))


def _rows(records: Iterable[tuple[int, Any]], layout: Layout, options: ReadOptions) -> Iterator[tuple[Any, ...]]:
    line = 0
    found = set(layout.places)

    @lru_cache(maxsize=256)
    def keys_by_role(keys: tuple[str, ...]) -> list[str | None]:
        own = recognise(keys, line, options)
        if not own or (own.time_unit, "time" in own.places) != (layout.time_unit, "time" in layout.places):
            needed = ", ".join(layout.name_of(role) for role in REQUIRED_ROLES if role in layout.places)
            raise LineError(
                line,
                f"the keys for time and lengths differ from the first record's ({needed}). Make them agree.",
            )
        found.update(own.places)
        return [keys[own.places[role]] if role in own.places else None for role in ROLES]

    for line, record in records:
        if not isinstance(record, dict):
            raise LineError(line, "the record is not a JSON object. Correct or remove it.")
        yield (line, *map(record.get, keys_by_role(tuple(record))))
    # An optional key may be left out of any record, but a mapped one must be in some.
    check_mapping(layout, set(ROLES) - found, line, options)


def _one_a_line(lines: Iterable[str], first_line: int) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(lines, first_line):
        # Where files were joined, a byte-order mark may start any line.
        text = line.lstrip("\ufeff").strip().removesuffix(",")
        if text and not text.startswith(("#", "//")):
            record, end = _decoded(text, 0, number)
            if end < len(text):
                raise LineError(number, "there is more after the record. Put one JSON object on each line.")
            yield number, record


def _document(lines: Iterable[str], first_line: int) -> Iterator[tuple[int, Any]]:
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
            raise LineError(first_line + text.count("\n"), "the array has no closing ]. Is the file cut short?")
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
