"""Remap tables: 256 entries of 64 bits, [valid 1][log2 of size 7][bank 3][base 53], little-endian."""

import struct
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from v7xsim.errors import InputError
from v7xsim.hardware.hbm.address import REGION_IDS, Address

ENTRIES = 256
FIRST_WINDOW = 0x7000_0000
_FILE = struct.Struct(f"<{ENTRIES}Q")
_VALID = 0x80


class RemapEntry(NamedTuple):
    """Where one expert's address window leads."""

    bank: int
    base: int
    size_log2: int

    def encode(self) -> int:
        return Address(_VALID | self.size_log2, self.bank, self.base).encode()

    @classmethod
    def decode(cls, word: int) -> "RemapEntry | None":
        flags, bank, base = Address.decode(word)
        return cls(bank, base, flags - _VALID) if flags & _VALID else None

    def window(self, expert: int) -> Address:
        return Address(REGION_IDS["experts"], self.bank, FIRST_WINDOW + (expert << self.size_log2))


def read_table(path: Path) -> list[RemapEntry | None]:
    try:
        with path.open("rb") as file:
            return [RemapEntry.decode(word) for word in _FILE.unpack(file.read(_FILE.size + 1))]
    except OSError as error:
        raise InputError(f"Cannot read hardware.hbm.remap_table {path}: {error.strerror}.") from error
    except struct.error:
        raise InputError(
            f"HBM3E_ERR_REMAP_INVALID: hardware.hbm.remap_table {path} must be {_FILE.size} bytes, "
            f"{ENTRIES} entries of 64 bits."
        ) from None


class RemapTable:
    """An update takes effect only when it is acknowledged. A load before that reads the old mapping."""

    def __init__(self) -> None:
        self._acknowledged_ps: dict[int, float] = {}

    def update(self, experts: Iterable[int], acknowledged_ps: float) -> None:
        self._acknowledged_ps.update(dict.fromkeys(experts, acknowledged_ps))

    def is_stale(self, expert: int, now_ps: float) -> bool:
        return now_ps < round(self._acknowledged_ps.get(expert, 0))
