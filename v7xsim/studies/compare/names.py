"""Names each design of a comparison by what sets it apart, unless the user has named it."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from v7xsim.config.layers import choices_of
from v7xsim.config.scenario import Scenario
from v7xsim.counts import counted
from v7xsim.errors import InputError
from v7xsim.studies.compare.designs import NamedScenario, differences
from v7xsim.studies.naming import label

_TOPOLOGY = "hardware.topology.kind"
_TELLING_KEYS = ("hardware.preset", "model.preset", "engine.preset", _TOPOLOGY, "scheduler.policy")  # best first
_GRAPH_KEYS = tuple(f"hardware.topology.{key}" for key in ("kind", "file", "links", "tiers"))
_MOST_KEYS = 3
_LONGEST_PART = 36


def design_names(designs: Sequence[NamedScenario]) -> list[str]:
    """A later design is named by the keys in which it differs from the first, and the first by its values of those."""
    own = [design.name for design in designs if design.is_named]
    if repeated := [name for name, count in Counter(own).items() if count > 1]:
        raise InputError(f"Two designs are called {repeated[0]!r}. Give each its own name, with one --name for each.")
    parts = _parts([design.scenario for design in designs])
    differing = [[key for key, texts in parts.items() if texts[at] != texts[0]] for at in range(len(designs))]
    used = [keys[:1] for keys in differing]

    def name(at: int) -> str:
        return ", ".join(parts[key][at] for key in used[at])

    for count in range(2, _MOST_KEYS + 1):
        shared = Counter(map(name, range(1, len(designs))))
        used = [keys[:count] if shared[name(at)] > 1 else used[at] for at, keys in enumerate(differing)]
    used[0] = [key for key in parts if any(key in keys for keys in used)]
    if len(used[0]) > 2:
        used[0] = [key for key in used[0] if key in _TELLING_KEYS][:2]
    first = name(0) or ("baseline" if parts else designs[0].scenario.hardware.preset)
    names = [design.name if design.is_named else (at and name(at)) or first for at, design in enumerate(designs)]
    return [
        f"{each} ({at + 1})" if names.count(each) > 1 and not designs[at].is_named else each
        for at, each in enumerate(names)
    ]


def _parts(scenarios: list[Scenario]) -> dict[str, list[str]]:
    """For each key that differs, its text in each design. Keys that tell most come first, then those that were set."""
    differing = {key: row for key, row in differences(scenarios).items() if not key.startswith(("workload", "seed"))}
    parts = {key: [_part(key, value, row) for value in row] for key, row in differing.items() if key not in _GRAPH_KEYS}
    if any(key in differing for key in _GRAPH_KEYS):
        parts[_TOPOLOGY] = list(map(_graph_name, scenarios))
    if any(scenario.hardware.file_name for scenario in scenarios):  # Chips on one base differ by their files.
        parts["hardware.preset"] = [each.hardware.file_name or each.hardware.preset for each in scenarios]
    chosen = {key for scenario in scenarios for key in choices_of(scenario)}
    order = sorted(parts, key=lambda key: ((*_TELLING_KEYS, key).index(key), key not in chosen))
    return {key: parts[key] for key in order}


def _part(key: str, value: Any, row: list[Any]) -> str:
    leaf = key.rpartition(".")[2]
    if value is None or value == []:
        return f"no {leaf}"
    if key in ("parallel.prefill.hardware", "parallel.decode.hardware"):
        return f"{key.split('.')[1]} on {Path(value).name}" if value else f"{key.split('.')[1]} on the main chip"
    if key == "model.config":
        path = Path(value)
        return path.parent.name if path.name == "config.json" else path.name
    if value in ("none", "auto", "off", "on"):
        return f"{key.split('.')[-2] if leaf == 'preset' else leaf}={value}"
    text = label({key: value})
    return text if len(text) <= _LONGEST_PART else f"{leaf} #{row.index(value) + 1}"


def _graph_name(scenario: Scenario) -> str:
    topology = scenario.hardware.topology
    if topology.file:
        return Path(topology.file).name
    return f"graph of {counted(len(topology.links), 'link')}" if topology.links else topology.kind
