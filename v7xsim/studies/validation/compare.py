"""Simulated against measured."""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from v7xsim.config.loading import load_scenario
from v7xsim.config.scenario import Scenario
from v7xsim.errors import InputError, suggest
from v7xsim.metrics.record import Record
from v7xsim.studies.validation.measurements import Measurement, read_measurements
from v7xsim.studies.validation.predict import Predictor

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


def validated_presets() -> list[str]:
    return sorted(path.stem for path in POINTS_DIR.glob("*.csv"))


def validate(base: Scenario | None = None, on_progress: Progress = None) -> Validation:
    """Against the bundled points: of every real chip, or of the one that `base` has or builds on."""
    scenarios = [base] if base else [load_scenario(None, {"hardware.preset": name}) for name in validated_presets()]
    files = []
    for scenario in scenarios:
        if (name := scenario.hardware.preset) not in validated_presets():
            raise InputError(f"No measurements of {name} exist. {suggest('', validated_presets())}")
        files.append(read_measurements(POINTS_DIR / f"{name}.csv"))
    points: list[Point] = []
    for scenario, rows in zip(scenarios, files, strict=True):
        for point in compare(scenario, rows):
            points.append(point)
            if on_progress:
                on_progress(len(points), sum(map(len, files)))
    return Validation(groups=groups_of(points), points=points)


def compare(scenario: Scenario, rows: list[Measurement]) -> Iterator[Point]:
    """With whole runs and steps, as a user gets them."""
    with tempfile.TemporaryDirectory() as scratch:
        predictor = Predictor(scenario, Path(scratch))
        for together in experiments(rows):
            yield from [
                Point(
                    hardware=scenario.hardware.preset,
                    group=row.group or row.kind.replace("_", "-"),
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


def groups_of(points: list[Point]) -> list[Group]:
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
        "all_reduce": f"{row.message_bytes or 0:,} B",
        "requests": f"{row.batch} × {row.prompt_tokens} in, {row.output_tokens} out",
        "attention": f"{row.heads}/{row.kv_heads or row.heads} heads, {row.phase} {row.batch} × {row.context}",
        "step": f"{row.phase} {row.batch} × {row.context}",
    }[row.kind]
    return ", ".join(filter(None, (row.model, what, f"{row.tensor} chips" * ((row.tensor or 1) > 1))))
