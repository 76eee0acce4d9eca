"""Reads a scenario, applies overrides, and writes it out again."""

import copy
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import tomli_w

from v7xsim.config import presets, profiles
from v7xsim.config.engine import STORED_AS, move_to_stored_keys, with_stored_keys
from v7xsim.config.graphs import is_graph, topology_table
from v7xsim.config.hardware_files import (
    anchor_files,
    changed_by_file,
    hardware_table,
    is_hardware_file,
    is_saved_whole,
    keys_in_file,
    select_algorithm,
)
from v7xsim.config.scenario import Scenario
from v7xsim.config.speculation import is_drafter_file
from v7xsim.config.tables import Table, assign, flattened
from v7xsim.config.topology_files import read_topology_file
from v7xsim.config.trace_files import file_of_rows
from v7xsim.config.validation import validate
from v7xsim.config.workload import KEYS_OF_KIND
from v7xsim.errors import InputError, suggest
from v7xsim.files import read_toml

DEFAULT_MODEL = "llama3-70b"

_TRACE_KEYS = ("workload.path", *(f"workload.{part}_tokens.path" for part in ("prompt", "output", "turn")))
_PATH_KEYS = ("model.config", *_TRACE_KEYS)
_DRAFTER_KEY = "speculation.drafter"
_REMAP_KEY = "hardware.hbm.remap_table"
# Setting one key of a group drops the others, which would contradict it.
_RIVALS = (
    ("model.preset", "model.config"),
    ("workload.requests", "workload.duration_s"),
    ("workload.rate_per_s", "workload.load", "workload.rate_scale"),
    ("workload.path", "workload.sha256"),
    ("speculation.acceptance_length", "speculation.acceptance_rate"),
)


def load_scenario(
    source: str | os.PathLike[str] | Scenario | None = None, overrides: Mapping[str, Any] | None = None
) -> Scenario:
    """Reads a TOML file or a bundled scenario, or copies a scenario, and applies dotted-key overrides.

    None as a value restores a key's default. `hardware.topology` also takes a networkx graph.
    """
    table, chosen = _copy(source) if isinstance(source, Scenario) else _read(source or "default")
    changes = dict(_expanded(with_stored_keys(overrides or {})))
    if "hardware.preset" in changes:
        chosen = {key for key in chosen if not profiles.has_own_origin(table, key)}
        preset = changes.pop("hardware.preset") or "v7x"
        table["hardware"] = _on_preset(table["hardware"], preset)
        chosen |= profiles.stated_in(keys_in_file(preset, Path()))
    kind_before = _topology(table).get("kind")
    for key in sorted(changes, key=lambda key: key not in ("workload", "workload.kind")):
        _apply(table, key, changes[key], changes)
    _anchor_paths(table, Path())
    select_algorithm(table["hardware"], kind_before, {key.removeprefix("hardware."): changes[key] for key in changes})
    read_topology_file(table["hardware"], changes.get("hardware.topology.chips"))
    if isinstance(model := table.setdefault("model", {}), dict) and not model.get("config"):
        model.setdefault("preset", DEFAULT_MODEL)
    chosen = profiles.still_chosen(chosen, changes) | profiles.chosen_by_hardware(table)
    profiles.put_in_profile(table, chosen)
    return profiles.remember_chosen(validate(Scenario, table), chosen)


def scenario_table(scenario: Scenario) -> Table:
    """Each value once, under its stored key."""
    return scenario.model_dump(mode="json", exclude_none=True, exclude={"engine": set(STORED_AS)})


def scenario_toml(scenario: Scenario) -> str:
    return tomli_w.dumps(scenario_table(scenario))


def input_files(scenario: Scenario) -> dict[str, Path]:
    """The files that a run of this scenario reads, by key."""
    return files_among(dict(flattened(scenario_table(scenario))))


def files_among(values: Mapping[str, Any]) -> dict[str, Path]:
    """Those of a scenario's values, by dotted key, that name a file."""
    keys = [*_path_keys(values), *[_REMAP_KEY] * (values.get(_REMAP_KEY) not in ("none", "generated"))]
    return {key: Path(values[key]) for key in keys if isinstance(values.get(key), str)}


def _copy(scenario: Scenario) -> tuple[Table, set[str]]:
    table = scenario_table(scenario)
    for role, side in scenario.parallel.sides.items():
        table["parallel"][role] = side.model_dump(mode="json", exclude_unset=True, exclude_none=True)
    chosen = profiles.chosen_in(scenario, table)
    profiles.take_out_profile(table, chosen)
    return table, chosen


