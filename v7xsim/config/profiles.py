"""An engine's profile gives defaults to other tables of a scenario. A value that the user chose wins over it."""

import copy
from collections.abc import Iterable
from functools import cache, reduce
from pathlib import Path
from typing import Any

from v7xsim.config import presets
from v7xsim.config.hardware_files import hardware_table
from v7xsim.config.scenario import Scenario
from v7xsim.config.tables import Table, assign, flattened
from v7xsim.files import read_toml

PROFILE_KEYS = (
    *("engine.scheduling", "engine.memory_share", "engine.graphs", "engine.gathers_tokens"),
    *("scheduler.max_batch_tokens", "scheduler.max_batch_size", "scheduler.prefix_cache", "scheduler.buckets"),
    *("scheduler.policy", "software.fusion", "software.sampling_passes"),
    *(f"hardware.host.{name}" for name in ("step_us", "sequence_us", "request_us", "token_us", "eager_launch_us")),
    *("hardware.kernel.routing_us", "hardware.kernel.unsplit_queries", "hardware.tensorcore.attention_efficiency"),
    *("hardware.hbm.workspace_gb", "hardware.kv.block_tokens"),
)


@cache
def profile_file(name: str) -> Table:
    return read_toml(presets.ENGINE_DIR / f"{name}.toml", "engine profile")


@cache
def profile(name: str, chip: str) -> Table:
    """By dotted key. A name that is no profile has no values, and is refused with the rest of its scenario."""
    if name not in presets.names(presets.ENGINE_DIR):
        return {}
    file = profile_file(name)
    parts = [file, *(part for part in file.get("on", []) if chip in part["chips"])]
    return {key: value for part in parts for key, value in flattened(part) if key in PROFILE_KEYS}


def stated_in(keys: Iterable[str]) -> set[str]:
    return set(PROFILE_KEYS).intersection(keys)


def chosen_in(scenario: Scenario, table: Table) -> set[str]:
    stated = {key for key in PROFILE_KEYS if key.rpartition(".")[2] in _set_fields(scenario, key)}
    return chosen_in_saved(table) if len(stated) == len(PROFILE_KEYS) else stated


def chosen_in_saved(table: Table) -> set[str]:
    """A saved scenario spells out every value, so only those that differ from their defaults were chosen."""
    defaults, values = _plain_defaults(_chip(table)) | _profile_of(table), dict(flattened(table))
    return {key for key in stated_in(values) if values[key] != defaults[key]}


def still_chosen(chosen: set[str], changes: Table) -> set[str]:
    """After these overrides. A table replaces all that was in it, and None restores a default."""
    kept = {key for key in chosen if key not in changes and key.partition(".")[0] not in changes}
    return kept | stated_in(key for key, value in flattened(changes) if value is not None)


def take_out_profile(table: Table, chosen: set[str]) -> None:
    """So that another engine or chip can give its own values."""
    for key in PROFILE_KEYS:
        if key not in chosen:
            assign(table, key, _plain_defaults(_chip(table))[key] if key.startswith("hardware.") else None)


def chosen_by_hardware(table: Table) -> set[str]:
    """What a hardware file has set or fitted. The table has no profile in it."""
    values, defaults = dict(flattened(table["hardware"], "hardware.")), _plain_defaults(_chip(table))
    return {key for key in stated_in(values) if values[key] != defaults[key] or has_own_origin(table, key)}


def has_own_origin(table: Table, key: str) -> bool:
    origins = table["hardware"].get("origins")
    return isinstance(origins, dict) and key.removeprefix("hardware.") in origins


def put_in_profile(table: Table, chosen: set[str]) -> None:
    for key, value in _profile_of(table).items():
        if key not in chosen and isinstance(table.get(key.partition(".")[0], {}), dict):
            assign(table, key, copy.copy(value))


def remember_chosen(scenario: Scenario, chosen: set[str]) -> Scenario:
    """A default does not count as set, so a copy for another engine or chip can tell it from a choice."""
    for key in PROFILE_KEYS:
        if key not in chosen:
            _set_fields(scenario, key).discard(key.rpartition(".")[2])
    return scenario


def _set_fields(scenario: Scenario, key: str) -> set[str]:
    section: Any = reduce(getattr, key.split(".")[:-1], scenario)
    fields: set[str] = section.model_fields_set
    return fields


def _chip(table: Table) -> str:
    return str(table["hardware"].get("preset", "v7x"))


def _profile_of(table: Table) -> Table:
    engine = table.get("engine")
    return profile(str(engine.get("preset")), _chip(table)) if isinstance(engine, dict) else {}


@cache
def _plain_defaults(chip: str) -> Table:
    table = Scenario().model_dump(mode="json") | {"hardware": hardware_table(chip, Path())}
    return {key: value for key, value in flattened(table) if key in PROFILE_KEYS}
