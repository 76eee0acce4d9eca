"""The traffic that a step puts on links and banks, and when. All times are those of the step running alone."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from v7xsim.hardware.flow import FlowLoad, Profile


class Demand(NamedTuple):
    """One transfer that a step needs, such as a collective or a read of weights."""

    start_ps: float
    needed_ps: float  # the step cannot pass this point until the transfer has ended
    load: FlowLoad
    profile: Profile | None = None  # of the load
    scale: float = 1.0  # the transfer is this many times as large as the load


class Pattern(NamedTuple):
    """The demands of one layer, with times counted from the layer's start."""

    demands: list[Demand]
    length_ps: float


Layers = Sequence[tuple[Pattern, int]]  # each kind of layer, and how many of that kind follow each other


def demands_after(layers: Layers, step_ps: float, done_ps: float) -> Iterator[Demand]:
    """Yields the demands that remain after `done_ps`, with the layers laid end to end over the step's time."""
    spacing = step_ps / sum(pattern.length_ps * count for pattern, count in layers)
    # If the step is longer than its layers, as when it waits for the host, only the gaps between demands grow.
    size, origin_ps = min(spacing, 1.0), 0.0
    for pattern, count in layers:
        period_ps = pattern.length_ps * spacing
        for index in range(max(int((done_ps - origin_ps) // period_ps) - 1, 0), count):
            for offset_ps, needed_ps, load, profile, scale in pattern.demands:
                start_ps, busy_ps = origin_ps + index * period_ps + offset_ps * spacing, load.alone_ps * scale * size
                if (left_ps := min(start_ps + busy_ps - done_ps, busy_ps)) >= 1:
                    until_ps = min(start_ps + (needed_ps - offset_ps) * size, step_ps)
                    yield Demand(max(start_ps, done_ps), until_ps, load, profile, left_ps / load.alone_ps)
        origin_ps += period_ps * count
