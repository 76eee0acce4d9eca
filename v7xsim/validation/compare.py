"""Simulated against measured."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from v7xsim.config.loading import load_scenario
from v7xsim.config.scenario import Scenario
from v7xsim.errors import InputError
from v7xsim.metrics.record import Record
from v7xsim.validation.measurements import Measurement, read_measurements, unread
from v7xsim.validation.predict import Predictor

POINTS_DIR = Path(__file__).parent / "points"
Progress = Callable[[int, int], None] | None


class Point(Record):
    hardware: str
    group: str
    case: str
    metric: str
    measured: float
    simulated: float
    error: float  # simulated / measured − 1
    fitted: bool
    source: str


class Errors(Record):
    """Of absolute values."""

    points: int
    mean_error: float | None
    worst_error: float | None

    @classmethod
    def of(cls, points: Iterable[Point]) -> "Errors":
        sizes = [abs(point.error) for point in points]
        mean = sum(sizes) / len(sizes) if sizes else None
        return cls(points=len(sizes), mean_error=mean, worst_error=max(sizes, default=None))


class Group(Errors):
    hardware: str
    group: str
    fitted: bool


class Validation(Record):
    groups: list[Group]
    points: list[Point]
    warnings: list[str]


def validated_presets() -> list[str]:
    return sorted(path.stem for path in POINTS_DIR.glob("*.csv"))


def validate(base: Scenario | None = None, on_progress: Progress = None) -> Validation:
    """Against the bundled points: of every real chip, or of the one that `base` has or builds on."""
    scenarios = [base] if base else [load_scenario(None, {"hardware.preset": name}) for name in validated_presets()]
    cases = []
    for scenario in scenarios:
        if (name := scenario.hardware.preset) not in validated_presets():
            others = ", ".join(validated_presets())
            raise InputError(f"No measurements of {name} are bundled, only of {others}. Give a file of your own.")
        cases.append((scenario, read_measurements(POINTS_DIR / f"{name}.csv")))
    return _validation(cases, [], on_progress)


def validate_own(base: Scenario, path: Path, on_progress: Progress = None) -> Validation:
    """Against a user's file. A row counts as held back unless it says otherwise."""
    rows, warnings = read_own(path, base)
    if any(source.note == fitted_to(path) for source in base.hardware.origins.values()):
        warnings.append(f"This hardware was fitted to {path.name}, so rows shown as held back may not have been.")
    rows = [row.model_copy(update={"held_back": row.held_back or "yes"}) for row in rows]
    return _validation([(base, rows)], warnings, on_progress)


def read_own(path: Path, base: Scenario) -> tuple[list[Measurement], list[str]]:
    """The rows of a user's file, and warnings of whatever will have no effect."""
    rows = read_measurements(path)
    warnings = list(unread(path, rows))
    if base.parallel.tensor not in ("auto", 1):
        warnings.append("parallel.tensor is ignored: a row runs on the chips in its tensor column, or else on one.")
    return rows, warnings


def fitted_to(path: Path) -> str:
    return f"Fitted to {path.name}."


def _validation(
    cases: list[tuple[Scenario, list[Measurement]]], warnings: list[str], on_progress: Progress
) -> Validation:
    points: list[Point] = []
    for scenario, rows in cases:
        for point in compare(scenario, rows):
            points.append(point)
            if on_progress:
                on_progress(len(points), sum(len(rows) for _, rows in cases))
    return Validation(groups=_groups(points), points=points, warnings=warnings)


def compare(scenario: Scenario, rows: list[Measurement]) -> Iterator[Point]:
    """With whole runs and steps, as a user gets them."""
    with tempfile.TemporaryDirectory() as scratch:
        predictor = Predictor(scenario, Path(scratch))
        for together in experiments(rows):
            yield from [
                Point(
                    hardware=scenario.hardware.preset,
                    group=row.group or row.title,
                    case=_case(row),
                    metric=row.metric or "time_ms",
                    measured=row.value,
                    simulated=simulated,
                    error=simulated / row.value - 1,
                    fitted=row.held_back != "yes",
                    source=row.source,
                )
                for row, simulated in zip(together, predictor.predict(together, {}), strict=True)
            ]


def experiments(rows: Iterable[Measurement]) -> list[list[Measurement]]:
    """Rows that were read from one run belong together."""
    together = defaultdict(list)
    for row in rows:
        together[row.experiment].append(row)
    return list(together.values())


def _groups(points: list[Point]) -> list[Group]:
    together = defaultdict(list)
    for point in points:
        together[point.hardware, point.group, point.fitted].append(point)
    return [
        Group(hardware=hardware, group=group, fitted=fitted, **dict(Errors.of(members)))
        for (hardware, group, fitted), members in together.items()
    ]


def _case(row: Measurement) -> str:
    what = {
        "gemm": f"[{row.m}, {row.k}] × [{row.k}, {row.n}]",
        "collective": f"{row.title} of {row.message_bytes or 0:,} B",
        "requests": f"{row.batch} × {row.prompt_tokens} in, {row.output_tokens} out",
        "attention": f"{row.heads}/{row.kv_heads or row.heads} heads, {row.phase} {row.batch} × {row.context}",
        "step": f"{row.phase} {row.batch} × {row.context}",
    }[row.kind]
    chips = f"{row.tensor} chips" * ((row.tensor or 1) > 1) + f" in {row.nodes} nodes" * (row.nodes > 1)
    return ", ".join(filter(None, (row.model, what, chips)))
