"""The names under which users' own policies are known."""

import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar

from v7xsim.errors import InputError, suggest

PluginKind = Literal["scheduler", "placement", "all_reduce"]
Policy = TypeVar("Policy")

REGISTERED: dict[PluginKind, dict[str, Any]] = {"scheduler": {}, "placement": {}, "all_reduce": {}}


def register(kind: PluginKind, name: str) -> Callable[[Policy], Policy]:
    """A decorator that lets scenarios choose a scheduler, a bank placement or an all-reduce by name."""
    if kind not in REGISTERED:
        raise InputError(f"Unknown kind of plugin {kind!r}. {suggest(kind, REGISTERED)}")

    def remember(policy: Policy) -> Policy:
        REGISTERED[kind][name] = policy
        return policy

    return remember


def load_plugin(path: str | Path) -> None:
    """Runs a Python file, which registers its policies."""
    try:
        runpy.run_path(str(path))
    except Exception as error:
        raise InputError(f"The plugin {path} failed to load: {type(error).__name__}: {error}") from error


def choose(kind: PluginKind, name: str, built_in: Mapping[str, Policy], key: str) -> Policy:
    choices: dict[str, Policy] = {**REGISTERED[kind], **built_in}
    if name not in choices:
        raise InputError(f"Unknown {key} {name!r}. {suggest(name, choices)} Load your own with --plugin.")
    return choices[name]
