"""Reads a trace file into columns, a block of rows at a time."""

import gzip
import zlib
from array import array
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray

from v7xsim import files
from v7xsim.config.workload import MAX_REQUESTS, DateOrder
from v7xsim.errors import InputError
from v7xsim.workload.traces.dates import DateOrderNeededError
from v7xsim.workload.traces.formats import REQUIRED_ROLES
from v7xsim.workload.traces.labels import HashColumn, TenantColumn, parse_priorities
from v7xsim.workload.traces.numbers import TokenColumn
from v7xsim.workload.traces.table import Table, open_table
from v7xsim.workload.traces.times import NS_IN, TimeColumn
from v7xsim.workload.traces.trace import CellError, LineError, ReadOptions, Trace

Parser = Callable[[Sequence[Any]], NDArray[Any]]


def describe_trace(trace: Trace) -> dict[str, Any]:
    return {
        "format": trace.format,
        "requests": len(trace),
        "skipped": trace.skipped,
        "prompt_tokens": int(trace.prompt_tokens.sum(dtype=np.int64)),
        "output_tokens": int(trace.output_tokens.sum(dtype=np.int64)),
        "span_s": None if trace.times_ns is None else int(trace.times_ns[-1]) / NS_IN["s"],
    }


def read_trace(path: Path, options: ReadOptions | None = None, sha256: str | None = None) -> Trace:
    """With `sha256`, a file that has changed is refused before it is read."""
    with _explained(path):
        if path.exists() and not path.is_file():
            raise InputError(f"The trace {path} is a folder or a pipe. Give a file.")
        digest = files.sha256(path)
        if sha256 and sha256.lower() != digest:
            raise InputError(
                f"{path} is not the trace that this scenario was saved with: its SHA-256 is {digest}, not "
                f"{sha256}. Restore the file, or remove workload.sha256 to replay it as it is now."
            )
        return _read_once(path, digest, options or ReadOptions())


@contextmanager
def _explained(path: Path) -> Iterator[None]:
    try:
        yield
    except LineError as error:
        raise InputError(f"{path}, {error}") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV or JSON Lines in UTF-8.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise InputError(f"{path} is a damaged or incomplete gzip file. Fetch or pack it again.") from None
    except OSError as error:
        raise InputError(f"Cannot read the trace {path}: {error.strerror}. Check the path.") from None


# A study replays one trace many times. The digest is in the key, so an edited file is read again.
@lru_cache(maxsize=2)
def _read_once(path: Path, digest: str, options: ReadOptions) -> Trace:
    try:
        return _read(path, digest, options)
    except LineError as error:
        if not isinstance(error.__cause__, DateOrderNeededError):
            raise
        ambiguity = error
    # The order need not be given if just one fits every row, or if all that fit give the same gaps.
    traces, errors = [], []
    for order in get_args(DateOrder):
        try:
            traces.append(_read(path, digest, replace(options, date_order=order)))
        except LineError as error:
            errors.append(error)
    if not traces:
        raise max(errors, key=lambda error: error.line)
    if any(not np.array_equal(np.asarray(trace.times_ns), np.asarray(traces[0].times_ns)) for trace in traces):
        raise ambiguity
    return traces[0]


def _read(path: Path, digest: str, options: ReadOptions) -> Trace:
    with open_table(path, options) as table:
        layout = table.layout
        times, tenants, hashes = TimeColumn(layout, options, table.delimiter), TenantColumn(), HashColumn()
        parsers: dict[str, Parser] = {"time": times.parse} if "time" in layout.places else {}
        parsers["prompt_tokens"] = TokenColumn(options.decimal_mark, table.delimiter).parse
        parsers["output_tokens"] = TokenColumn(options.decimal_mark, table.delimiter).parse
        parsers |= {"priority": parse_priorities, "tenant": tenants.parse, "hash_ids": hashes.parse}
        columns = _parse_columns(table, parsers)

    row_count = len(columns["prompt_tokens"])
    columns["hash_starts"] = columns["hash_ids"].cumsum(dtype=np.int64) - columns["hash_ids"]
    warnings = _drop_empty_requests(columns, path) + _sort_by_time(columns, path)
    if times.unit_is_assumed:
        warnings.append(
            f"{path}: the column {layout.name_of('time')} names no unit, and is read as seconds. "
            "Set workload.time_unit to confirm or change that."
        )
    block_tokens = options.block_tokens or layout.format.block_tokens
    warnings += _drop_surplus_hashes(columns, block_tokens, path)
    return Trace(
        format=layout.format.name,
        sha256=digest,
        times_ns=columns.get("time"),
        prompt_tokens=columns["prompt_tokens"],
        output_tokens=columns["output_tokens"],
        priorities=columns["priority"],
        tenants=columns["tenant"],
        tenant_names=tuple(tenants.codes),
        hashes=np.frombuffer(hashes.hashes, np.int64),
        hash_starts=columns["hash_starts"],
        hash_counts=columns["hash_ids"],
        block_tokens=block_tokens,
        skipped=row_count - len(columns["prompt_tokens"]),
        warnings=tuple(warnings),
    )


