"""Quicker ways to get the same results as the plain request loop. A property test compares runs with and without them.

The plain loop works without any of these modules. Each replaces one of its parts, and the builder chooses which.
"""

from typing import NamedTuple


class Speedups(NamedTuple):
    """Switches for the speed-ups. `booked_pipeline` is for an engine with several stages, and most others for one.

    `block_counts` needs `lockstep`, and `skipping_clock` needs `single_timeout`. `fast_forward` needs both `lockstep`
    and `single_timeout`, and `interruptible` needs `fast_forward`. `shared_probes` is described in
    `identical_stages.py`, and each of the others in the module of its name.
    """

    lockstep: bool = True
    block_counts: bool = True
    single_timeout: bool = True
    skipping_clock: bool = True
    fast_forward: bool = True
    interruptible: bool = True
    booked_pipeline: bool = True
    shared_probes: bool = True
