"""A sweep as a report, and as tidy rows."""

from collections.abc import Iterator
from typing import Any

from v7xsim.experiments.metrics import PER_CHIP, PER_USER, direction
from v7xsim.experiments.ties import ONE_SEED_TIE, Standings
from v7xsim.report.document import Block, Document, Table, Text
from v7xsim.studies.naming import told_apart
from v7xsim.studies.sweep.study import SweepPoint, SweepRecord
from v7xsim.studies.wording import (
    Row,
    amount,
    estimate_columns,
    metric_name,
    setting_text,
    setups_of,
    short_keys,
    value_text,
    with_margin,
)

_MOST_REASONS = 20


def sweep_document(sweep: SweepRecord) -> Document:
    sweep = with_short_values(sweep)
    names = short_keys(sweep.points[0].values)
    columns = [*names.values(), *(metric_name(metric, with_unit=True) for metric in sweep.metrics), ""]
    rows = [
        [
            *map(value_text, point.values.values()),
            *(with_margin(metric, point.metrics[metric]) if point.metrics else "–" for metric in sweep.metrics),
            _note(point),
        ]
        for point in sweep.points
    ]
    blocks: list[Block] = [
        Text(_answer(sweep), "answer"),
        Table(columns, rows, "l" * len(names) + "r" * len(sweep.metrics) + "l"),
        *_reasons(sweep),
        Text(
            f"A point is on the Pareto front if its runs lose no requests and are not overloaded, and no "
            "other such point beats it on "
            f"{metric_name(sweep.latency)} and tokens/s per chip together. {_certainty(sweep)}",
            "quiet",
        ),
    ]
    if sweep.goals:
        targets = " and ".join(sweep.goals)
        blocks.append(Text(f"Each point ran at its own capacity under {targets}, in steady state.", "quiet"))
    runs = {f"At {setting_text(point.values)}": point.result for point in sweep.points if point.result}
    return Document(_title(sweep), [*blocks, *setups_of(runs)])


def sweep_rows(sweep: SweepRecord) -> list[Row]:
    rows = []
    for point in sweep.points:
        row, run = dict(point.values), point.result
        for metric in dict.fromkeys([*sweep.metrics, sweep.latency, PER_CHIP, PER_USER]):
            row |= estimate_columns(metric, point.metrics.get(metric), sweep.seeds)
        row |= {
            "bottleneck": run.bottleneck.resource if run and run.bottleneck else None,
            "unserved": run.requests.total - run.requests.completed if run else None,
            "overloaded": point.overloaded if run else None,
            "flaw": point.flaw,
        }
        rows.append(row | {"pareto": point.pareto, "error": point.error})
    return rows


def with_short_values(sweep: SweepRecord) -> SweepRecord:
    """Turns every varied value that is not a number into a short text, by which tables and plots name the points."""

    def shortened(value: Any) -> Any:
        return value if type(value) in (int, float) else value_text(value)

    keys = list(sweep.points[0].values)
    columns = [told_apart([point.values[key] for point in sweep.points], shortened) for key in keys]
    points = [
        point.model_copy(update={"values": dict(zip(keys, values, strict=True))})
        for point, *values in zip(sweep.points, *columns, strict=True)
    ]
    return sweep.model_copy(update={"points": points})


def _certainty(sweep: SweepRecord) -> str:
    if sweep.seeds == 1:
        return f"With one seed, differences under {ONE_SEED_TIE:.0%} are ties. --seeds 5 gives intervals."
    if all(each.is_exact or each.mean is None for point in sweep.points for each in point.metrics.values()):
        return f"All {sweep.seeds} seeds give the same figures, so they are exact for this workload."
    return f"The figures are means over {sweep.seeds} seeds, ± their 95% intervals. Differences within noise are ties."


def _title(sweep: SweepRecord) -> str:
    models = {point.result.model for point in sweep.points if point.result}
    subject = f" for {models.pop()}" if len(models) == 1 else ""
    names = short_keys(sweep.points[0].values)
    return f"Sweep of {' × '.join(' with '.join(names[key] for key in keys) for keys in sweep.axes)}{subject}"


def _answer(sweep: SweepRecord) -> str:
    ran = [point for point in sweep.points if point.result]
    if not ran:
        return "No point has a capacity." if sweep.goals else f"None of the {len(sweep.points):,} points can run."
    metric, sentences = sweep.metrics[0], []
    if invalid := [point for point in ran if metric not in point.counts_for]:
        which = "No point counts" if len(invalid) == len(ran) else f"{len(invalid):,} of {len(ran):,} points cannot win"
        sentences.append(f"{which}: with {setting_text(invalid[0].values)} the node {invalid[0].flaw}.")
    valid = [point for point in ran if metric in point.counts_for and point.metrics[metric].mean is not None]
    if valid:
        sentences.append(_winner(metric, valid))
    sentences.append(f"Points on the Pareto front: {sum(point.pareto for point in ran):,} of {len(ran):,}.")
    if missing := len(sweep.points) - len(ran):
        sentences.append(f"{missing:,} more cannot run{' at capacity' if sweep.goals else ''}.")
    return " ".join(sentences)


def _winner(metric: str, points: list[SweepPoint]) -> str:
    ranked = sorted(points, key=lambda point: -(direction(metric) or -1) * (point.metrics[metric].mean or 0))
    best, worst = (amount(metric, each.metrics[metric].mean, with_unit=True) for each in (ranked[0], ranked[-1]))
    name, word = metric_name(metric), "highest" if direction(metric) > 0 else "lowest"
    if len(ranked) == 1:
        return f"{name} is {best} with {setting_text(ranked[0].values)}."
    if best == worst:
        return f"{name} is {best} at every point that counts."
    runs = [point.result for point in ranked if point.result]
    verdicts = Standings(metric, 1, [point.metrics[metric] for point in ranked], runs).against(0)
    tied = [setting_text(point.values) for point, verdict in zip(ranked, verdicts, strict=True) if not verdict]
    where = f"with {tied[0]}"
    if len(tied) > 1:
        where = f"in a tie between {len(tied):,} points ({'; '.join(tied[:3])}{'; …' if tied[3:] else ''})"
    return f"The {word} {name} is {best}, {where}. The other extreme is {worst}."


def _note(point: SweepPoint) -> str:
    if not point.result:
        return "cannot run"
    return point.flaw or ("Pareto" if point.pareto else "")


def _reasons(sweep: SweepRecord) -> Iterator[Text]:
    by_reason: dict[str, list[SweepPoint]] = {}
    for point in sweep.points:
        if point.error:
            by_reason.setdefault(point.error, []).append(point)
    for reason, points in list(by_reason.items())[:_MOST_REASONS]:
        others = f", and {len(points) - 1:,} more" if len(points) > 1 else ""
        yield Text(f"{setting_text(points[0].values)}{others}: {reason}", "warning")
    if len(by_reason) > _MOST_REASONS:
        yield Text("The CSV file and --json have the other reasons.", "warning")
