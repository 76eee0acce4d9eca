"""Named random streams, so that a what-if which adds draws in one place changes none elsewhere."""

import numpy as np

Random = np.random.Generator


def stream(seed: int, name: str) -> Random:
    return np.random.default_rng([seed, *name.encode()])
