"""The base of every scenario table, and fields that carry their unit and origin."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, Literal, Self, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

Origin = Literal["documented", "assumed", "published", "fitted", "profile", "user"]

# These limits are wide enough for any design, and narrow enough that no time in picoseconds overflows a float.
SMALLEST = 1e-6
LARGEST = 1e9


class Section(BaseModel):
    """A table of a scenario. It cannot be changed, and it refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    # Pydantic would read true as the number 1. This is one validator for the whole table, because a validator on
    # each field would make the schema 50% slower to build.
    @model_validator(mode="wrap")
    @classmethod
    def _refuse_booleans_for_numbers(cls, table: Any, handler: Callable[[Any], Self]) -> Self:
        values = table.items() if isinstance(table, Mapping) and bool in map(type, table.values()) else ()
        if not (misplaced := {key for key, value in values if isinstance(value, bool) and cls._takes_a_value(key)}):
            return handler(table)
        # No field accepts a bare object. Putting one in makes pydantic report the key along with any other problems.
        try:
            return handler({**table, **dict.fromkeys(misplaced, object())})
        except ValidationError as error:
            problems: list[Any] = error.errors()
        reason = {"error": ValueError("takes a value, not true or false")}
        for problem in problems:
            if problem["loc"] and (key := problem["loc"][0]) in misplaced:
                problem.update(type="value_error", loc=(key,), input=table[key], ctx=reason)
        raise ValidationError.from_exception_data(cls.__name__, problems)

    @classmethod
    @cache
    def _takes_a_value(cls, key: str) -> bool:
        field = cls.model_fields.get(key)
        return field is not None and bool not in (field.annotation, *get_args(field.annotation))


def documented(default: Any, unit: str, meaning: str, **limits: Any) -> Any:
    """Declares a parameter whose value the write-up states."""
    return _field(default, unit, meaning, "documented", None, limits)


def assumed(default: Any, unit: str, span: tuple[float, float] | None, reason: str, **limits: Any) -> Any:
    """Declares a parameter on which the write-up is silent. Studies vary it over `span`, if it has one."""
    return _field(default, unit, reason, "assumed", span, limits)


def _field(default: Any, unit: str, text: str, origin: Origin, span: tuple[float, float] | None, limits: Any) -> Any:
    if type(default) in (int, float):
        least = 0 if default == 0 else 1 if isinstance(default, int) else SMALLEST
        limits = {"ge": least, "le": LARGEST} | limits
    notes: dict[str, Any] = {"unit": unit, "origin": origin, "span": span}
    return Field(default, description=text, json_schema_extra=notes, **limits)
