"""A trace in memory, and what steers its reading."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from v7xsim.config.workload import Columns, DateOrder, DecimalMark, TimeUnit, Workload


@dataclass(frozen=True)
class ReadOptions:
    columns: Columns | None = None
    time_unit: TimeUnit | None = None
    date_order: DateOrder | None = None
    decimal_mark: DecimalMark | None = None
    block_tokens: int | None = None
    lengths_only: bool = False

    @classmethod
    def of(cls, workload: Workload) -> "ReadOptions":
        return cls(
            workload.columns, workload.time_unit, workload.date_order, workload.decimal_mark, workload.block_tokens
        )


@dataclass(frozen=True, eq=False)
class Trace:
    """One array a column, in order of arrival."""

    format: str
    sha256: str
    times_ns: NDArray[np.int64] | None  # from the first request
    prompt_tokens: NDArray[np.int32]
    output_tokens: NDArray[np.int32]
    priorities: NDArray[np.int32]
    tenants: NDArray[np.int32]  # places in `tenant_names`
    tenant_names: tuple[str, ...]
    hashes: NDArray[np.int64]  # of all requests, end to end
    hash_starts: NDArray[np.int64]
    hash_counts: NDArray[np.int32]
    block_tokens: int
    skipped: int
    warnings: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.prompt_tokens)


class LineError(Exception):
    """A fault in one line. The reader adds the file's name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.line = line


class CellError(Exception):
    """A fault in one cell of a block. The reader adds its line, its column and its text."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index
