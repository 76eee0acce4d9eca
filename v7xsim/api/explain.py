"""Why a run is as it is, and what to do about it."""

from typing import TYPE_CHECKING

from v7xsim.errors import InputError, suggest
from v7xsim.metrics.record import RunRecord

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def plot(result: RunRecord, kind: str = "latency") -> "Figure":
    """One plot of a run: latency, load, banks, topology, roofline, tail or health."""
    from v7xsim.report.plots import PLOTS

    if kind not in PLOTS:
        raise InputError(f"Unknown plot {kind!r}. {suggest(kind, PLOTS)}")
    return PLOTS[kind](result)
