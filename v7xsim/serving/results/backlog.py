"""Decides whether a run kept up with its arrivals, by counting the requests that have come in and not yet left."""

import numpy as np

from v7xsim.metrics.distribution import Floats

_MOST_SAMPLES = 4096
_EARLY_ARRIVALS = 32  # whose lifetimes tell how long an empty system takes to fill
_RAMP_LIFETIMES = 2
_FEWEST = 4  # requests. A smaller rise is chance
# A count grows if it rises from each quarter of the arrivals to the next, and in all by this share of them.
_WAITING_GROWTH, _IN_SYSTEM_GROWTH = 0.02, 0.05
# By chance, a queue grows by about the square root of its arrivals. In a very long run, this multiple of it is enough.
_CHANCE_GROWTH = 6
_FINAL_WAITING = 0.2  # a run is overloaded if this share of its arrivals still waits at the last one


class Backlog:
    """Two counts, sampled as requests arrive. A session counts as one arrival.

    `waiting` is every request in the system that is not in a batch, wherever it waits: in a queue, for its KV to cross
    a link, or for a read from storage. `in_system` includes the running ones, since a batch that keeps growing is a
    backlog too.
    """

    def __init__(self) -> None:
        self.stride = 1  # arrivals between samples
        self.early_until_ps = 0.0  # the time of the last early arrival
        self.is_mostly_in_transit = False  # at the latest sample
        self._samples: list[tuple[float, int, int]] = []
        self._early_lifetimes_ps: list[float] = []

    def sample(self, now_ps: float, queued: int, in_transit: int, in_system: int) -> None:
        """The waiting requests are `queued` at an engine, or `in_transit` to one."""
        self._samples.append((now_ps, queued + in_transit, in_system))
        self.is_mostly_in_transit = in_transit > queued
        if self.stride == 1 and len(self._samples) <= _EARLY_ARRIVALS:
            self.early_until_ps = now_ps
        if len(self._samples) >= _MOST_SAMPLES:
            del self._samples[1::2]
            self.stride *= 2

    def note_early_end(self, lifetime_ps: float) -> None:
        if len(self._early_lifetimes_ps) < _MOST_SAMPLES:
            self._early_lifetimes_ps.append(lifetime_ps)

    @property
    def ramp_ps(self) -> float:
        """The time that the system takes to fill. Until then `in_system` rises even if the node keeps up."""
        lifetimes_ps = sorted(self._early_lifetimes_ps) or [0.0]
        return _RAMP_LIFETIMES * lifetimes_ps[len(lifetimes_ps) * 9 // 10]

    def is_overloaded(self) -> bool:
        if len(self._samples) < 2 * _FEWEST:
            return False
        times_ps, waiting, in_system = np.array(self._samples, float).T
        count = len(waiting) * self.stride  # of the arrivals
        if waiting[-1] > max(_FINAL_WAITING * count, 2 * _FEWEST):
            return True
        if _grows(waiting, max(min(_WAITING_GROWTH * count, _CHANCE_GROWTH * count**0.5), _FEWEST)):
            return True
        is_filled = times_ps >= self.ramp_ps
        filled, filled_ps = in_system[is_filled], times_ps[is_filled]
        if len(filled) < max(len(in_system) / 2, 2 * _FEWEST):
            return False
        # The count also rises if arrivals merely come faster. Then the departures do not lag them by more and more.
        arrivals = np.arange(len(in_system)) * self.stride
        lags_ps = filled_ps - np.interp(arrivals[is_filled] - filled, arrivals, times_ps)
        chance = max(3 * filled.mean() ** 0.5, 2 * _FEWEST)  # a stable count deviates by about its square root
        # A large batch fills slowly, because its steps lengthen as it grows. Unlike a backlog, it then levels off.
        *_, third, last = np.array_split(filled, 4)
        return bool(
            _grows(filled, max(_IN_SYSTEM_GROWTH * len(filled) * self.stride, chance))
            and _grows(lags_ps, _IN_SYSTEM_GROWTH * np.ptp(filled_ps))
            and last.mean() - third.mean() > _WAITING_GROWTH * len(last) * self.stride
        )


def _grows(samples: Floats, least_rise: float) -> bool:
    quarters = [part.mean() for part in np.array_split(samples, 4)]
    return bool(all(np.diff(quarters) > 0) and quarters[-1] - quarters[0] > least_rise)
