"""How long the chips wait for a host that cannot send descriptors as fast as they execute."""

from functools import cache, lru_cache

import numpy as np

from v7xsim.metrics.distribution import Floats
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.timing.fast.probe import IDLE, Prober

# Shapes whose sizes agree in this many leading bits share one probe of their operators' shares of the time.
_SIZE_BITS = 3


class HostLag:
    def __init__(self, prober: Prober, usual: Prober) -> None:
        """`usual` is the prober of the tables, whose costs already include the latency of the first descriptor."""
        self._prober, self._usual = prober, usual
        self._start_shares = lru_cache(4096)(self._probe_start_shares)
        self._arrivals_ps = cache(self._probe_arrivals)

    def lag_ps(self, shape: BatchShape, chips_ps: float) -> float:
        """Returns the delay of a step whose operators take `chips_ps`.

        It is the longest time by which any descriptor arrives after the chips would have been ready for it.
        """
        shard = self._prober.program.shard
        # A step with a chunk and other requests seldom recurs, and divides its time nearly as a prompt of as many
        # tokens does. So probe that prompt instead, unless the chips hold different tokens.
        if shape.chunks and shape.decodes + len(shape.chunks) > 1 and shard.chips == shard.tensor:
            one_token, decodes = [[1.0] * len(in_pools) for in_pools in shape.kv_tokens], min(shape.decodes, 1)
            shape = BatchShape(decodes, one_token, ((shape.tokens - decodes, 0),), shape.logit_rows)
        shares = self._start_shares(shape.rounded(_SIZE_BITS, also_tokens=True))
        return float((self._arrivals_ps(len(shares)) - shares * chips_ps).max())

    def _probe_start_shares(self, shape: BatchShape) -> Floats:
        """Measures the share of the step's time that lies before each descriptor, if the host is never late."""
        blocks = [(operators, count) for operators, count in self._prober.program.layers(shape) if operators]
        times_ps = [
            np.tile(np.diff(self._prober.ends_ps(operators), prepend=0.0), count) for operators, count in blocks
        ]
        ends_ps = np.cumsum(np.concatenate([[0.0], *times_ps]))
        shares: Floats = ends_ps[:-1] / ends_ps[-1]
        return shares

    def _probe_arrivals(self, descriptors: int) -> Floats:
        """Measures when each descriptor could start if none took any time to execute."""
        ends_ps = np.array(self._prober.ends_ps([IDLE] * descriptors, gated=False))
        arrivals_ps: Floats = ends_ps - self._usual.first_arrival_ps()
        return arrivals_ps
