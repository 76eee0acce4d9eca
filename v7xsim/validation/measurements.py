"""Reads measurements: nccl-tests' output, or a CSV file with one for each time column of each row."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from v7xsim.config.fabric import MAX_CHIPS
from v7xsim.config.scenario import DTYPE_BYTES
from v7xsim.config.section import Section
from v7xsim.config.validation import validate
from v7xsim.config.workload import MAX_TOKENS
from v7xsim.errors import InputError, suggest
from v7xsim.files import printed_lines, read_text
from v7xsim.timing.collective import op_named
from v7xsim.validation.nccl_tests import is_nccl_tests, nccl_tests_rows

Kind = Literal["step", "requests", "gemm", "attention", "collective"]
Size = int | None

MAX_MEASUREMENTS = 2000
_WHAT = "file of measurements"
_DELIMITERS = ",;\t|"
_COLUMN_ALIASES = {
    "tp": "tensor",
    "n_gpus": "tensor",
    "batch_size": "batch",
    "concurrency": "batch",
    "batch_or_concurrency": "batch",
    "input_len": "prompt_tokens",
    "output_len": "output_tokens",
    "num_heads": "heads",
    "num_key_value_heads": "kv_heads",
}
# Columns that hold a time: milliseconds in their unit, and the software that they were measured with.
_TIME_COLUMNS = {
    "time_ms": (1.0, ""),
    "latency_ms": (1.0, ""),
    "time_us": (1e-3, ""),
    "latency_us": (1e-3, ""),
    "fused_graph_ms": (1.0, ""),
    "unfused_graph_ms": (1.0, "software.fusion=none"),
    "unfused_eager_ms": (1.0, "software.fusion=none software.graph_capture=false"),
}
_TIME_UNITS_MS = {"ms": 1.0, "s": 1e3, "us": 1e-3, "µs": 1e-3}
_RATE_UNITS = {"tok/s": 1.0, "tokens/s": 1.0, "req/s": 1.0}
_DTYPES = {name: name for name in DTYPE_BYTES} | {"float16": "bf16", "16-bit": "bf16", "float8": "fp8"}
_METRICS = {
    "output_throughput": "throughput.output_tokens_per_s",
    "e2e_latency": "e2e_ms.mean",
    **{
        f"{name}{suffix}": f"{name}_ms.{figure}"
        for name in ("ttft", "tpot", "itl", "e2e")
        for suffix, figure in (("", "mean"), ("_mean", "mean"), ("_median", "p50"), ("_p99", "p99"))
    },
}
_NEEDS: dict[Kind, tuple[str, ...]] = {
    "gemm": ("m", "n", "k"),
    "collective": ("message_bytes", "tensor"),
    "requests": ("prompt_tokens", "metric"),
    "attention": ("phase", "context", "heads", "head_dim"),
    "step": ("phase", "context"),
}


class Measurement(Section):
    line: int
    value: float = Field(gt=0)
    metric: str | None = None  # of requests; any other value is a time in milliseconds
    group: str = ""
    source: str = ""
    held_back: Literal["yes", "no"] | None = None
    weight: float = Field(1.0, ge=0)
    settings: str = ""  # KEY=VALUE, parted by spaces
    model: str | None = None
    dtype: str | None = None
    tensor: Size = Field(None, ge=1, le=MAX_CHIPS)
    nodes: int = Field(1, ge=1, le=MAX_CHIPS)
    op: str = "all-reduce"
    batch: int = Field(1, ge=1, le=65_536)
    phase: Literal["prefill", "decode"] | None = None
    context: Size = Field(None, ge=1, le=MAX_TOKENS)
    prompt_tokens: Size = Field(None, ge=1, le=MAX_TOKENS)
    output_tokens: int = Field(200, ge=1, le=MAX_TOKENS)
    is_static: bool = False
    layers: Size = Field(None, ge=1)
    hidden: Size = Field(None, ge=1)
    heads: Size = Field(None, ge=1)
    kv_heads: Size = Field(None, ge=1)
    head_dim: Size = Field(None, ge=1)
    ffn: Size = Field(None, ge=1)
    vocab: Size = Field(None, ge=1)
    m: Size = Field(None, ge=1, le=MAX_TOKENS)
    n: Size = Field(None, ge=1, le=MAX_TOKENS)
    k: Size = Field(None, ge=1, le=MAX_TOKENS)
    message_bytes: Size = Field(None, ge=1, le=2**40)

    @property
    def kind(self) -> Kind:
        if self.m or self.message_bytes or self.prompt_tokens:
            return "gemm" if self.m else "collective" if self.message_bytes else "requests"
        return "attention" if self.heads and not (self.layers or self.model) else "step"

    @property
    def title(self) -> str:
        return (op_named(self.op) if self.kind == "collective" else self.kind).replace("_", "-")

    @property
    def weight_dtype(self) -> str | None:
        """The one that the cell mentions, as in torch.bfloat16."""
        return next((dtype for word, dtype in _DTYPES.items() if word in (self.dtype or "").lower()), None)

    @property
    def experiment(self) -> "Measurement":
        """What was run, without what was read from it."""
        return self.model_copy(update={"line": 0, "value": 1.0, "metric": None, "weight": 1.0, "held_back": None})

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        shape = ("hidden", "heads", "ffn", "vocab") if self.layers else ()
        if missing := [name for name in _NEEDS[self.kind] + shape if getattr(self, name) is None]:
            raise ValueError(f"a row of {self.title} needs {' and '.join(missing)}")
        if self.kind == "collective" and (self.tensor or 1) % self.nodes:
            raise ValueError("tensor counts the chips of all nodes, and so must be a multiple of nodes")
        if self.metric and self.kind != "requests":
            raise ValueError("only a row of requests has a metric. Add prompt_tokens, or give a time and no metric")
        return self


def read_measurements(path: Path) -> list[Measurement]:
    found: list[Measurement] = []
    for measurement in _read(path):
        found.append(measurement)
        if len(found) > MAX_MEASUREMENTS:
            raise InputError(f"{path} has over {MAX_MEASUREMENTS:,} measurements. Keep a sample of them.")
    if not found:
        raise InputError(f"{path} has no rows below its header.")
    return found


def unread(path: Path, rows: list[Measurement]) -> Iterator[str]:
    """Warnings of what the file says in vain. A misspelt column would otherwise fall back to its default unseen."""
    if is_nccl_tests(printed_lines(read_text(path, _WHAT))):
        return
    known = {*Measurement.model_fields, *_TIME_COLUMNS, "unit", "notes"}
    if columns := dict.fromkeys(name for _, cells, _ in _rows(path) for name in cells if name and name not in known):
        yield f"These columns of {path} are ignored: {', '.join(columns)}. docs/validation.md lists the known ones."
    for dtype in dict.fromkeys(row.dtype for row in rows if row.dtype and not row.weight_dtype):
        yield f"The dtype {dtype!r} is unknown, so its rows keep the model's own. {suggest(dtype, DTYPE_BYTES)}"


def _read(path: Path) -> Iterator[Measurement]:
    if is_nccl_tests(text := printed_lines(read_text(path, _WHAT))):
        for fields in nccl_tests_rows(path, text):
            with _at_line(path, fields["line"]):
                yield validate(Measurement, fields)
    else:
        for line, cells, delimiter in _rows(path):
            with _at_line(path, line):
                yield from _measurements(line, cells, delimiter)


@contextmanager
def _at_line(path: Path, line: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}, line {line}: {error}") from None


def _rows(path: Path) -> Iterator[tuple[int, dict[str, str], str]]:
    lines = io.StringIO(read_text(path, _WHAT), newline=None).readlines()
    for start, text in enumerate(lines[:100]):
        delimiter = max(_DELIMITERS, key=text.count)
        header = [_column(name) for name in text.split(delimiter)]
        if len(header) > 1 and ("value" in header or any(name in _TIME_COLUMNS for name in header)):
            reader = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
            try:
                for cells in reader:
                    if not "".join(cells).strip() or cells[0].startswith("#"):
                        continue
                    if "".join(cells[len(header) :]).strip():
                        raise csv.Error("the row has more cells than the header")
                    named = {name: cell.strip() for name, cell in zip(header, cells, strict=False) if cell.strip()}
                    yield start + 1 + reader.line_num, named, delimiter
            except csv.Error as error:
                raise InputError(f"{path}, line {start + 1 + reader.line_num}: {error}. Correct its quotes.") from None
            return
    raise InputError(f"{path} has no header with a time_ms, a time_us or a value column. See docs/validation.md.")


def _column(name: str) -> str:
    folded = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    return _COLUMN_ALIASES.get(folded, folded)


def _measurements(line: int, cells: dict[str, str], delimiter: str) -> Iterator[Measurement]:
    fields: dict[str, Any] = {name: cell for name, cell in cells.items() if name in Measurement.model_fields}
    fields |= {name: fields[name].lower() for name in ("phase", "metric", "held_back") if name in fields}
    fields["line"] = line
    fields.setdefault("is_static", "static" in cells.get("notes", "").lower())
    op_named(fields.get("op", "all-reduce"))
    if "weight" in fields:
        fields["weight"] = _number(fields["weight"], delimiter)
    if "metric" in fields and "." not in fields["metric"]:
        if fields["metric"] not in _METRICS:
            raise InputError(f"unknown metric {fields['metric']!r}. {suggest(fields['metric'], _METRICS)}")
        fields["metric"] = _METRICS[fields["metric"]]
    units = _TIME_UNITS_MS if "_ms" in fields.get("metric", "time_ms") else _RATE_UNITS
    if (unit := cells.get("unit", "").lower()) and unit not in units:
        raise InputError(f"the unit of this figure cannot be {unit!r}. Choose from: {', '.join(units)}.")
    value_columns = _TIME_COLUMNS | {"value": (units.get(unit, 1.0), "")}
    columns = {name: use for name, use in value_columns.items() if name in cells}
    if not columns:
        raise InputError("the row has no measured value. Fill it in, or remove the row.")
    for name, (scale, software) in columns.items():
        settings = f"{cells.get('settings', '')} {software}".strip()
        group = fields.get("group", "") + (f", {name.removesuffix('_ms').replace('_', ' ')}" if software else "")
        changes = {"value": _number(cells[name], delimiter) * scale, "settings": settings, "group": group.lstrip(", ")}
        yield validate(Measurement, fields | changes)


def _number(text: str, delimiter: str) -> float:
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text) and delimiter != ";":
        raise InputError(f"{text!r} may have a decimal comma or a thousands mark. Write it with a decimal point.")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        raise InputError(f"{text!r} is not a plain number. Write it as in 1234.5.") from None