def _parse_columns(table: Table, parsers: dict[str, Parser]) -> dict[str, NDArray[Any]]:
    columns = {role: array("q" if role == "time" else "i") for role in parsers}
    for lines, cells_by_role in table.blocks:
        for role, column in columns.items():
            cells = cells_by_role.get(role, ())
            if role not in REQUIRED_ROLES and cells.count(None) == len(cells):
                column.frombytes(bytes(column.itemsize * len(lines)))
                continue
            try:
                column.frombytes(parsers[role](cells).tobytes())
            except CellError as error:
                cell = cells[error.index]
                shown = "empty" if cell in ("", None) else f"{cell!r:.60}"
                problem = f"{table.layout.name_of(role)} is {shown}, but {error}"
                raise LineError(lines[error.index], problem) from error
        if len(columns["prompt_tokens"]) > MAX_REQUESTS:
            raise LineError(lines[-1], f"a trace may have at most {MAX_REQUESTS:,} rows. Split the file.")
    return {role: np.frombuffer(column, column.typecode) for role, column in columns.items()}


def _keep(columns: dict[str, NDArray[Any]], rows: NDArray[Any]) -> None:
    # One column at a time, so that only one is ever held twice.
    for role in columns:
        columns[role] = columns[role][rows]


def _drop_empty_requests(columns: dict[str, NDArray[Any]], path: Path) -> list[str]:
    row_count = len(columns["output_tokens"])
    has_output = columns["output_tokens"] > 0
    is_request = has_output & (columns["prompt_tokens"] > 0)
    if not is_request.any():
        problem = f"none of its {row_count:,} rows has both" if row_count else "it has a header, but no rows of"
        raise InputError(f"{path} holds no requests: {problem} prompt and output tokens.")
    counts = {"output": row_count - int(has_output.sum()), "prompt": int(has_output.sum() - is_request.sum())}
    if not is_request.all():
        _keep(columns, is_request)
    return [
        f"{path}: skipped {count:,} of {row_count:,} rows for having no {part} tokens."
        for part, count in counts.items()
        if count
    ]


def _sort_by_time(columns: dict[str, NDArray[Any]], path: Path) -> list[str]:
    if "time" not in columns:
        return []
    if (columns["time"][1:] < columns["time"][:-1]).any():
        _keep(columns, np.argsort(columns["time"], kind="stable"))
    times_ns = columns["time"]
    times_ns -= times_ns[0]
    merged = int((times_ns[1:] == times_ns[:-1]).sum())
    if times_ns[-1] and 4 * merged > len(times_ns) and not (times_ns % NS_IN["s"]).any():
        return [
            f"{path}: times are whole seconds, and {merged:,} requests share theirs with the one before. "
            "If the fractions were cut off, these bursts are not real and will raise the latencies."
        ]
    return []


def _drop_surplus_hashes(columns: dict[str, NDArray[Any]], block_tokens: int, path: Path) -> list[str]:
    blocks = -(-columns["prompt_tokens"] // block_tokens)
    if not (surplus := int((columns["hash_ids"] > blocks).sum())):
        return []
    columns["hash_ids"] = np.minimum(columns["hash_ids"], blocks)
    return [
        f"{path}: {surplus:,} requests have more hash_ids than their prompts have blocks of {block_tokens} "
        "tokens, and the rest are ignored. Set workload.block_tokens to the trace's block size."
    ]
