"""Writes docs/parameters.md from the fields of the hardware's configuration."""

from itertools import groupby
from pathlib import Path

from _schema import allowed, nested, tables

from v7xsim.config.hardware import Hardware
from v7xsim.config.parameters import parameters
from v7xsim.explain.pages.inspection import parameter_rows

PAGE = Path(__file__).parents[1] / "parameters.md"

INTRODUCTION = """\
# Hardware parameters

These are the keys under `[hardware]`, with the values of the `v7x` preset. [The design](design.md) says how they
work together. `docs/generate/parameters.py` writes this page from the code.

```sh
v7xsim inspect hardware mesh
v7xsim step --set hardware.hbm.bank_bandwidth_gb_s=256
```

| Origin | Meaning |
|---|---|
| documented | The write-up states it. |
| assumed | The write-up gives no figure. Studies vary it over the range given; a choice has none. |
| published, fitted | For real chips: a vendor's figure, or one fitted to named measurements. |
| user | Your scenario or hardware file changed it. |

GB is 10⁹ bytes, and MiB is 2²⁰.
"""

TITLES = {
    "topology": "Topology and links",
    "cluster": "Several nodes",
    "collectives": "Collectives",
    "host": "Host",
    "car": "Central Arbitration Ring",
    "tensorcore": "TensorCore",
    "mxu": "MXU",
    "srf": "Shared Register File and vector unit",
    "kernel": "Kernels",
    "hbm": "HBM",
    "kv": "KV cache",
    "moe": "Expert routing",
    "power": "Power",
    "thermal": "Heat",
    "cost": "Prices",
    "bringup": "Bring-up",
}


TABLES = tables(Hardware)


def values_of(key: str) -> str:
    schema = TABLES["Hardware"]
    for part in key.split("."):
        schema = TABLES[nested(schema) or "Hardware"]["properties"][part]
    return allowed(schema, TABLES)


def page() -> str:
    rows = parameter_rows([parameter._asdict() for parameter in parameters(Hardware())])
    lines = [INTRODUCTION]
    for section, group in groupby(rows, key=lambda row: row[0].partition(".")[0]):
        lines += [f"## {TITLES[section]}", "", "| Key | Value | Allowed | Origin | Meaning or reason |"]
        lines.append("|---|---|---|---|---|")
        lines += [f"| `{key}` | {value} | {values_of(key)} | {origin} | {note} |" for key, value, origin, note in group]
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8", newline="\n")
