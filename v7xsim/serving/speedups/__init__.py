"""Quick ways to get the plain loop's results. A property test compares a run with them and without."""

from typing import NamedTuple


class Speedups(NamedTuple):
    """All are for an engine of one stage.

    Block counts and fast-forward need lockstep, and open-ended needs fast-forward.
    """

    lockstep: bool = True
    block_counts: bool = True
    fast_forward: bool = True
    open_ended: bool = True
    twins: bool = True
