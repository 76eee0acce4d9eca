"""The designs of a comparison: what each argument means, and how the designs differ."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

from v7xsim.config import presets
from v7xsim.config.fabric import TOPOLOGY_KINDS
from v7xsim.config.graphs import is_graph
from v7xsim.config.hardware import LABEL_KEYS
from v7xsim.config.hardware_files import is_hardware_file
from v7xsim.config.layers import choices_of
from v7xsim.config.loading import load_scenario, scenario_table
from v7xsim.config.plugins import REGISTERED
from v7xsim.config.scenario import Scenario
from v7xsim.config.tables import flattened, parse_assignment
from v7xsim.errors import InputError, suggest
from v7xsim.files import read_toml
from v7xsim.studies.axes import split_outside_brackets
from v7xsim.studies.naming import label

Source = Scenario | str | os.PathLike[str]
DesignLike = Source | Mapping[str, Any]

MAX_DESIGNS = 16
_GRAPH_SUFFIXES = (".yml", ".yaml", ".graphml", ".xml", ".txt")
_LABELS = ("name", "hardware.stock_datasheet", *LABEL_KEYS, "provenance")


class NamedScenario(NamedTuple):
    name: str
    scenario: Scenario
    dropped_keys: Sequence[str] = ()  # the first design's own settings, which this one's hardware replaced
    is_named: bool = False  # the user chose its name. Otherwise the name is only what was typed for it


def resolve_designs(
    designs: Sequence[DesignLike], base: Source | None, overrides: Mapping[str, Any]
) -> list[NamedScenario]:
    """Hardware and changes to keys apply to `base`, or else to a first design that is a scenario or hardware."""
    if not 2 <= len(designs) <= MAX_DESIGNS:
        raise InputError(f"compare takes from 2 to {MAX_DESIGNS} designs, as in: v7xsim compare v7x mesh")
    (first_name, first_changes), *others = map(_changes, designs)

    def on_its_own(design: DesignLike, changes: dict[str, Any] | None) -> Scenario:
        return load_scenario(cast(Source, design) if changes is None else base, {**overrides, **(changes or {})})

    first = on_its_own(designs[0], first_changes)
    builds_on_first = base is None and set(first_changes or ()) <= {"hardware.preset"}
    resolved = [NamedScenario(first_name or first.name, first)]
    for design, (name, changes) in zip(designs[1:], others, strict=True):
        dropped_keys = []
        if changes is None or not builds_on_first:
            scenario = on_its_own(design, changes)
        elif "hardware.preset" in changes:
            # Other hardware means all of it: what the first design changed in its own does not carry over.
            scenario = load_scenario(first, {"hardware": None, **overrides, **changes})
            if first_changes is None and changes["hardware.preset"] != first.hardware.preset:
                dropped_keys = _dropped_keys(first, scenario)
        else:
            scenario = load_scenario(first, changes)
        if changes and (scenario.workload, scenario.seed) != (first.workload, first.seed):
            raise InputError(f"compare gives all designs the same requests, and {name} changes them. Use sweep.")
        resolved.append(NamedScenario(name or scenario.name, scenario, dropped_keys))
    own_names = [each.name if _has_own_name(design) else None for design, each in zip(designs, resolved, strict=True)]
    for at, (design, own_name) in enumerate(zip(designs, own_names, strict=True)):
        if own_name is not None:
            # Files that were saved from one scenario all carry its name, so their paths must tell them apart.
            is_shared = own_names.count(own_name) > 1 and not is_graph(design)
            resolved[at] = resolved[at]._replace(name=str(design) if is_shared else own_name, is_named=True)
    return resolved


def differences(scenarios: Sequence[Scenario]) -> dict[str, list[Any]]:
    tables = [dict(flattened(scenario_table(scenario))) for scenario in scenarios]
    keys = dict.fromkeys(key for table in tables for key in table if not key.startswith(_LABELS))
    values = {key: [table.get(key) for table in tables] for key in keys}
    return {key: row for key, row in values.items() if any(value != row[0] for value in row)}


def _has_own_name(design: DesignLike) -> bool:
    if isinstance(design, str | os.PathLike) and Path(design).suffix == ".toml" and os.path.isfile(design):
        return "name" in read_toml(Path(design), "design")
    return is_graph(design) and bool(getattr(design, "name", ""))


def _dropped_keys(first: Scenario, other: Scenario) -> list[str]:
    """The keys that the first design sets, and that the other leaves at its preset's value."""
    own = [set(choices_of(design)) - {"hardware.preset"} for design in (first, other)]
    return [key for key in differences([first, other]) if key in own[0] - own[1]]


def _changes(design: DesignLike) -> tuple[str, dict[str, Any] | None]:
    """A design's name and its overrides. A whole scenario has neither."""
    if isinstance(design, Scenario):
        return "", None
    if is_graph(design):
        design = {"hardware.topology": design}
    if isinstance(design, Mapping):
        return label(design), dict(design)
    text, path = str(design), Path(design)
    hardware, scenarios = presets.names(presets.HARDWARE_DIR), presets.names(presets.SCENARIO_DIR)
    if os.path.isfile(path) and path.suffix.lower() in _GRAPH_SUFFIXES:
        return path.stem, {"hardware.topology.file": text}
    if os.path.isfile(path):
        return (path.stem, {"hardware.preset": text}) if is_hardware_file(read_toml(path, "design")) else ("", None)
    if text in hardware:
        return text, {"hardware.preset": text}
    if "=" in text:
        changes = dict(map(parse_assignment, split_outside_brackets(text, ";")))
        return label(changes), changes
    kinds = [*TOPOLOGY_KINDS, *(name for name in REGISTERED["topology"] if name not in scenarios)]
    if text in kinds:
        return text, {"hardware.topology.kind": text}
    if text not in scenarios and path.suffix != ".toml":
        raise InputError(
            f"No scenario, hardware or file is called {text!r}. "
            f"{suggest(text, dict.fromkeys(hardware + scenarios + kinds))} Load a topology of your own with --plugin."
        )
    return "", None
