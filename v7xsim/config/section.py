"""The base of every scenario table, and fields that carry their unit and origin."""

from collections.abc import Mapping
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

Origin = Literal["documented", "assumed", "published", "fitted", "user"]

# Wide enough for any design, narrow enough that no time in picoseconds overflows a float.
SMALLEST = 1e-6
LARGEST = 1e9


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, defer_build=True)

    # One validator for the table, as one for each field would make the schema half again as slow to build.
    @model_validator(mode="before")
    @classmethod
    def _refuse_a_switch_for_a_number(cls, table: Any) -> Any:
        for key, value in table.items() if isinstance(table, Mapping) else ():
            field = cls.model_fields.get(key) if isinstance(value, bool) else None
            if field and bool not in (field.annotation, *get_args(field.annotation)):
                problem = {"error": ValueError("takes a value, not true or false")}
                raise ValidationError.from_exception_data(
                    cls.__name__, [{"type": "value_error", "loc": (key,), "input": value, "ctx": problem}]
                )
        return table


def documented(default: Any, unit: str, meaning: str, **limits: Any) -> Any:
    """A figure or behaviour that the write-up states."""
    return _field(default, unit, meaning, "documented", None, limits)


def assumed(default: Any, unit: str, span: tuple[float, float] | None, reason: str, **limits: Any) -> Any:
    """One on which the write-up is silent. Studies vary it over `span`; a choice has none."""
    return _field(default, unit, reason, "assumed", span, limits)


def _field(default: Any, unit: str, text: str, origin: Origin, span: tuple[float, float] | None, limits: Any) -> Any:
    if type(default) in (int, float):
        least = 0 if default == 0 else 1 if isinstance(default, int) else SMALLEST
        limits = {"ge": least, "le": LARGEST} | limits
    notes: dict[str, Any] = {"unit": unit, "origin": origin, "span": span}
    return Field(default, description=text, json_schema_extra=notes, **limits)
