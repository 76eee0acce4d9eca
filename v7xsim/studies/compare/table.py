"""The ranked table of a comparison."""

from v7xsim.counts import counted
from v7xsim.report.document import Table
from v7xsim.studies.compare.headline import change_texts
from v7xsim.studies.compare.record import ComparedDesign, ComparisonRecord, Failures
from v7xsim.studies.wording import metric_name, signed, with_margin


def ranked_table(comparison: ComparisonRecord) -> Table:
    """A rank with an equals sign is shared by designs that do not clearly differ."""
    first, *others = (metric_name(metric, with_unit=True) for metric in comparison.metrics)
    columns = ["rank", "design", first, "from the best", *others]
    if comparison.links_cut:
        columns += [f"worst with {counted(comparison.links_cut, 'link')} cut", "cuts that stop it"]
    rows = [_row(comparison, design) for design in comparison.ranked]
    return Table(columns, [row + ["–"] * (len(columns) - len(row)) for row in rows], "ll" + "r" * (len(columns) - 2))


def _row(comparison: ComparisonRecord, design: ComparedDesign) -> list[str]:
    if not design.result:
        return ["–", design.name, "no capacity" if comparison.goals else "cannot run"]
    is_tied = sum(other.rank == design.rank for other in comparison.designs) > 1
    rank = "invalid" if not design.rank else f"{design.rank}=" if is_tied else str(design.rank)
    first, *others = (with_margin(metric, design.metrics[metric]) for metric in comparison.metrics)
    from_best = change_texts(comparison.metrics[0], design.from_best)[0] if design.from_best else ""
    return [rank, design.name, first, from_best, *others, *(_failures(design.failures) if design.failures else ())]


def _failures(failures: Failures) -> tuple[str, str]:
    worst = failures.worst
    change = "–" if not worst else "overloaded" if worst.flaw else signed(worst.change)
    return change, f"{failures.stopped} of {counted(failures.cases, 'case')}"
