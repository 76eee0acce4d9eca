"""Random gaps between events."""

import numpy as np
from numpy.typing import NDArray

from v7xsim.randomness import Random


def gamma_gaps(random: Random, cv: float, count: int) -> NDArray[np.float64]:
    """With a mean of 1, and a deviation of `cv`: 0 is even, and 1 is a Poisson process's."""
    return random.gamma(1 / cv**2, cv**2, count) if cv > 1e-6 else np.ones(count)
