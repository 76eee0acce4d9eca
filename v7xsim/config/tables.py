"""Nested tables addressed by dotted keys."""

import tomllib
from collections.abc import Iterator, Mapping
from typing import Any

from v7xsim.errors import InputError

Table = dict[str, Any]


def merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Table:
    result = dict(base)
    for key, value in changes.items():
        both_tables = isinstance(value, Mapping) and isinstance(result.get(key), Mapping)
        result[key] = merged(result[key], value) if both_tables else value
    return result


def flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, Mapping) and value:
            yield from flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def assign(table: Table, key: str, value: Any) -> None:
    """Sets a dotted key. In a list, a number picks one entry, and a name goes to all. None removes the key."""
    try:
        _assign(table, key.split("."), value)
    except (IndexError, ValueError):
        raise InputError(f"{key} names no entry of its list. Count from 0, or set the whole list.") from None


def _assign(node: Any, parts: list[str], value: Any) -> None:
    part, *rest = parts
    if isinstance(node, dict):
        if rest:
            if not isinstance(node.get(part), dict | list):
                node[part] = {}
            _assign(node[part], rest, value)
        elif value is None:
            node.pop(part, None)
        else:
            node[part] = value
    elif not isinstance(node, list) or not node:
        raise IndexError(part)
    elif part.isidentifier():
        for entry in node:
            _assign(entry, parts, value)
    elif rest:
        _assign(node[int(part)], rest, value)
    else:
        node[int(part)] = value


def parse_value(text: str) -> Any:
    """A TOML value, or else the text itself, so that names need no quotes in a shell."""
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text.strip()


def parse_assignment(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"--set takes KEY=VALUE, such as hardware.hbm.placement=striped; got {text!r}.")
    return key.strip(), parse_value(value)
