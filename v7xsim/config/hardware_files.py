"""Resolves a preset's name or a hardware file to a full table of values."""

import copy
import os
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from v7xsim.config import presets
from v7xsim.config.engine import move_to_stored_keys
from v7xsim.config.hardware import Hardware
from v7xsim.config.scenario import Scenario
from v7xsim.config.tables import Table, flattened, merged
from v7xsim.config.topology_files import read_topology_file
from v7xsim.config.validation import validate
from v7xsim.errors import InputError, suggest
from v7xsim.files import read_toml

_ALGORITHM = "collectives.all_reduce"
# In a file fitted without these, the efficiencies and fixed costs stand for them, so the preset's would count twice.
_NO_FINER_LOSSES = {
    "collectives": {"handshakes": 0.0, "in_switch_efficiency": 0.0, "jitter_us": 0.0},
    "kernel": {"query_ns": 0.0, "expert_tile": 0},
    "tensorcore": {"narrow_efficiency": 1.0, "unpacking_efficiency": 1.0},
}
_CHOSEN = {"origin": "user", "note": "Chosen, and so kept on other topologies."}


def hardware_table(name_or_file: Any, folder: Path) -> Table:
    """Every value of a preset, or of a file together with the preset that it builds on."""
    name = str(name_or_file)
    if name in presets.names(presets.HARDWARE_DIR):
        return copy.deepcopy(_preset_table(name))
    path = folder / name
    if not os.path.isfile(path) and path.suffix != ".toml":
        raise InputError(f"Unknown hardware.preset {name!r}. {suggest(name, presets.names(presets.HARDWARE_DIR))}")
    changes = _hardware_part(read_toml(path, "hardware file"))
    if strangers := [key for key in changes if key in Scenario.model_fields and key not in ("hardware", "name")]:
        raise InputError(f"{path} is no hardware file: it has the key {strangers[0]}. Give it as the scenario.")
    base = str(changes.setdefault("preset", "v7x"))
    if base not in presets.names(presets.HARDWARE_DIR):
        raise InputError(f"{path}: unknown preset {base!r}. {suggest(base, presets.names(presets.HARDWARE_DIR))}")
    changes.setdefault("validation", f"Not validated: the values come from {path.name}.")
    anchor_files(changes, path.parent)
    return changed_by_file(copy.deepcopy(_preset_table(base)), changes)


def keys_in_file(name_or_file: Any, folder: Path) -> set[str]:
    """Those that a hardware file chooses, as a scenario spells them. A preset chooses none."""
    if str(name_or_file) in presets.names(presets.HARDWARE_DIR):
        return set()
    changes = _hardware_part(read_toml(folder / str(name_or_file), "hardware file"))
    return set() if is_saved_whole(changes) else {key for key, _ in flattened(changes, "hardware.")}


def is_saved_whole(hardware: Table) -> bool:
    """A saved scenario spells out every value, and so chooses none that it leaves as documented."""
    return all(key in hardware for key in ("origins", "description", "validation"))


def changed_by_file(hardware: Table, changes: Table) -> Table:
    values = dict(flattened(changes))
    changed = merged(hardware, changes)
    is_fitted = values.get("origins.topology.link_efficiency.origin") == "fitted"
    if (is_saved_whole(changes) or is_fitted) and "collectives.handshakes" not in values:
        changed = merged(merged(hardware, _NO_FINER_LOSSES), changes)
    if not is_saved_whole(changes):
        select_algorithm(changed, hardware["topology"]["kind"], values)
    return changed


def select_algorithm(hardware: Table, kind_before: Any, changes: Mapping[str, Any]) -> None:
    """The documented all-reduce suits the ring-tree alone, so other topologies take `auto` unless the user chose."""
    collectives, origins, topology = (hardware.get(key) for key in ("collectives", "origins", "topology"))
    if not (isinstance(collectives, dict) and isinstance(origins, dict) and isinstance(topology, dict)):
        return
    is_ring_tree = topology.get("kind") == "ring-tree" and not topology.get("file")
    is_documented = collectives.get("all_reduce") == "hierarchical"
    if _ALGORITHM in changes:
        if is_documented and is_ring_tree and changes[_ALGORITHM]:
            origins[_ALGORITHM] = dict(_CHOSEN)
        elif origins.get(_ALGORITHM) == _CHOSEN:
            del origins[_ALGORITHM]
    is_chosen = changes.get(_ALGORITHM) or _ALGORITHM in origins
    if is_documented and not is_ring_tree and not is_chosen and (kind_before == "ring-tree" or _ALGORITHM in changes):
        collectives["all_reduce"] = "auto"


def is_hardware_file(contents: Table) -> bool:
    """Also if some of its keys are misspelt, so that the error is about them."""
    if contents.keys() <= {"format", "engine"}:
        return False
    changes = _hardware_part(contents)
    keys, builds_on_a_file = changes.keys(), str(changes.get("preset")).endswith(".toml")  # as only a scenario can
    return (
        not builds_on_a_file and keys.isdisjoint(Scenario.model_fields) and not keys.isdisjoint(Hardware.model_fields)
    )


def load_hardware(name_or_file: str | Path) -> Hardware:
    table = hardware_table(name_or_file, Path())
    read_topology_file(table)
    return validate(Hardware, table, "hardware.")


def anchor_files(hardware: Table, folder: Path) -> None:
    hbm, topology = hardware.get("hbm"), hardware.get("topology")
    if isinstance(topology, dict) and topology.get("file") and isinstance(topology["file"], str | os.PathLike):
        topology["file"] = str((folder / os.path.expanduser(topology["file"])).resolve())
    if isinstance(hbm, dict) and hbm.get("remap_table", "none") not in ("none", "generated"):
        hbm["remap_table"] = str((folder / str(hbm["remap_table"])).resolve())


@cache
def preset_file(name: str) -> Table:
    return read_toml(presets.HARDWARE_DIR / f"{name}.toml", "hardware preset")


def _hardware_part(contents: Table) -> Table:
    changes = {key: copy.deepcopy(value) for key, value in contents.items() if key != "format"}
    engine = {"engine": changes.pop("engine")} if "engine" in changes else {}
    is_cut_from_a_scenario = list(changes) == ["hardware"] and isinstance(changes["hardware"], dict)
    scenario = {"hardware": changes["hardware"] if is_cut_from_a_scenario else changes} | engine
    # Of the engine's keys, only the host's times belong to hardware. Any other stays, and marks a scenario.
    move_to_stored_keys(scenario)
    hardware: Table = scenario.pop("hardware")
    return hardware | engine if any(table != {} for table in scenario.values()) else hardware


@cache
def _preset_table(name: str) -> Table:
    changes = {key: value for key, value in preset_file(name).items() if key not in ("format", "origins")}
    # Through a scenario, whose schema has to be built anyway.
    return merged(Scenario().model_dump(mode="json")["hardware"], changes | {"preset": name})
