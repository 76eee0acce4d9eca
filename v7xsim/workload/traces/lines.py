"""A text file as numbered lines of bounded length, and the blocks into which they are split."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self, TextIO

from v7xsim.units import MIB
from v7xsim.workload.traces.trace import LineError

MAX_LINE_CHARACTERS = 128 * MIB

_CHUNK_CHARACTERS = 65_536


class Block(NamedTuple):
    lines: Sequence[int]  # the number of each row
    cells: dict[str, Sequence[Any]]  # by role; an optional role may be absent

    @classmethod
    def of_rows(cls, roles: Iterable[str], rows: list[tuple[Any, ...]]) -> Self:
        """From rows that each hold a line number and then a cell for each role."""
        lines, *columns = zip(*rows, strict=True)
        return cls(lines, dict(zip(roles, columns, strict=True)))


class Lines:
    def __init__(self, file: TextIO) -> None:
        self._file = file
        self.number = 0  # of the last line read

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if not (line := self._rest_of_line()):
            raise StopIteration
        self.number += 1
        return line

    def chunk(self) -> list[str]:
        """The next few hundred lines, without their ends."""
        text = self._file.read(_CHUNK_CHARACTERS)
        self.number += text.count("\n")
        if text and not text.endswith("\n"):
            text += self._rest_of_line()
            self.number += 1
        return text.removesuffix("\n").split("\n") if text else []

    def _rest_of_line(self) -> str:
        line = self._file.readline(MAX_LINE_CHARACTERS)
        if len(line) == MAX_LINE_CHARACTERS:
            limit = f"{MAX_LINE_CHARACTERS // MIB} MiB"
            raise LineError(self.number + 1, f"a line may be at most {limit}. Put one request on each.")
        return line
