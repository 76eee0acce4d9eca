"""Finds a scenario's model: a preset, or a Hugging Face config.json."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Any

from v7xsim.config import presets
from v7xsim.config.model import Model
from v7xsim.errors import InputError, suggest
from v7xsim.files import read_text, read_toml
from v7xsim.models.hf import shape_of
from v7xsim.models.hf.keys import Keys
from v7xsim.models.shape import ModelShape

MODELOPT_SIDECAR = "hf_quant_config.json"


def load_model(model: Model) -> ModelShape:
    if model.config:
        return _from_file(Path(model.config), model)
    if not model.preset:
        raise InputError("The scenario names no model. Set model.preset or model.config.")
    return _from_preset(model.preset, model)


@lru_cache
def _from_preset(name: str, model: Model) -> ModelShape:
    names = presets.names(presets.MODEL_DIR)
    if name not in names:
        raise InputError(
            f"model.preset: there is no model {name!r}. {suggest(name.rpartition('/')[2], names)} "
            "For another model, give the path of its config.json as model.config."
        )
    table = read_toml(presets.MODEL_DIR / f"{name}.toml", "model preset")
    return shape_of(Keys(table, name), name, model)


def _from_file(path: Path, model: Model) -> ModelShape:
    if path.is_dir():
        path /= "config.json"
    table = read_toml(path, "model config") if path.suffix == ".toml" else _read_json(path)
    name = (path.resolve().parent.name if path.name == "config.json" else "") or path.stem
    beside = path.with_name(MODELOPT_SIDECAR)
    sidecar = Keys(_read_json(beside), str(beside)) if path.name == "config.json" and beside.is_file() else None
    return shape_of(Keys(table, str(path)), name, model, sidecar)


def _read_json(path: Path) -> dict[str, Any]:
    text = read_text(path, "model config")
    try:
        table = json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path}, line {error.lineno}: not valid JSON ({error.msg}). Give a Hugging Face config.json, "
            "with double quotes, and no comments or trailing commas."
        ) from None
    except (ValueError, RecursionError):
        raise InputError(f"{path} holds a number or a nesting too large for a model config.") from None
    if not isinstance(table, dict):
        raise InputError(f"{path} must hold one JSON object, as a Hugging Face config.json does.")
    return table
