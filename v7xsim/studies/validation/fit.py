"""Fits a few physical parameters of a chip to measurements."""

import math
import tempfile
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tomli_w

from v7xsim.config.hardware_files import load_hardware
from v7xsim.config.loading import load_scenario
from v7xsim.config.scenario import Scenario
from v7xsim.config.tables import assign, flattened
from v7xsim.errors import InputError, suggest
from v7xsim.metrics.distribution import Floats
from v7xsim.metrics.record import Record
from v7xsim.studies.validation.compare import Errors, Point, Progress, compare, experiments
from v7xsim.studies.validation.measurements import Measurement
from v7xsim.studies.validation.predict import Predictor
from v7xsim.version import FORMAT


class Knob(NamedTuple):
    low: float
    high: float
    scale: float  # a move by this much costs as much as one row that is off by `_PULL`
    shown_by: frozenset[str]
    by_default: bool


def _knob(low: float, high: float, scale: float, *shown_by: str, by_default: bool = True) -> Knob:
    return Knob(low, high, scale, frozenset(shown_by), by_default)


KNOBS = {
    "hbm.efficiency": _knob(0.3, 1, 0.1, "model", "gemm", "attention"),
    "tensorcore.gemm_efficiency": _knob(0.1, 1, 0.15, "model", "gemm"),
    "tensorcore.attention_efficiency": _knob(0.05, 1, 0.2, "model", "attention"),
    "kernel.gemm_us": _knob(0, 200, 5, "model", "gemm"),
    "kernel.attention_us": _knob(0, 500, 10, "model", "attention"),
    "kernel.vector_us": _knob(0, 200, 3, "model"),
    "kernel.sequence_ns": _knob(0, 5000, 100, "model", "attention"),
    "kernel.unhidden": _knob(0, 1, 0.2, "model", "gemm", "attention"),
    "collectives.launch_us": _knob(0, 500, 10, "links"),
    "collectives.ring_us": _knob(0, 500, 10, "all_reduce"),
    "topology.link_efficiency": _knob(0.1, 1, 0.2, "links"),
    "collectives.overlap": _knob(0, 0.95, 0.3, "links", by_default=False),
    "topology.link_latency_ns": _knob(0, 20_000, 1000, "all_reduce"),
    "host.step_us": _knob(0, 100_000, 2000, "requests"),
    "host.sequence_us": _knob(0, 2000, 50, "requests"),
    "host.eager_launch_us": _knob(0, 500, 20, "eager"),
}
# Where the data say little, a parameter stays near its start.
_PULL = 0.01
# Errors beyond this count in proportion, not squared, so that one odd row cannot steer the fit.
_OUTLIER = 0.03
_MOST_ROUNDS = 12


class Calibration(Record):
    preset: str
    start: dict[str, float]
    values: dict[str, float]
    fitted: Errors
    held_back: Errors
    points: list[Point]
    hardware_toml: str


def calibrate(
    base: Scenario,
    rows: list[Measurement],
    source: str,
    keys: Sequence[str] = (),
    hold_back: float = 0.25,
    on_progress: Progress = None,
) -> Calibration:
    """Fits `keys`, or else every parameter that the rows bear on."""
    if not 0 <= hold_back <= 0.5:
        raise InputError("The share of rows held back must be from 0 to 0.5.")
    keys = [key.removeprefix("hardware.") for key in keys]
    for key in keys:
        if key not in KNOBS:
            raise InputError(f"{key!r} cannot be fitted. {suggest(key, KNOBS)}")
    rows = _with_held_back(rows, hold_back)
    training = experiments(row for row in rows if row.held_back != "yes")
    if not training:
        raise InputError("Every row is held back, so nothing is left to fit on.")
    shown = frozenset().union(*(_shows(together[0]) for together in training))
    now = dict(flattened(base.hardware.model_dump()))
    start = {
        key: float(now[key])
        for key in keys or [key for key, knob in KNOBS.items() if knob.by_default and knob.shown_by & shown]
    }
    values = _least_squares(base, training, start, on_progress)
    fitted = load_scenario(base, {f"hardware.{key}": value for key, value in values.items()})
    points = list(compare(fitted, rows))
    held_back = Errors.of(point for point in points if not point.fitted)
    return Calibration(
        preset=base.hardware.preset,
        start=start,
        values=values,
        fitted=Errors.of(point for point in points if point.fitted),
        held_back=held_back,
        points=points,
        hardware_toml=_hardware_toml(fitted, list(values), source, held_back),
    )


