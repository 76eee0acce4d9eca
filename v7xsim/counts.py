"""Counts of things: checked when a user gives one, and put into words."""

from collections.abc import Sequence

from v7xsim.errors import InputError


def check_count(name: str, count: int, least: int, most: int) -> None:
    if not isinstance(count, int) or not least <= count <= most:
        raise InputError(f"{name} is {count!r}, but must be a whole number from {least} to {most:,}.")


def counted(count: float, noun: str) -> str:
    return f"{round(count):,} {noun}{'s' * (round(count) != 1)}"


def listed(names: Sequence[str], most: int = 5) -> str:
    more = len(names) - most
    return ", ".join(names[:most]) + f" and {more} more" * (more > 0)
