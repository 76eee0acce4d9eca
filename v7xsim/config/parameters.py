"""A flat list of a node's parameters, each with its unit and origin."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from v7xsim.config.hardware import Hardware, Source
from v7xsim.config.hardware_files import load_hardware, preset_file
from v7xsim.config.section import Origin, Section


class Parameter(NamedTuple):
    key: str
    value: Any
    unit: str
    origin: Origin
    range: tuple[float, float] | None
    note: str


def is_real_chip(preset: str) -> bool:
    return any(source["origin"] == "published" for source in preset_file(preset).get("origins", {}).values())


def parameters(hardware: Hardware) -> list[Parameter]:
    """Keys are as in a scenario. A value that differs from its preset's has the origin `user`."""
    listed = preset_file(hardware.preset).get("origins", {})
    preset_sources = {key: Source(**source) for key, source in listed.items()}
    is_real = is_real_chip(hardware.preset)
    preset_values = {key: value for key, value, _, _ in _leaves(load_hardware(hardware.preset))}
    found = []
    for key, value, notes, meaning in _leaves(hardware):
        # The write-up documents nothing about a real chip.
        source = Source(origin="assumed" if is_real else notes["origin"], note=meaning)
        if key in hardware.origins:
            source = hardware.origins[key]
        elif value != preset_values[key]:
            source = Source(origin="user", note=meaning)
        elif key in preset_sources:
            source = preset_sources[key]
        keeps_range = source.origin == "assumed" and key not in preset_sources
        span = notes["span"] if keeps_range else None
        found.append(Parameter(f"hardware.{key}", value, notes["unit"], source.origin, span, source.note or meaning))
    return found


def _leaves(section: Section, prefix: str = "") -> Iterator[tuple[str, Any, dict[str, Any], str]]:
    values = section.model_dump(mode="json")
    for name, field in type(section).model_fields.items():
        inner = getattr(section, name)
        if isinstance(inner, Section):
            yield from _leaves(inner, f"{prefix}{name}.")
        elif isinstance(field.json_schema_extra, dict):
            yield prefix + name, values[name], field.json_schema_extra, field.description or ""
