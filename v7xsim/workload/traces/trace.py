"""A trace in memory, and what steers its reading."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from v7xsim.config.workload import Columns, DateOrder, DecimalMark, TimeUnit, TurnPrompts, Workload

Arrays = dict[str, NDArray[Any]]  # by role. A column that the file lacks is absent


@dataclass(frozen=True)
class ReadOptions:
    columns: Columns | None = None
    time_unit: TimeUnit | None = None
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    block_tokens: int | None = None
    turn_prompts: TurnPrompts | None = None
    lengths_only: bool = False

    @classmethod
    def of(cls, workload: Workload) -> "ReadOptions":
        return cls(**{key: value for key, value in workload if key in cls.__annotations__})


@dataclass(frozen=True, eq=False)
class Trace:
    """In order of arrival. Times are nanoseconds from the first request, and labels are numbered from 1."""

    format: str
    sha256: str
    columns: Arrays
    tenant_names: tuple[str, ...]
    hashes: NDArray[np.int64]  # of all requests, end to end. A row has `hash_ids` of them, from its `hash_start`
    block_tokens: int
    rate_per_s: float | None  # that the file states in place of times
    skipped: int
    warnings: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.columns["prompt_tokens"])


def describe_trace(trace: Trace) -> dict[str, Any]:
    columns = trace.columns
    return {
        "format": trace.format,
        "requests": len(trace),
        **({"sessions": len(np.unique(columns["session"]))} if "session" in columns else {}),
        "skipped": trace.skipped,
        **{part: int(columns[part].sum(dtype=np.int64)) for part in ("prompt_tokens", "output_tokens")},
        "span_s": int(columns["time"][-1]) / 10**9 if "time" in columns else None,
    }


class LineError(Exception):
    """A fault in one line. The reader adds the file's name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(problem)
        self.line = line


class CellError(Exception):
    """A fault in one cell of a block. The reader adds its line, its column and its text."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index
