"""A comparison as a report, and as tidy rows."""

from collections.abc import Callable, Iterator

from v7xsim.counts import counted
from v7xsim.experiments.ties import ONE_SEED_TIE
from v7xsim.metrics.record import RunRecord
from v7xsim.report.document import Block, Document, Heading, Table, Text
from v7xsim.report.fabric import main_collective
from v7xsim.report.numbers import number
from v7xsim.studies.compare.headline import change_texts, has_an_interval, headline
from v7xsim.studies.compare.record import ComparedDesign, ComparisonRecord, Failures
from v7xsim.studies.compare.table import ranked_table
from v7xsim.studies.naming import told_apart
from v7xsim.studies.wording import (
    Row,
    amount,
    estimate_columns,
    metric_name,
    setups_of,
    signed,
    value_text,
    what_seeds_vary,
)

_GRAPH_KEYS = ("hardware.topology.links", "hardware.topology.tiers")
_MOST_DIFFERENCES = 24
_CUTS_HAVE_NO_INTERVAL = (
    "The effect of a cut compares the same seeds with and without it. It has no interval, and another --seed can give "
    "a different share."
)


def _split(run: RunRecord) -> str:
    group = run.groups[0]
    if group.role != "both":
        return "disaggregated"
    parts = [f"{group.tensor} × {group.pipeline} × {len(run.groups)}"]
    parts += [
        f"{name} {degree}" for name, degree in (("expert", group.expert), ("context", group.context)) if degree > 1
    ]
    if group.attention == "data":
        parts.append("data-parallel attention")
    return ", ".join(parts)


def _switches(run: RunRecord) -> str:
    fabric = run.fabric
    if not fabric.ideal_switches:
        return str(fabric.switches)
    which = "" if fabric.ideal_switches == fabric.switches else f", {fabric.ideal_switches}"
    return f"{fabric.switches}{which} with no rate limit"


_FACTS: dict[str, Callable[[RunRecord], str]] = {
    "tensor × pipeline × data": _split,
    "chips used": lambda run: str(run.chips_used),
    "ports of all chips": lambda run: str(run.fabric.ports),
    "GB/s per chip": lambda run: number(run.fabric.chip_bandwidth_gb_s),
    "switches": _switches,
    "bisection (GB/s)": lambda run: number(run.fabric.bisection_bandwidth_gb_s),
    "main collective": lambda run: (main_collective(run.fabric) or "––")[0],
    "time of that collective": lambda run: (main_collective(run.fabric) or "––")[1],
    "bottleneck": lambda run: run.bottleneck.resource if run.bottleneck else "–",
}


def comparison_document(comparison: ComparisonRecord) -> Document:
    first, *others = comparison.designs
    names = [design.name for design in comparison.designs]
    blocks: list[Block] = [*(Text(sentence, "answer") for sentence in headline(comparison)), ranked_table(comparison)]
    blocks.append(Text(" ".join(_notes(comparison)), "quiet"))
    if len(others) == 1 and others[0].changes:
        blocks += [Heading(f"{others[0].name} against {first.name}"), _changes(others[0])]
    if comparison.links_cut:
        blocks += [Heading(f"With {counted(comparison.links_cut, 'link')} cut")]
        blocks += [
            Text(_failures(design, design.failures, comparison)) for design in comparison.ranked if design.failures
        ]
        if comparison.seeds > 1:
            blocks.append(Text(_CUTS_HAVE_NO_INTERVAL, "quiet"))
    facts = [
        [name, *(read(design.result) if design.result else "–" for design in comparison.designs)]
        for name, read in _FACTS.items()
    ]
    read_from_files = _GRAPH_KEYS if "hardware.topology.file" in comparison.differences else ()
    shown = {key: values for key, values in comparison.differences.items() if key not in read_from_files}
    differing = [[key, *told_apart(values, value_text)] for key, values in shown.items()]
    blocks += [Heading("What differs"), Table(["", *names], [*differing[:_MOST_DIFFERENCES], *facts])]
    if not differing:
        blocks.append(Text("The designs do not differ in any key.", "warning"))
    elif len(differing) > _MOST_DIFFERENCES:
        blocks.append(Text(f"--json lists {counted(len(differing) - _MOST_DIFFERENCES, 'more difference')}.", "quiet"))
    blocks += setups_of({design.name: design.result for design in comparison.designs if design.result})
    return Document(f"Comparison of {len(names)} designs{', each at its capacity' if comparison.goals else ''}", blocks)


