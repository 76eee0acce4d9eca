"""Describes a network and its collectives in words."""

from v7xsim.counts import counted
from v7xsim.metrics.record import Fabric
from v7xsim.report.numbers import number, percent

_LIBRARIES = {"nccl": "NCCL", "xla": "XLA"}


def fabric_name(fabric: Fabric) -> str:
    kind = "custom graph" if fabric.kind == "custom" else fabric.kind
    if len(set(fabric.node_kinds)) > 1:
        shapes = " or ".join(f"a {each} of {counted(chips, 'chip')}" for each, chips in fabric.node_kinds)
        return f"{fabric.nodes:,} nodes, each {shapes}"
    if fabric.nodes > 1:
        return f"{fabric.nodes:,} nodes, each a {kind} of {counted(fabric.chips // fabric.nodes, 'chip')}"
    return f"a {kind} of {counted(fabric.chips, 'chip')}"


def link_budget(fabric: Fabric) -> str:
    return (
        f"{counted(fabric.ports, 'port')}, {number(fabric.chip_bandwidth_gb_s, 'GB/s')} per chip, "
        f"{_switches(fabric.switches)}, bisection {number(fabric.bisection_bandwidth_gb_s, 'GB/s')}"
    )


def assumptions(fabric: Fabric) -> list[str]:
    """Lists the simplifications of the network's model that a reader should know before trusting a time."""
    notes = []
    if fabric.library in _LIBRARIES:
        notes.append(
            f"Only the algorithms that {_LIBRARIES[fabric.library]} implements are considered. "
            'Set hardware.collectives.library = "any" to allow all of them.'
        )
    if fabric.ideal_switches and fabric.kind == "ring-tree":
        notes.append(
            "The host is modelled as an ideal switch, since it can forward all that its links bring. "
            "Lower hardware.host.forwarding_gb_s to limit it."
        )
    elif fabric.ideal_switches:
        notes.append(
            "Switches are modelled as ideal. Set hardware.topology.switch_bandwidth_gb_s to limit those inside a node."
        )
    return notes


def above_bound(time: float, bound: float) -> str:
    gap = time / bound - 1
    if gap >= 1:
        return f"{time / bound:,.1f} times its bound"
    return "at its bound" if gap < 0.0005 else f"{percent(gap)} above its bound"


def main_collective(fabric: Fabric) -> tuple[str, str] | None:
    """Describes the kind of collective that took the most time: its algorithms, and their distance from the bound."""
    if not fabric.collectives:
        return None
    op = fabric.collectives[0].op
    used = [each for each in fabric.collectives if each.op == op]
    time_s, bound_s = sum(each.time_s for each in used), sum(each.bound_s for each in used)
    names = [each.algorithm for each in used if each.time_s >= 0.01 * time_s]
    choice = " (chosen per message)" if len(names) > 1 else ""
    return f"{op.replace('_', '-')} by {' or '.join(names)}{choice}", above_bound(time_s, bound_s)


def _switches(count: int) -> str:
    return "1 switch" if count == 1 else f"{count:,} switches"
