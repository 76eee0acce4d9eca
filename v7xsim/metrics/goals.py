"""Metrics by their dotted names, goals on them, and the search for the value at which a goal is just met."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel

from v7xsim.errors import InputError, suggest
from v7xsim.metrics.record import RunRecord

_COMPARISONS = {"<=": operator.le, ">=": operator.ge, "<": operator.lt, ">": operator.gt}
_GOAL = re.compile(r"\s*([^<>=\s]+)\s*(<=|>=|<|>)\s*(\S+)\s*")

# Figures that a run's record implies, each as an amount and what it is divided by.
RATIOS: dict[str, Callable[[Any], tuple[float | None, float]]] = {
    "tokens_per_s_per_chip": lambda run: (run.throughput.output_tokens_per_s, run.chips_used),
    "completed_share": lambda run: (run.requests.completed, run.requests.total),
    "communication_share": lambda run: (run.fabric.exposed_communication_s, sum(run.time_s.values())),
}


def read_metric(record: Any, name: str) -> float | None:
    """A figure of a record, such as `itl_ms.p99` or `bank_utilization.4`. None if the run has no such figure."""
    if name in RATIOS and isinstance(record, RunRecord):
        amount, whole = RATIOS[name](record)
        return amount / whole if amount is not None and whole else None
    value = record
    for part in name.split("."):
        if value is None:
            return None
        if isinstance(value, list):
            value = {str(index): item for index, item in enumerate(value)}
        fields = dict(value) if isinstance(value, BaseModel | Mapping) else {}
        if part not in fields:
            raise InputError(f"Unknown metric {name!r}. {suggest(part, fields) if fields else ''}".strip())
        value = fields[part]
    if value is None or isinstance(value, int | float):
        return value if value is None else float(value)
    raise InputError(f"The metric {name!r} is not a number. Name a figure inside it, as in itl_ms.p99.")


@dataclass(frozen=True)
class Goal:
    metric: str
    comparison: str
    limit: float

    @classmethod
    def parse(cls, text: str) -> "Goal":
        try:
            if (match := _GOAL.fullmatch(text)) and math.isfinite(limit := float(match[3])):
                return cls(match[1], match[2], limit)
        except ValueError:
            pass
        raise InputError(f'A goal is a metric, < or >, and a number, such as "itl_ms.p99<50"; got {text!r}.')

    def is_met(self, record: Any) -> bool:
        value = read_metric(record, self.metric)
        return value is not None and bool(_COMPARISONS[self.comparison](value, self.limit))

    def __str__(self) -> str:
        return f"{self.metric} {self.comparison} {self.limit:g}"


def break_even(
    meets: Callable[[float], bool],
    failing: float,
    meeting: float,
    tolerance: float = 0.005,
    whole: bool = False,
    digits: int = 6,
) -> float:
    """Bisects between a value that fails and one that meets. The value returned was seen to meet."""
    least_gap = max(abs(meeting - failing) * 1e-9, 1.0 if whole else 0.0)
    while abs(meeting - failing) > max(tolerance * abs(meeting), least_gap):
        # Ranges span decades, so the geometric middle narrows them fastest.
        middle = math.sqrt(failing * meeting) if min(failing, meeting) > 0 else (failing + meeting) / 2
        low, high = sorted((failing, meeting))
        middle = min(max(round(middle), low + 1), high - 1) if whole else float(f"{middle:.{digits}g}")
        if not low < middle < high:
            break
        if meets(middle):
            meeting = middle
        else:
            failing = middle
    return meeting
