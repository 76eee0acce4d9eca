"""Figures and points of a search as words."""

import json
import re
from collections.abc import Mapping
from typing import Any

from v7xsim.claim_checks.findings import Difference

_SIGNS = {"<": "under ", ">": "over "}


def amount(value: float | None, unit: str = "") -> str:
    """Four significant figures. A fraction reads as a percentage, and a ratio as so many times."""
    if value is None:
        return "–"
    if unit == "fraction" and abs(value) >= 10:
        return f"{value:,.0%}"
    if unit == "fraction":
        return f"{value:.4%}".rstrip("%0").rstrip(".") + "%" if 0.999 < value < 1 else f"{value * 100:.3g}%"
    text = f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.{3 if unit == 'ratio' else 4}g}"
    if text == "1" and re.fullmatch("[a-z]{3,}s", unit):  # a count, such as chips
        unit = unit[:-1]
    return f"{text}×" if unit == "ratio" else f"{text} {unit}".rstrip()


def as_claimed(value: float | None, comparison: str | None, unit: str) -> str:
    return (_SIGNS.get(comparison or "", "") if value is not None else "") + amount(value, unit)


def before_and_after(difference: Difference) -> tuple[str, str]:
    """With enough digits to tell them apart."""
    values = (difference.before, difference.after)
    before, after = (value if isinstance(value, str) else amount(value, difference.unit) for value in values)
    if before == after and isinstance(difference.before, float):
        return f"{difference.before:.6g}", f"{difference.after:.6g}"
    return before, after


def what_moved(difference: Difference) -> str:
    before, after = before_and_after(difference)
    return f"{difference.figure} was {before}, and is {after}."


def spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":")).removesuffix(".0")


def settings(point: Mapping[str, Any], most: int | None = None) -> str:
    """As they follow `--set`."""
    words = [f"{key}={spelled(value)}" for key, value in point.items()]
    if most is not None and len(words) > most:
        return f"{', '.join(words[: most - 1])} and {len(words) - most + 1} more"
    return ", ".join(words)
