"""The sentences that open a comparison: what does not count, who wins, and what a reader must know beside that."""

from collections.abc import Iterator

from v7xsim.counts import counted, listed
from v7xsim.experiments.estimates import Change, change_between
from v7xsim.experiments.metrics import CAPACITY, direction
from v7xsim.studies.compare.ranking import is_tie
from v7xsim.studies.compare.record import ComparedDesign, ComparisonRecord
from v7xsim.studies.wording import amount, metric_name, signed

_MUCH_WORSE = 0.1


def headline(comparison: ComparisonRecord) -> Iterator[str]:
    # These come first, because they decide what the figures are worth.
    for design in comparison.designs:
        if design.flaw and design.counts_for:
            yield f"{design.name} {design.flaw}, so only its throughput can be compared."
        elif design.flaw:
            yield f"{design.name} {design.flaw}, so its runs do not count and any comparison with it is invalid."
    valid, metric = [design for design in comparison.ranked if design.rank], comparison.metrics[0]
    if len(valid) > 1:
        yield " ".join([_winner(comparison, valid, metric), *_weaknesses(comparison, valid)])
    elif valid:
        value = amount(metric, valid[0].metrics[metric].mean, with_unit=True)
        yield f"Only {valid[0].name} can be ranked, with {metric_name(metric)} {value}."
    elif any(metric in design.counts_for for design in comparison.designs):
        yield f"The designs cannot be ranked by {metric_name(metric)}, because their runs have no such figure."
    for design in comparison.designs:
        if design.error:
            yield f"{design.name} cannot run{' at capacity' if comparison.goals else ''}. {design.error}"
    if comparison.unequal_links:
        yield comparison.unequal_links


def change_texts(metric: str, change: Change) -> tuple[str, str]:
    """The change and its interval, as percentages. If a figure is 0 they are differences instead."""
    if change.relative.mean is None:
        mean, low, high = (amount(metric, getattr(change.difference, name)) for name in ("mean", "low", "high"))
    else:
        mean, low, high = (signed(getattr(change.relative, name)) for name in ("mean", "low", "high"))
    if has_an_interval(change):
        return mean, f"{low} to {high}"
    return mean, "exact" if change.difference.is_exact and change.verdict != "invalid" else "–"


def has_an_interval(change: Change) -> bool:
    return change.difference.low is not None and not change.difference.is_exact and change.verdict != "invalid"


def _winner(comparison: ComparisonRecord, valid: list[ComparedDesign], metric: str) -> str:
    best, second, tied = valid[0], valid[1], [design.name for design in valid if design.rank == 1]
    title = f"{'highest' if direction(metric) > 0 else 'lowest'} {metric_name(metric)}"
    if comparison.goals:
        title += f" {'under' if metric == CAPACITY else 'at capacity under'} {' and '.join(comparison.goals)}"
    opening = (
        f"{listed(tied[:-1])} and {tied[-1]} tie for the {title}." if tied[1:] else f"{best.name} has the {title}."
    )
    first, *others = comparison.designs
    if len(others) == 1:
        return f"{opening} {_against(others[0], first, metric, others[0].changes[metric])}"
    behind = next((design for design in valid if design.rank != 1), second)
    assert behind.from_best
    return f"{opening} {_against(behind, best, metric, behind.from_best)}"


def _against(design: ComparedDesign, other: ComparedDesign, metric: str, change: Change) -> str:
    new, old = (amount(metric, each.metrics[metric].mean, with_unit=True) for each in (design, other))
    size, interval = change_texts(metric, change)
    certainty = f"95% interval {interval}" if has_an_interval(change) else "exact for this workload"
    verdict = {
        "same": "the same with every seed",
        "noise": f"{size}, which is noise ({certainty})",
        "negligible": f"{size}, which is negligible",
        "unknown": f"{size}, and one seed cannot tell that from noise",
    }.get(change.verdict, f"{size} ({certainty}), which is {change.verdict}")
    return f"{design.name} has {new} against {old} for {other.name}: {verdict}."


def _weaknesses(comparison: ComparisonRecord, valid: list[ComparedDesign]) -> Iterator[str]:
    """The metrics in which the winner is much worse than another design, and whether a cut link stops it."""
    best, found = valid[0], []
    for metric in filter(direction, comparison.metrics[1:]):
        changes = {
            design.name: change_between(design.metrics[metric], best.metrics[metric], metric)
            for design in valid[1:]
            if metric in design.counts_for
        }
        harms = {name: -direction(metric) * (it.relative.mean or 0) for name, it in changes.items() if not is_tie(it)}
        if harms and harms[name := max(harms, key=harms.__getitem__)] >= _MUCH_WORSE:
            found.append(f"{metric_name(metric)} ({signed(changes[name].relative.mean)} against {name})")
    if found:
        yield f"But {best.name} is much worse in {listed(found)}."
    if best.failures and best.failures.stopped:
        cut, share = counted(comparison.links_cut, "link"), best.failures.stopped_share
        yield f"Of the ways to cut {cut}, {share:.0%} stop {best.name}."