def _read(source: str | os.PathLike[str]) -> tuple[Table, set[str]]:
    """The file's table, and those of its keys that no engine's profile may change."""
    if not isinstance(source, str | os.PathLike):
        raise InputError(
            f"A scenario is a Scenario, a file or a bundled name, not a {type(source).__name__}. "
            "Make one from keys with load_scenario(overrides={…})."
        )
    path = Path(source)
    if path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".gz"):
        raise InputError(f"{path} is no scenario. Give a trace as --trace {path}, or as workload.path.")
    bundled = presets.names(presets.SCENARIO_DIR)
    if str(source) in bundled and not path.is_file():
        path = presets.SCENARIO_DIR / f"{source}.toml"
    elif not os.path.exists(path) and path.suffix != ".toml":
        raise InputError(f"No scenario file or bundled scenario {str(source)!r}. {suggest(path.name, bundled)}")
    table = read_toml(path, "scenario")
    if "hardware" not in table and is_hardware_file(table):
        raise InputError(f"{path} has only keys of hardware. Give it as --hardware, or put them under [hardware].")
    table.setdefault("name", path.stem)
    move_to_stored_keys(table)
    _anchor_paths(table, path.parent)
    hardware = table.get("hardware", {})
    if not isinstance(hardware, dict):
        raise InputError(f'hardware must be a table. Write hardware.preset = "{hardware}".')
    stated, preset = dict(flattened(table)), hardware.pop("preset", "v7x")
    table["hardware"] = changed_by_file(hardware_table(preset, path.parent), hardware)
    chosen = profiles.stated_in(stated.keys() | keys_in_file(preset, path.parent))
    if is_saved_whole(hardware):
        chosen = profiles.chosen_in_saved(table)
        profiles.take_out_profile(table, chosen)
    return table, chosen


def _path_keys(values: Mapping[str, Any]) -> list[str]:
    return [*_PATH_KEYS, *[_DRAFTER_KEY] * is_drafter_file(values.get(_DRAFTER_KEY, ""))]


def _anchor_paths(table: Table, folder: Path) -> None:
    values = dict(flattened(table))
    for key in _path_keys(values):
        if isinstance(values.get(key), str | os.PathLike):
            path = (folder / os.path.expanduser(values[key])).resolve()
            assign(table, key, str(file_of_rows(path) if key in _TRACE_KEYS else path))
    if isinstance(table.get("hardware"), dict):
        anchor_files(table["hardware"], folder)


def _expanded(overrides: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Tables of hardware become single keys, so that the values which they leave out stay."""
    for key, value in overrides.items():
        is_hardware_table = isinstance(value, Mapping) and key.partition(".")[0] == "hardware"
        for inner_key, inner in flattened(value, f"{key}.") if is_hardware_table else [(key, value)]:
            if inner_key == "hardware.topology" and is_graph(inner):
                yield from flattened(topology_table(inner), f"{inner_key}.")
            else:
                yield inner_key, copy.deepcopy(inner)


def _apply(table: Table, key: str, value: Any, changes: Mapping[str, Any]) -> None:
    if key == "hardware":
        raise InputError(f"hardware is a table. Set hardware.preset={value}.")
    if value is None and key.startswith("hardware."):
        value = dict(flattened(hardware_table(table["hardware"]["preset"], Path()), "hardware.")).get(key)
    if key == "workload.kind" and isinstance(table.get("workload"), dict):
        if value == "trace" != table["workload"].get("kind") and "workload" not in changes:
            table["workload"] = {}  # a count or a rate meant for made-up requests would cut or rescale the trace
        _drop_keys_of_other_kinds(table["workload"], str(value or "poisson"))
    if key.startswith("hardware.topology."):
        _drop_replaced_graph(_topology(table), key.removeprefix("hardware.topology."), value, changes)
    if value is not None and key != "workload.sha256":
        for rival in (rival for rivals in _RIVALS if key in rivals for rival in rivals if rival not in changes):
            assign(table, rival, None)
    assign(table, key, value)


def _topology(table: Table) -> Table:
    topology = table["hardware"].get("topology")
    return topology if isinstance(topology, dict) else {}


def _drop_replaced_graph(topology: Table, key: str, value: Any, changes: Mapping[str, Any]) -> None:
    """A graph comes from one of a kind, links, tiers and a file. Without links and tiers, the file is read again."""
    dropped: Table = {}
    if (key == "kind" and value != "custom") or (key in ("links", "tiers", "file") and value):
        dropped = {"links": [], "tiers": [], "file": ""}
    elif key in ("link_bandwidth_gb_s", "link_latency_ns", "chips") and topology.get("file"):
        dropped = {"links": [], "tiers": []}
    topology.update({name: empty for name, empty in dropped.items() if f"hardware.topology.{name}" not in changes})


def _on_preset(hardware: Table, preset: Any) -> Table:
    """Moves to another preset, and keeps what the scenario had changed in the old one."""
    old = dict(flattened(hardware_table(hardware["preset"], Path())))
    table = hardware_table(preset, Path())
    kind_before = table["topology"].get("kind")
    from_a_file = hardware.get("origins", {})
    for key, value in flattened(hardware):
        is_own_change = key not in old or value != old[key]
        is_label = key.partition(".")[0] in ("origins", "description", "validation")
        if is_own_change and not is_label and key not in from_a_file:
            assign(table, key, value)
    select_algorithm(table, kind_before, {})
    return table


def _drop_keys_of_other_kinds(workload: Table, kind: str) -> None:
    for key in set().union(*KEYS_OF_KIND.values()) - KEYS_OF_KIND.get(kind, set()):
        workload.pop(key, None)