def _with_held_back(rows: list[Measurement], share: float) -> list[Measurement]:
    """Unless the file says which, evenly spaced experiments are held back, each with all its rows."""
    if any(row.held_back for row in rows):
        return rows
    return [
        row.model_copy(update={"held_back": "yes" if int((index + 1) * share) > int(index * share) else "no"})
        for index, together in enumerate(experiments(rows))
        for row in together
    ]


def _shows(row: Measurement) -> frozenset[str]:
    traits = {
        row.kind: True,
        "model": row.kind in ("step", "requests"),
        "links": (row.tensor or 1) > 1,
        "eager": "graph_capture=false" in row.settings,
    }
    return frozenset(trait for trait, applies in traits.items() if applies)


def _least_squares(
    base: Scenario, training: list[list[Measurement]], start: dict[str, float], on_progress: Progress
) -> dict[str, float]:
    from scipy.optimize import least_squares

    low, high, scale = np.array([KNOBS[key][:3] for key in start]).T
    origin = np.clip(list(start.values()), low, high)
    calls, most_calls = 0, _MOST_ROUNDS * (len(start) + 1)
    with tempfile.TemporaryDirectory() as scratch:
        predictor = Predictor(base, Path(scratch))

        @cache
        def errors(index: int, values: tuple[tuple[str, float], ...]) -> list[float]:
            rows = training[index]
            predicted = predictor.predict(rows, dict(values), quick=True)
            return [math.log(value / row.value) for row, value in zip(rows, predicted, strict=True)]

        def residuals(moves: Floats) -> Floats:
            nonlocal calls
            values = dict(zip(start, (origin + (moves - 1) * scale).clip(low, high).tolist(), strict=True))
            found = []
            for index, rows in enumerate(training):
                # An experiment is run again only when a parameter that bears on it has moved.
                traits = _shows(rows[0]) | ({"all_reduce"} if (rows[0].tensor or 1) > 1 else set())
                bearing = tuple(
                    (f"hardware.{key}", value) for key, value in values.items() if KNOBS[key].shown_by & traits
                )
                found += [
                    _softened(error) * math.sqrt(row.weight)
                    for row, error in zip(rows, errors(index, bearing), strict=True)
                ]
            calls += 1
            if on_progress:
                on_progress(min(calls, most_calls), most_calls)
            return np.array([*found, *(_PULL * (moves - 1))])

        def jacobian(moves: Floats) -> Floats:
            here = residuals(moves)
            steps = np.diag(np.where(origin + (moves - 0.95) * scale > high, -0.05, 0.05))
            return np.array([(residuals(moves + step) - here) / step.sum() for step in steps]).T

        # Moves are counted in scales, from 1, which gives the solver's first step a sensible length.
        bounds = 1 + (low - origin) / scale, 1 + (high - origin) / scale
        best = least_squares(residuals, np.ones(len(start)), jacobian, bounds, ftol=0.005, max_nfev=_MOST_ROUNDS)
    fitted = (origin + (best.x - 1) * scale).clip(low, high).round(4)
    return {key: float(f"{value:.3g}") for key, value in zip(start, fitted, strict=True)}


def _softened(error: float) -> float:
    return math.copysign(_OUTLIER * math.sqrt(2 * (math.hypot(1, error / _OUTLIER) - 1)), error)


def _hardware_toml(fitted: Scenario, keys: list[str], source: str, held_back: Errors) -> str:
    """All that differs from the preset, so that the file also keeps what the user had set."""
    hardware = fitted.hardware
    checked = "no rows were held back."
    if held_back.mean_error is not None:
        checked = f"mean error {held_back.mean_error:.1%} on {held_back.points} held-back rows."
    table: dict[str, Any] = {"format": FORMAT, "preset": hardware.preset}
    preset = dict(flattened(load_hardware(hardware.preset).model_dump(mode="json")))
    for key, value in flattened(hardware.model_dump(mode="json", exclude={"origins"})):
        if key in keys or value != preset.get(key):
            assign(table, key, value)
    table["validation"] = f"Calibrated on {source}: {checked}"
    origins = {key: source.model_dump() for key, source in hardware.origins.items()}
    table["origins"] = origins | {key: {"origin": "fitted", "note": f"Fitted to {source}."} for key in keys}
    return tomli_w.dumps(table)
