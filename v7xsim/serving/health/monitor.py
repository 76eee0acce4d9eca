"""Follows the slowly changing state of the node during a run.

At each *tick*, the monitor turns the work of the recent steps into power and heat. The result is the node's
*condition*: all the state that a step's time depends on, such as the refresh interval and the link rates.
"""

import copy
import math
from collections.abc import Callable

import simpy

from v7xsim.config.hardware import Hardware
from v7xsim.hardware.power.energy import cycles_and_bytes_j, full_load_w, traffic_energy_j
from v7xsim.hardware.simulation import Condition, Endpoint
from v7xsim.hardware.state import NodeState
from v7xsim.metrics.entries import SAMPLED
from v7xsim.metrics.statistics import TIMELINE_COLUMNS, RunMetrics
from v7xsim.metrics.step_recorder import StepRecorder
from v7xsim.timing.power_limit import Governor
from v7xsim.units import S

TICKS_PER_TIME_CONSTANT = 4
_FEWEST_TICKS = 48  # A long, steady run ticks less often, but at least once in this fraction (1/48) of the time so far.
_TEMPERATURE, _POWER = TIMELINE_COLUMNS.index("temperature_c"), TIMELINE_COLUMNS.index("power_w")


class Monitor:
    def __init__(
        self,
        env: simpy.Environment,
        hardware: Hardware,
        chips: int,
        metrics: RunMetrics,
        share: float = 1.0,
        counts_resyncs: bool = True,
    ) -> None:
        """Follows one zone, whose `chips` are this `share` of the run's. Only one zone counts the clocks' resyncs."""
        self._share, self._counts_resyncs = share, counts_resyncs
        self._env = env
        self._hardware = hardware
        self._chips = chips
        self._metrics = metrics
        self._recorders: list[StepRecorder] = []
        self._governors: list[Governor] = []
        self.state = NodeState(hardware)
        self.condition = self.state.condition()
        self._condition_listeners: list[Callable[[Condition], None]] = []
        self._signal_listeners: list[Callable[[str], None]] = []
        self.peak_temperature_c = self.peak_sensor_c = self.state.temperature_c
        self.peak_power_deviation = self.link_loss = 0.0
        self.worst_link: tuple[Endpoint, Endpoint] | None = None
        self.peak_extra_c: dict[int, float] = {}  # by how much each hot chip has exceeded the others
        self.least_bank_rates: dict[tuple[int, int], float] = {}  # by chip and bank
        self._note_degraded_parts()
        self._tick_ps = round(hardware.thermal.time_constant_s * S / TICKS_PER_TIME_CONSTANT)
        self._ticked_ps: float = 0
        self.next_tick_ps: float = self._tick_ps
        self._alarm_is_on = False
        self._transferred_bytes = 0.0
        self._spare_w = self.state.spare_w()

    def add_recorder(self, recorder: StepRecorder) -> None:
        """The steps that this recorder sees will count towards power and heat."""
        self._recorders.append(recorder)

    def add_governor(self, governor: Governor) -> None:
        """This governor will be told whenever a fault changes the power that is left for work."""
        self._governors.append(governor)

    def subscribe_to_condition(self, listener: Callable[[Condition], None]) -> None:
        self._condition_listeners.append(listener)

    def subscribe_to_signals(self, listener: Callable[[str], None]) -> None:
        self._signal_listeners.append(listener)

    def signal(self, name: str) -> None:
        """Announces something that an operator would notice, such as a power alarm. This is how faults are detected."""
        for listener in self._signal_listeners:
            listener(name)

    def tick(self) -> None:
        """Turns the work since the last tick into heat. Engines call it between steps, so idle time costs nothing."""
        metrics, state, start_ps, now_ps = self._metrics, self.state, self._ticked_ps, self._env.now
        metrics.catch_up()
        if now_ps > start_ps:
            for recorder in self._recorders:
                recorder.flush_counters()
            array_cycles, mxu_cycles, *others, port_bytes, counted_j = metrics.activity.tolist()
            metrics.activity[:] = 0
            # KV transfers count their bytes outside the steps.
            transferred_bytes = metrics.counters.get(("port_bytes",), 0.0) * self._share
            counted_j += traffic_energy_j(self._hardware, port_bytes + transferred_bytes - self._transferred_bytes)
            self._transferred_bytes = transferred_bytes
            hbm_bytes = sum(others[len(SAMPLED) - 2 :])
            work_j = counted_j + cycles_and_bytes_j(self._hardware, array_cycles, mxu_cycles, hbm_bytes)
            resyncs = state.resyncs
            state.advance(start_ps, now_ps, work_j / self._chips)
            metrics.statistics.energy_j_by_side[metrics.side] += state.power_w * self._chips * (now_ps - start_ps) / S
            self._read_sensors(start_ps, now_ps)
            if state.resyncs > resyncs:
                self._metrics.counters["clock_resyncs"] += state.resyncs - resyncs if self._counts_resyncs else 0
                self.signal("resync")
        self._ticked_ps, self.next_tick_ps = now_ps, now_ps + self._tick_ps
        self.update_condition()
        if (long_ps := now_ps // _FEWEST_TICKS) > self._tick_ps and self._is_steady_until(now_ps + long_ps):
            self.next_tick_ps = now_ps + long_ps

    def _is_steady_until(self, time_ps: float) -> bool:
        """Whether the condition would stay the same until that time, both on an idle node and at full load."""
        hardware, seconds = self._hardware, (time_ps - self._ticked_ps) / S
        full_w = min(full_load_w(hardware), hardware.power.limit_w or math.inf)
        for work_j in (0.0, full_w * seconds):
            later = copy.copy(self.state)
            later.advance(self._ticked_ps, time_ps, work_j)
            if later.condition() != self.condition:
                return False
        return True

    def update_condition(self) -> None:
        if self._governors and (spare_w := self.state.spare_w()) != self._spare_w:
            self._spare_w = spare_w
            for governor in self._governors:
                governor.set_spare_w(spare_w)
        if (condition := self.state.condition()) != self.condition:
            self.condition = condition
            self._note_degraded_parts()
            for listener in self._condition_listeners:
                listener(condition)
        if condition.conservative or any(chip.conservative for chip in condition.odd_chips):
            self.signal("heat")

    def flush(self) -> None:
        """Brings the state, and all statistics of steps, up to now."""
        self.tick()
        for recorder in self._recorders:
            recorder.flush()

    def note_link(self, link: tuple[Endpoint, Endpoint], rate: float) -> None:
        """Remembers the worst link of the run. `rate` is the share of the link's bandwidth that is left."""
        if 1 - rate > self.link_loss:
            self.link_loss, self.worst_link = 1 - rate, link

    def _note_degraded_parts(self) -> None:
        for a, b, rate in self.condition.link_rates:
            self.note_link((a, b), rate)
        for chip in self.condition.odd_chips:
            self.peak_extra_c[chip.number] = max(
                self.peak_extra_c.get(chip.number, 0.0), self.state.extra_c(chip.number)
            )
            for bank, rate in enumerate(chip.bank_rates):
                self.least_bank_rates[chip.number, bank] = min(
                    self.least_bank_rates.get((chip.number, bank), 1.0), rate
                )

    def _read_sensors(self, start_ps: float, now_ps: float) -> None:
        state, power = self.state, self._hardware.power
        self.peak_temperature_c = max(self.peak_temperature_c, state.temperature_c)
        self.peak_sensor_c = max(self.peak_sensor_c, state.sensor_c)
        deviation = abs(state.power_w / state.predicted_w - 1) if state.predicted_w else 0.0
        self.peak_power_deviation = max(self.peak_power_deviation, deviation)
        was_on, self._alarm_is_on = self._alarm_is_on, power.alarm and deviation > power.alarm_deviation
        if self._alarm_is_on:
            self._metrics.counters["power_alarms"] += not was_on
            self.signal("power")
        for gauge, value in ((_TEMPERATURE, state.temperature_c), (_POWER, state.power_w)):
            self._metrics.timeline.add(gauge, start_ps, now_ps, value * self._share * (now_ps - start_ps))
