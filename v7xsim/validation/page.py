"""The tables of `validate` and `calibrate`."""

from v7xsim.counts import counted
from v7xsim.report.document import Block, Document, Heading, Table, Text, number, percent
from v7xsim.validation.compare import Errors, Group, Point, Validation
from v7xsim.validation.fit import Calibration

WORST_SHOWN = 10


def groups_table(groups: list[Group]) -> Table:
    rows = [
        (
            each.hardware,
            each.group,
            _role(each.fitted),
            str(each.points),
            percent(each.mean_error),
            percent(each.worst_error),
        )
        for each in groups
    ]
    return Table(("hardware", "measurements", "role", "points", "mean error", "worst"), rows, "lllrrr")


def points_table(points: list[Point]) -> Table:
    rows = [
        (
            f"{each.hardware}: {each.group}",
            each.case,
            each.metric.removeprefix("throughput."),
            number(each.measured),
            number(each.simulated),
            f"{each.error:+.1%}",
            _role(each.fitted),
        )
        for each in points
    ]
    return Table(("measurements", "case", "figure", "measured", "simulated", "error", "role"), rows, "lllrrrl")


def worst_points(points: list[Point]) -> list[Point]:
    return sorted(points, key=lambda point: -abs(point.error))[:WORST_SHOWN]


def validation_document(validation: Validation, every_point: bool = False) -> Document:
    points = validation.points if every_point else worst_points(validation.points)
    return Document(
        "Simulated against measured",
        [
            groups_table(validation.groups),
            Heading("Every point" if every_point else "The worst cases (--all shows every point)"),
            points_table(points),
        ],
    )


def calibration_document(calibration: Calibration, path: str | None = None) -> Document:
    rows = [(key, number(calibration.start[key]), number(value)) for key, value in calibration.values.items()]
    blocks: list[Block] = [
        Text(_errors("Held back", calibration.held_back), "answer"),
        Text(_errors("Fitted on", calibration.fitted)),
        Table(("parameter", "start", "fitted"), rows),
        Heading("The worst cases"),
        points_table(worst_points(calibration.points)),
    ]
    if path:
        blocks.append(Text(f"Use it with --hardware {path}"))
    return Document(f"Calibrated {calibration.preset}", blocks)


def _role(fitted: bool) -> str:
    return "fitted on" if fitted else "held back"


def _errors(label: str, errors: Errors) -> str:
    if not errors.points:
        return f"{label}: no rows, so the fit is unchecked."
    rows = counted(errors.points, "row")
    return f"{label}: {rows}, mean error {percent(errors.mean_error)}, worst {percent(errors.worst_error)}."
