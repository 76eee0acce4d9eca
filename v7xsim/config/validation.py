"""Turns pydantic's errors into one short message that names the key and the remedy."""

import difflib
import re
from collections.abc import Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError

from v7xsim.errors import InputError

ModelT = TypeVar("ModelT", bound=BaseModel)

_WORDS = {
    **dict.fromkeys(("model_type", "dict_type"), "a table"),
    **dict.fromkeys(("tuple_type", "list_type"), "a list, in square brackets"),
    **dict.fromkeys(("int_type", "int_parsing", "int_from_float", "int_parsing_size"), "a whole number"),
    **dict.fromkeys(("float_type", "float_parsing"), "a number, such as 0.5"),
    **dict.fromkeys(("bool_type", "bool_parsing"), "true or false"),
    "string_type": "text, in quotes",
    "too_short": "a longer list",
}


def validate(model: type[ModelT], data: Any, prefix: str = "") -> ModelT:
    try:
        return model.model_validate(data)
    except ValidationError as error:
        raise InputError(_describe(model, error, prefix)) from None


def all_keys(model: type[BaseModel], prefix: str = "") -> Iterator[str]:
    for name, field in model.model_fields.items():
        yield prefix + name
        for inner in _models_in(field.annotation):
            yield from all_keys(inner, f"{prefix}{name}.")


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)


def _describe(model: type[BaseModel], error: ValidationError, prefix: str) -> str:
    known = list(all_keys(model, prefix))
    names = {key.rpartition(".")[2] for key in known}

    def key_of(problem: Any) -> str:
        # A union adds the name of each alternative to the location; those are not keys.
        parts = [f"[{part}]" if isinstance(part, int) else f".{part}" for part in problem["loc"]]
        kept = [part for part in parts if part[0] == "[" or part[1:] in names]
        if problem["type"] == "extra_forbidden" and kept[-1:] != parts[-1:]:
            kept.append(parts[-1])
        return (prefix + "".join(kept).lstrip(".")).rstrip(".")

    problems = error.errors()
    first = max(problems, key=lambda problem: (problem["type"] == "extra_forbidden", key_of(problem).count(".")))
    key = key_of(first)
    if first["type"] == "extra_forbidden":
        return f"Unknown key {key}. {_nearest(key, first['input'], known)}"
    if first["type"] == "missing":
        return f"{key} is missing. Add it."
    if first["type"] == "value_error":
        return f"{key}: {first['msg'].removeprefix('Value error, ')}.".removeprefix(": ")
    wanted = dict.fromkeys(_wanted(problem) for problem in problems if key_of(problem) == key)
    choices = re.sub(r"' or (?='.* or )", "', ", " or ".join(wanted))
    inside = _keys_of(_unnumbered(key), known)
    keys = f" with the keys {', '.join(inside)}" if first["type"] == "model_type" and 0 < len(inside) <= 6 else ""
    verb = "has the key" if first["loc"][-1:] == ("[key]",) else "is"
    return f"{key} {verb} {first['input']!r:.60}, but must be {choices}{keys}."


def _keys_of(table: str, known: list[str]) -> list[str]:
    return list(dict.fromkeys(name for within, _, name in (key.rpartition(".") for key in known) if within == table))


def _unnumbered(key: str) -> str:
    return re.sub(r"\[\d+\]", "", key)


def _wanted(problem: Any) -> str:
    """In a scenario's words, where pydantic has Python's."""
    return _WORDS.get(problem["type"]) or str(problem["msg"]).removeprefix("Input should be ")


def _nearest(key: str, value: Any, known: list[str]) -> str:
    while isinstance(value, dict) and len(value) == 1:
        ((name, value),) = value.items()
        key += f".{name}"
    key = _unnumbered(key)
    table, _, leaf = key.rpartition(".")
    # A long path in common makes any two keys alike, so as little of it as can be is compared.
    shortened = {other.removeprefix("hardware."): other for other in known}
    neighbours = {other.rpartition(".")[2]: other for other in known if other.rpartition(".")[0] == table}
    matches = (
        [shortened[name] for name in difflib.get_close_matches(key.removeprefix("hardware."), shortened, 1, 0.9)]
        or [other for other in known if other.endswith(f".{key}")]
        or [other for other in known if other.endswith(f".{leaf}")]
        or [other for name, other in neighbours.items() if leaf in name]
        or [neighbours[name] for name in difflib.get_close_matches(leaf, neighbours, 1)]
    )
    if matches:
        return f"Did you mean {matches[0]}?"
    # The table itself may be the unknown part, so the list is of the innermost one that exists.
    while not (names := _keys_of(table, known)) and table:
        table = table.rpartition(".")[0]
    return f"The keys {f'of {table} ' * bool(table)}are {', '.join(names)}."
