"""What a search may move: assumed parameters over their ranges, and the choices that the write-up leaves open."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from v7xsim.config.parameters import parameters
from v7xsim.errors import InputError, suggest
from v7xsim.studies.claims.design import is_under, preset_of
from v7xsim.studies.claims.trial import Point, Trial

DTYPE, SPLIT, CHIP_CAP = "model.weight_dtype", "parallel", "hardware.hbm.chip_bandwidth_gb_s"
DTYPES = ("int4", "int8")


class Lever(NamedTuple):
    name: str
    settings: tuple[Point, ...]
    default: float | None = None  # of a number, whose key is the name and whose settings are the ends of its range


def levers(trial: Trial, names: Iterable[str]) -> list[Lever]:
    """`names` are keys, tables of keys, or the ledger's groups of those."""
    listed = trial.ledger.expand(names)
    known = parameters(trial.lead.hardware)
    keys = [DTYPE, SPLIT, *(parameter.key for parameter in known)]
    for name in listed:
        if not any(is_under(key, [name]) for key in keys):
            raise InputError(f"Unknown assumption {name!r}. {suggest(name, [*trial.ledger.assumptions, *keys])}")
    fixed = {key for layer in trial.lead_layers for key in layer}
    fixed |= {key for key in trial.design.pinned if not (preset_of(trial.lead_layers) and key.startswith("hardware."))}

    def is_free(name: str) -> bool:
        return is_under(name, listed) and not any(is_under(key, [name]) for key in fixed)

    found = list(_software(trial, is_free(DTYPE), is_free(SPLIT)))
    hbm = trial.lead.hardware.hbm
    rate = next(parameter for parameter in known if parameter.key == "hardware.hbm.bank_bandwidth_gb_s")
    # Only the write-up's own figure has two readings.
    if is_free(CHIP_CAP) and rate.origin == "documented" and not hbm.chip_bandwidth_gb_s:
        found.append(Lever(CHIP_CAP, ({CHIP_CAP: hbm.bank_bandwidth_gb_s},)))
    for key, value, span in ((each.key, each.value, each.range) for each in known):
        if span and is_free(key):
            found.append(Lever(key, tuple({key: type(value)(end)} for end in span if end != value), value))
    return found


def _software(trial: Trial, any_dtype: bool, any_split: bool) -> Iterator[Lever]:
    dtypes: list[Point] = [{DTYPE: dtype} for dtype in DTYPES] * any_dtype
    if dtypes:
        yield Lever(DTYPE, tuple(dtypes))
    pairs = trial.lead.hardware.topology.chips // 2
    if any_split and pairs > 1:
        splits = [{"parallel.tensor": 2, f"parallel.{kind}": pairs} for kind in ("data", "pipeline")]
        # A replica on two chips may fit only with the smallest weights, so that move has to be made at once.
        yield Lever(SPLIT, (*splits, *({**dtype, **splits[0]} for dtype in dtypes[:1])))
