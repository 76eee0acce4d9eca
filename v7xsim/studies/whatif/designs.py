"""The designs of a comparison: how they are named, how they differ, and how each can be split."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, cast

from v7xsim.config import presets
from v7xsim.config.hardware import Hardware
from v7xsim.config.loading import load_scenario, scenario_table
from v7xsim.config.scenario import Scenario
from v7xsim.config.tables import flattened, parse_assignment
from v7xsim.errors import InputError, suggest
from v7xsim.files import read_toml
from v7xsim.runtime.split import tensor_degrees
from v7xsim.studies.whatif.axes import split_outside_brackets
from v7xsim.studies.whatif.naming import plain
from v7xsim.workload.models import load_model

Source = Scenario | str | os.PathLike[str]
DesignLike = Source | Mapping[str, Any]

MAX_DESIGNS = 16
_LABELS = ("name", "hardware.description", "hardware.validation", "hardware.origins")


def resolve_designs(
    designs: Sequence[DesignLike], base: Source | None, overrides: Mapping[str, Any]
) -> list[tuple[str, Scenario]]:
    """Hardware and changes to keys apply to `base`, or else to a first design that is a scenario or hardware."""
    if not 2 <= len(designs) <= MAX_DESIGNS:
        raise InputError(f"compare takes from 2 to {MAX_DESIGNS} designs, as in: v7xsim compare v7x mesh")
    resolved: list[tuple[str, Scenario]] = []
    builds_on_first = False
    for design in designs:
        name, changes = _changes(design)
        first = resolved[0][1] if resolved else None
        if changes is None:
            scenario = load_scenario(cast(Source, design), overrides)
        elif not (first and builds_on_first):
            scenario = load_scenario(base, {**overrides, **changes})
        elif "hardware.preset" in changes:
            # Other hardware means all of it: what the first design changed in its own does not carry over.
            scenario = load_scenario(first.model_copy(update={"hardware": Hardware()}), {**overrides, **changes})
        else:
            scenario = load_scenario(first, changes)
        if first and changes and (scenario.workload, scenario.seed) != (first.workload, first.seed):
            raise InputError(f"compare gives all designs the same requests, and {name} changes them. Use sweep.")
        if not first:
            builds_on_first = base is None and set(changes or ()) <= {"hardware.preset"}
        resolved.append((name or scenario.name, scenario))
    return resolved


def distinct_names(names: Sequence[str], scenarios: Sequence[Scenario]) -> list[str]:
    """Designs that share a name are called by what sets them apart, or else numbered."""
    if len(set(names)) == len(names):
        return list(names)
    differing = differences(scenarios)
    for key in sorted(differing, key=lambda key: key != "hardware.preset"):
        labels = [_label({key: value}) for value in differing[key]]
        if len(set(labels)) == len(names) and max(map(len, labels)) <= 40:
            return labels
    return [f"{name} ({number})" for number, name in enumerate(names, 1)]


def differences(scenarios: Sequence[Scenario]) -> dict[str, list[Any]]:
    tables = [dict(flattened(scenario_table(scenario))) for scenario in scenarios]
    keys = dict.fromkeys(key for table in tables for key in table if not key.startswith(_LABELS))
    values = {key: [table.get(key) for table in tables] for key in keys}
    return {key: row for key, row in values.items() if any(value != row[0] for value in row)}


def splits(scenario: Scenario) -> Iterator[dict[str, Any]]:
    """Each tensor degree, with pipelines of a power of two, and as many replicas as the chips then allow."""
    shape, chips = load_model(scenario.model), scenario.hardware.topology.chips
    experts = max(kind.mlp.experts for kind, _ in shape.layers) or 1
    for tensor in reversed(tensor_degrees(shape, chips)):
        widest = max(degree for degree in range(1, tensor + 1) if tensor % degree == experts % degree == 0)
        for pipeline in (2**power for power in range((chips // tensor).bit_length())):
            for expert in sorted({1, widest}):
                degrees = {"tensor": tensor, "pipeline": pipeline, "data": chips // tensor // pipeline}
                yield {f"parallel.{name}": degree for name, degree in (degrees | {"expert": expert}).items()}


def _changes(design: DesignLike) -> tuple[str, dict[str, Any] | None]:
    """A design's name and its overrides. A whole scenario has neither."""
    if isinstance(design, Scenario):
        return "", None
    if isinstance(design, Mapping):
        return _label(design), dict(design)
    text, path = str(design), Path(design)
    hardware, scenarios = presets.names(presets.HARDWARE_DIR), presets.names(presets.SCENARIO_DIR)
    if os.path.isfile(path):
        keys = set(read_toml(path, "design")) - {"format"}
        is_hardware = keys and keys <= set(Hardware.model_fields)
        return path.stem, {"hardware.preset": text} if is_hardware else None
    if text in hardware:
        return text, {"hardware.preset": text}
    if "=" in text:
        changes = dict(map(parse_assignment, split_outside_brackets(text, ";")))
        return _label(changes), changes
    if text not in scenarios and path.suffix != ".toml":
        raise InputError(f"No scenario, hardware or file is called {text!r}. {suggest(text, hardware + scenarios)}")
    return "", None


def _label(changes: Mapping[str, Any]) -> str:
    leaves = {key.rpartition(".")[2]: plain(value) for key, value in changes.items()}
    return ", ".join(value if isinstance(value, str) else f"{leaf}={value}" for leaf, value in leaves.items())
