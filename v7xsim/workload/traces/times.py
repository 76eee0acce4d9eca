"""A column of arrival times, as numbers or dates, in whole nanoseconds."""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Context
from typing import Any

import numpy as np
from numpy.typing import NDArray

from v7xsim.workload.traces.dates import DateColumn
from v7xsim.workload.traces.formats import Layout
from v7xsim.workload.traces.numbers import NumberColumn, is_number, plain_integers, texts_of
from v7xsim.workload.traces.trace import CellError, ReadOptions

NS_IN = {
    "ns": 1,
    "us": 10**3,
    "ms": 10**6,
    "s": 10**9,
    "min": 60 * 10**9,
    "h": 3600 * 10**9,
    "d": 86_400 * 10**9,
}

# 146 years: the difference of any two times still fits 64 bits.
_MAX_NS = 2**62 - 1
# Below this a float is good to a quarter of a nanosecond.
_FLOAT_EXACT_NS = 2**50
_PLAIN_DECIMALS = re.compile(r"(?:\d++(?:\.\d++)?(?:e-\d\d)?\n)*+", re.ASCII)
_EXACT = Context(prec=120)


class TimeColumn:
    def __init__(self, layout: Layout, options: ReadOptions, delimiter: str) -> None:
        self._layout = layout
        self._unit_ns = NS_IN[layout.time_unit or "s"]
        self._numbers = NumberColumn(options.decimal_mark, delimiter)
        self._dates = DateColumn(options.date_order)
        self._is_numeric: bool | None = None

    @property
    def unit_is_assumed(self) -> bool:
        return bool(self._is_numeric) and self._layout.time_unit is None

    def parse(self, cells: Sequence[Any]) -> NDArray[np.int64]:
        if self._is_numeric is None:
            first = texts_of(cells[:1])[0]
            may_be_a_date = self._layout.format.dated or re.search(r"\d[:/-]\d|\d{4}", first)
            self._is_numeric = is_number(first) or not may_be_a_date
            if self.unit_is_assumed and self._layout.format.dated:
                raise CellError(
                    0,
                    "this format has dates there. If the numbers are meant, set workload.time_unit "
                    '("s" or "ms" since an epoch, "d" for a spreadsheet\'s serial dates).',
                )
        return self._from_numbers(cells) if self._is_numeric else self._dates.parse(texts_of(cells))

    def _from_numbers(self, cells: Sequence[Any]) -> NDArray[np.int64]:
        whole = plain_integers(cells)
        if whole is not None and whole.min() >= 0 and whole.max() <= _MAX_NS // self._unit_ns:
            return whole * self._unit_ns
        texts = texts_of(cells)
        if self._numbers.mark == "." and _PLAIN_DECIMALS.fullmatch("\n".join(texts) + "\n"):
            with suppress(ValueError):
                numbers = np.array(list(map(float, texts)))
                if numbers.max() < _FLOAT_EXACT_NS / self._unit_ns:
                    return np.array(np.rint(numbers * self._unit_ns), np.int64)
        times_ns = [round(_EXACT.multiply(number, self._unit_ns)) for number in self._numbers.decimals(texts)]
        for index, time_ns in enumerate(times_ns):
            if abs(time_ns) > _MAX_NS:
                unit = self._layout.time_unit or "s"
                raise CellError(index, f"read in {unit} that is over 146 years. Set workload.time_unit.")
        return np.array(times_ns, np.int64)
