"""The part of a search's report that lists the graphs which `--ports` considered."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from v7xsim.counts import counted
from v7xsim.report.document import Block, Heading, Table, Text
from v7xsim.report.numbers import MISSING, number
from v7xsim.studies.search.record import RankedGraph, SearchRecord
from v7xsim.studies.search.topologies import RING_TREE, is_proposed, promise
from v7xsim.studies.wording import amount, metric_name

# What the less familiar names of `candidate_graphs.py` mean, by the word that marks each family.
_FAMILIES = {
    "circulant": "In a circulant graph, the chips stand in a circle, and the numbers give the distances between "
    "linked chips.",
    "regular": "In an N-regular graph, every chip has N links.",
    "fat": "In a graph of fat pairs, the link between chips 0 and 1, 2 and 3, and so on is twice as fast as the rest.",
}


def graph_blocks(found: SearchRecord) -> Iterator[Block]:
    if not found.graphs:
        return
    values = {each.name: each.best.metrics[found.objective].samples[0] for each in found.graphs if each.best}
    reference = values.get(RING_TREE)
    rows = []
    for each in found.graphs:
        figures = [MISSING, "", "no run gave a figure" if each.is_simulated else _why_left_out(each, found.graphs)]
        if each.best and (own := values[each.name]) is not None:
            change = f"{own / reference - 1:+.1%}" if reference and each.name != RING_TREE else ""
            figures = [amount(found.objective, own), change, each.best.reason or "the best"]
        rows.append([each.name, str(each.ports), number(round(each.mean_hops, 2)), number(each.bound_ms), *figures])
    yield Heading("Topologies, on the first seed")
    yield Text(_what_was_simulated(found.graphs))
    columns = ["graph", "ports", "hops", "bound (ms)", metric_name(found.objective, True), "vs ring-tree", "outcome"]
    yield Table(columns, rows, "lrrrrrl")
    terms = (
        "Ports are those of one chip. Hops is the mean number of links between two chips. The bound is the least time "
        "for one request's collectives."
    )
    families = (text for word, text in _FAMILIES.items() if any(word in each.name for each in found.graphs))
    yield Text(" ".join([terms, *families]), "quiet")


def _what_was_simulated(graphs: Sequence[RankedGraph]) -> str:
    proposed = list(filter(is_proposed, graphs))
    chosen = sum(each.is_simulated for each in proposed)
    text = f"The search proposed {counted(len(proposed), 'graph')}"
    if chosen < len(proposed):
        text += f", and simulated the {chosen} with the lowest bounds. Among equal bounds, it chose the fewest hops."
    else:
        text += ", and left none out."
    if references := [each.name for each in graphs if not is_proposed(each)]:
        text += f" For comparison, it also simulated {' and '.join(references)}."
    return text


def _why_left_out(graph: RankedGraph, graphs: Sequence[RankedGraph]) -> str:
    """Compares a graph that was not simulated with the last proposed graph that was."""
    *_, last = takewhile(lambda each: each.is_simulated, filter(is_proposed, graphs))
    (bound_ms, hops), (last_bound_ms, last_hops) = promise(graph), promise(last)
    why = "higher bound" if bound_ms > last_bound_ms else "more hops" if hops > last_hops else "no more promising"
    return f"not simulated: {why}"
