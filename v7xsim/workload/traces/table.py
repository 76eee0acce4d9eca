"""Opens a trace file, gzipped or not, and finds where and how its rows begin."""

import csv
import gzip
import io
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import BinaryIO, NamedTuple

from v7xsim.workload.traces.delimited import DELIMITERS, delimited_blocks, split_header
from v7xsim.workload.traces.formats import ROLES, Layout, check_mapping, recognise, unrecognised
from v7xsim.workload.traces.json_records import json_blocks, starts_json
from v7xsim.workload.traces.lines import MAX_LINE_CHARACTERS, Block, Lines
from v7xsim.workload.traces.trace import LineError, ReadOptions

MAX_TITLE_LINES = 100

_QUIET_S = 2.0
_LOG_EVERY_S = 15.0


class Table(NamedTuple):
    layout: Layout
    blocks: Iterator[Block]
    delimiter: str = ""  # none in JSON


@contextmanager
def open_table(path: Path, options: ReadOptions) -> Iterator[Table]:
    # A cell may hold a whole prompt.
    usual_limit = csv.field_size_limit(MAX_LINE_CHARACTERS)
    try:
        with path.open("rb") as raw:
            data = gzip.GzipFile(fileobj=raw) if raw.peek().startswith(b"\x1f\x8b") else raw
            with io.TextIOWrapper(data, encoding="utf-8-sig") as file:
                table = _below_any_title(Lines(file), options)
                yield table._replace(blocks=_with_progress(table.blocks, path, raw))
    finally:
        csv.field_size_limit(usual_limit)


def _with_progress(blocks: Iterator[Block], path: Path, raw: BinaryIO) -> Iterator[Block]:
    """Logged, since a trace is read before a run has any requests to count."""
    start_s, next_s, size_bytes = time.monotonic(), _QUIET_S, path.stat().st_size
    for block in blocks:
        yield block
        if (spent_s := time.monotonic() - start_s) >= next_s and (share := raw.tell() / size_bytes) < 1:
            import logging

            next_s, left_s = spent_s + _LOG_EVERY_S, spent_s * (1 - share) / share
            logging.getLogger("v7xsim").warning(f"Read {share:.0%} of {path.name}, about {left_s:,.0f} s left")


def _below_any_title(lines: Lines, options: ReadOptions) -> Table:
    likely_header: list[str] = []
    likely_line = 1
    for line in islice(lines, MAX_TITLE_LINES):
        if starts_json(line):
            return Table(*json_blocks(line, lines, options))
        for delimiter in DELIMITERS:
            header = split_header(line, delimiter)
            if layout := recognise(header, lines.number, options):
                check_mapping(layout, ROLES, lines.number, options)
                return Table(layout, delimited_blocks(lines, delimiter, layout), delimiter)
            if delimiter != " " and line.strip() and len(header) > len(likely_header):
                likely_header, likely_line = header, lines.number
    if not likely_header:
        raise LineError(1, "the file is empty. Give a header and a row for each request.")
    raise unrecognised(likely_header, likely_line)
