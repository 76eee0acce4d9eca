"""The clock, the hardware's condition and the counters, which all components of one simulation share."""

from collections.abc import Collection, Generator
from typing import Any, NamedTuple

import simpy

from v7xsim.config.hardware import Hardware
from v7xsim.hardware.power.clock import lower_clocks
from v7xsim.metrics.counters import Counters, new_counters
from v7xsim.metrics.recorder import Recorder
from v7xsim.randomness import Random
from v7xsim.units import US

Process = Generator[simpy.Event, Any, Any]
Endpoint = int | str


class OddChip(NamedTuple):
    """A straggler: a chip that is hotter than the others, or that has a slow bank."""

    number: int
    refresh_window_ms: float
    offset_cycles: int
    offset_missed: bool
    conservative: bool
    # The share of its normal rate that each bank has, followed by that of the chip's bandwidth limit.
    bank_rates: tuple[float, ...]


class Condition(NamedTuple):
    """The part of the hardware's state that affects timing.

    Its values change in coarse steps, so that the same condition recurs and times measured under it can be reused.
    """

    refresh_window_ms: float
    offset_cycles: int
    offset_missed: bool = False
    conservative: bool = False
    remap_out_of_range: bool = False
    # (end, end, the share of its rate that the link has left); the share is 0 for a cut link.
    link_rates: tuple[tuple[Endpoint, Endpoint, float], ...] = ()
    odd_chips: tuple[OddChip, ...] = ()
    # The chips' clock as a share of their top clock. Only the power limit lowers it. It can take any value, so probes
    # run at the top clock, and also count what lower clocks would cost (see `power/clock.py`).
    clock: float = 1.0

    def of(self, chips: Collection[int]) -> "Condition":
        """The condition as one group of chips sees it.

        The chips start each descriptor together, so the whole group uses the timing offset of its hottest chip.
        """
        if not self.odd_chips:
            return self
        odd = tuple(chip for chip in self.odd_chips if chip.number in chips)
        offsets = [self.offset_cycles, *(chip.offset_cycles for chip in odd)]  # Cython miscompiles max([a, *b])
        return self._replace(
            offset_cycles=max(offsets),
            offset_missed=self.offset_missed or any(chip.offset_missed for chip in odd),
            conservative=self.conservative or any(chip.conservative for chip in odd),
            odd_chips=odd,
        )

    def slowest_rate(self, chips: Collection[int], bank: int) -> float:
        """The lowest share of its normal rate that this bank has on any of the chips."""
        if not self.odd_chips:
            return 1.0
        return min((chip.bank_rates[bank] for chip in self.odd_chips if chip.number in chips), default=1.0)


class Simulation:
    def __init__(
        self,
        env: simpy.Environment,
        hardware: Hardware,
        condition: Condition,
        random: Random | None = None,
        recorder: Recorder | None = None,
    ) -> None:
        """Without `random` there are no random effects, as in a probe."""
        self.env, self.hardware, self.condition = env, hardware, condition
        self.random, self.recorder = random, recorder
        self.error_scale = 1.0
        self.counters: Counters = new_counters()
        self.peak_queue_depth = 0
        self.cycle_ps = US / hardware.mxu.clock_mhz
        self.lower_clocks = lower_clocks(hardware.power)

    def wait(self, delay_ps: float) -> simpy.Event:
        return simpy.Timeout(self.env, round(delay_ps))

    def until(self, time_ps: float) -> simpy.Event:
        delay_ps = round(time_ps - self.env.now)
        return simpy.Timeout(self.env, delay_ps if delay_ps > 0 else 0)


def redirect(old: simpy.Event, new: simpy.Event) -> simpy.Event:
    """Makes the processes that wait for one event wait for another instead, and returns that one."""
    new.callbacks, old.callbacks = old.callbacks, []
    return new
