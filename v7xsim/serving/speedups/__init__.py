"""Quick ways to get the plain loop's results. A property test compares a run with them and without."""

from typing import NamedTuple


class Speedups(NamedTuple):
    """All are for an engine of one stage. The last two need the first."""

    lockstep: bool = True
    block_counts: bool = True
    fast_forward: bool = True
