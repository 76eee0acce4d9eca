"""How reports speak of a network and its collectives."""

from v7xsim.counts import counted
from v7xsim.metrics.record import Fabric
from v7xsim.report.document import number, percent

_LIBRARIES = {"nccl": "NCCL", "xla": "XLA"}


def fabric_name(fabric: Fabric) -> str:
    kind = "custom graph" if fabric.kind == "custom" else fabric.kind
    if fabric.nodes > 1:
        return f"{fabric.nodes:,} nodes, each a {kind} of {counted(fabric.chips // fabric.nodes, 'chip')}"
    return f"a {kind} of {counted(fabric.chips, 'chip')}"


def link_budget(fabric: Fabric) -> str:
    return (
        f"{counted(fabric.ports, 'port')}, {number(fabric.chip_bandwidth_gb_s, 'GB/s')} a chip, "
        f"{_switches(fabric.switches)}, bisection {number(fabric.bisection_bandwidth_gb_s, 'GB/s')}"
    )


def assumptions(fabric: Fabric) -> list[str]:
    """What a reader must know before trusting a time."""
    notes = []
    if fabric.library in _LIBRARIES:
        notes.append(
            f"Only the algorithms that {_LIBRARIES[fabric.library]} has are offered: "
            'hardware.collectives.library = "any" adds the rest.'
        )
    if fabric.ideal_switches and fabric.kind == "ring-tree":
        notes.append("The host is taken as an ideal switch: hardware.host.forwarding_gb_s limits it.")
    elif fabric.ideal_switches:
        notes.append("Switches are taken as ideal: hardware.topology.switch_bandwidth_gb_s limits those of a node.")
    return notes


def above_bound(time: float, bound: float) -> str:
    gap = time / bound - 1
    if gap >= 1:
        return f"{time / bound:,.1f} times its bound"
    return "at its bound" if gap < 0.0005 else f"{percent(gap)} above its bound"


def main_collective(fabric: Fabric) -> tuple[str, str] | None:
    """The kind that a run spent longest in: its algorithms, and how close they came."""
    if not fabric.collectives:
        return None
    op = fabric.collectives[0].op
    used = [each for each in fabric.collectives if each.op == op]
    time_s, bound_s = sum(each.time_s for each in used), sum(each.bound_s for each in used)
    names = " and ".join(each.algorithm for each in used if each.time_s >= 0.01 * time_s)
    return f"{op.replace('_', '-')} by {names}", above_bound(time_s, bound_s)


def _switches(count: int) -> str:
    return f"{count:,} switch" + "es" * (count != 1)