def comparison_rows(comparison: ComparisonRecord) -> list[Row]:
    rows = []
    for design in comparison.designs:
        for metric in comparison.metrics:
            change = design.changes.get(metric)
            rows.append(
                {"design": design.name, "metric": metric}
                | estimate_columns("value", design.metrics.get(metric), comparison.seeds)
                | estimate_columns("difference", change.difference if change else None, comparison.seeds)
                | estimate_columns("relative", change.relative if change else None, comparison.seeds)
                | {"verdict": change.verdict if change else None, "rank": design.rank}
                | _failure_columns(design.failures, metric, comparison)
                | {"flaw": design.flaw, "error": design.error}
            )
    return rows


def _failure_columns(failures: Failures | None, metric: str, comparison: ComparisonRecord) -> Row:
    if not comparison.links_cut:
        return {}
    worst = failures.worst.metrics[metric].mean if failures and failures.worst else None
    return {"worst_with_links_cut": worst, "stopped_share": failures.stopped_share if failures else None}


def _changes(design: ComparedDesign) -> Table:
    rows = [[metric_name(metric), *change_texts(metric, it), it.verdict] for metric, it in design.changes.items()]
    has_intervals = any(map(has_an_interval, design.changes.values()))
    return Table(("", "change", "95% interval" if has_intervals else "", "verdict"), rows, "lrrl")


def _notes(comparison: ComparisonRecord) -> Iterator[str]:
    ran = [design for design in comparison.designs if design.result]
    if not (ran and ran[0].result):
        return
    if comparison.seeds == 1:
        yield f"With one seed, designs within {ONE_SEED_TIE:.0%} tie (=). --seeds 5 gives intervals."
    elif all(each.is_exact or each.mean is None for design in ran for each in design.metrics.values()):
        yield f"All {comparison.seeds} seeds give the same figures, so they are exact for this workload."
    else:
        yield (
            f"A figure with ± is a mean over {comparison.seeds} paired seeds, with its 95% interval. Paired means that "
            "the designs are compared seed by seed, so a difference can be clear even if their intervals overlap."
        )
        yield f"Designs that do not clearly differ tie (=). {what_seeds_vary(ran[0].result)}"
    first, *others = comparison.designs
    if len(others) == 1 and first.from_best:
        yield (
            f"'From the best' is measured against {others[0].name}. The other differences between the designs are "
            f"measured against {first.name}."
        )
    if comparison.goals:
        yield "Every figure is taken at the design's own capacity, in steady state."
    elif all(design.result and design.result.overloaded is False and not design.flaw for design in ran):
        yield "No design is overloaded, so throughput and cost per token depend on the request rate. See --at-capacity."
    if comparison.best_split:
        yield f"Each design has the split with its best {metric_name(comparison.best_split)}."


def _failures(design: ComparedDesign, failures: Failures, comparison: ComparisonRecord) -> str:
    if not failures.ways:
        return f"{design.name} has too few links to cut."
    cut = counted(comparison.links_cut, "link")
    text = f"{design.name} has {counted(failures.ways, 'way')} to cut {cut}."
    if failures.is_sample:
        text += f" A random sample of {counted(failures.cases, 'case')} was tried."
    elif failures.cases < failures.ways:
        text += f" Symmetric ways give the same result, which leaves {counted(failures.cases, 'case')} to try."
    if failures.stopped:
        text += f" {failures.stopped_share:.0%} of the ways stop it."
    else:
        text += " It keeps serving in every case."
    if not (worst := failures.worst):
        return text
    metric, links = comparison.metrics[0], " and ".join(f"{a}–{b}" for a, b in worst.links)
    survived = " that it survives" if failures.stopped else ""
    if worst.flaw:
        return f"{text} The worst cut{survived} is {links}, with which it {worst.flaw}."
    if worst.change == 0:
        return f"{text} No cut{survived} makes its {metric_name(metric)} measurably worse."
    before, after = amount(metric, design.metrics[metric].mean), amount(metric, worst.metrics[metric].mean, True)
    change = f"its {metric_name(metric)} goes from {before} to {after} ({signed(worst.change)})"
    return f"{text} The worst cut{survived} is {links}, with which {change}."
