"""What all components of one simulation share."""

from collections.abc import Collection, Generator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import simpy

from v7xsim.config.hardware import Hardware
from v7xsim.metrics.counters import Counters, new_counters
from v7xsim.metrics.recorder import Recorder
from v7xsim.randomness import Random
from v7xsim.units import US

Process = Generator[simpy.Event, Any, Any]
Endpoint = int | str


class OddChip(NamedTuple):
    """A chip whose state is not that of the others."""

    number: int
    refresh_window_ms: float
    offset_cycles: int
    offset_missed: bool
    conservative: bool
    bank_rates: tuple[float, ...]  # share that is left of each bank's rate, and of the chip's cap


class Condition(NamedTuple):
    """The state of the hardware that timing depends on, in steps coarse enough to recur."""

    refresh_window_ms: float
    offset_cycles: int
    offset_missed: bool = False
    conservative: bool = False
    remap_out_of_range: bool = False
    link_rates: tuple[tuple[Endpoint, Endpoint, float], ...] = ()  # share that is left; 0 when cut
    odd_chips: tuple[OddChip, ...] = ()

    def of(self, chips: Collection[int]) -> "Condition":
        """For a group, which starts each descriptor together: on the offset of its hottest chip."""
        if not self.odd_chips:
            return self
        odd = tuple(chip for chip in self.odd_chips if chip.number in chips)
        return self._replace(
            offset_cycles=max([self.offset_cycles, *(chip.offset_cycles for chip in odd)]),
            offset_missed=self.offset_missed or any(chip.offset_missed for chip in odd),
            conservative=self.conservative or any(chip.conservative for chip in odd),
            odd_chips=odd,
        )

    def slowest_rate(self, chips: Collection[int], bank: int) -> float:
        return min((chip.bank_rates[bank] for chip in self.odd_chips if chip.number in chips), default=1.0)


@dataclass
class Simulation:
    env: simpy.Environment
    hardware: Hardware
    condition: Condition
    random: Random | None = None  # without it nothing is drawn, as in a probe
    recorder: Recorder | None = None
    error_scale: float = 1.0
    counters: Counters = field(default_factory=new_counters)
    peak_queue_depth: int = 0

    def __post_init__(self) -> None:
        self.cycle_ps = US / self.hardware.mxu.clock_mhz

    def wait(self, delay_ps: float) -> simpy.Event:
        return simpy.Timeout(self.env, round(delay_ps))

    def until(self, time_ps: float) -> simpy.Event:
        delay_ps = round(time_ps - self.env.now)
        return simpy.Timeout(self.env, delay_ps if delay_ps > 0 else 0)
