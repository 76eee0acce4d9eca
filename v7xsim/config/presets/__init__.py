"""Where the bundled hardware, engines, models, scenarios and notebooks are."""

import os
from pathlib import Path

HARDWARE_DIR = Path(__file__).parent / "hardware"
BASE_DIR = Path(__file__).parent / "bases"
ENGINE_DIR = Path(__file__).parent / "engines"
MODEL_DIR = Path(__file__).parent / "models"
ERRORS_FILE = Path(__file__).parent / "errors.toml"
TRANSFER_FILE = Path(__file__).parent / "transfer.toml"

_PACKAGE_DIR = Path(__file__).parents[2]
# A wheel carries these folders inside the package; a checkout has them beside it.
_BUNDLE_DIR = _PACKAGE_DIR / "bundled" if (_PACKAGE_DIR / "bundled").is_dir() else _PACKAGE_DIR.parent
SCENARIO_DIR = _BUNDLE_DIR / "scenarios"
NOTEBOOK_DIR = _BUNDLE_DIR / "notebooks"


def names(folder: Path) -> list[str]:
    return sorted(name.removesuffix(".toml") for name in os.listdir(folder) if name.endswith(".toml"))
