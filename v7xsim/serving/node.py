"""What the engines of one run share: the clock, the links, the books and the node's slow state."""

import copy
from collections.abc import Callable
from functools import cache

import numpy as np

from v7xsim.hardware.fabric.links import Links
from v7xsim.hardware.fabric.network import LinkName
from v7xsim.hardware.fabric.plan import Use
from v7xsim.hardware.simulation import Simulation
from v7xsim.hardware.state import NodeState
from v7xsim.metrics.counters import family, new_counters
from v7xsim.metrics.entries import SAMPLED
from v7xsim.metrics.ledger import Ledger
from v7xsim.metrics.statistics import NODE_GAUGES, TIMELINE_COLUMNS, Books
from v7xsim.runtime.deployment import Deployment
from v7xsim.runtime.program import Program
from v7xsim.serving.clock import Clock
from v7xsim.serving.outages import Outages
from v7xsim.timing.fast import FastTimer
from v7xsim.units import GB, S

TICKS_PER_TIME_CONSTANT = 4
_FEWEST_TICKS = 48  # in each e-fold of a long run
_READINGS_HELD = 512


class Node:
    def __init__(self, deployment: Deployment) -> None:
        self.deployment = deployment
        self.scenario = scenario = deployment.scenario
        self.planner = deployment.planner
        self.env = Clock()
        self.links = Links(self.env)
        self.links_are_shared = False
        self.books = Books(scenario.instruments)
        self.ledgers: list[Ledger] = []
        self.counters = new_counters()  # of what happens outside steps
        self.counters_when_warm = new_counters()
        self.state = NodeState(scenario.hardware)
        self.condition = self.state.condition()
        self.condition_listeners: list[Callable[[], None]] = []
        self.outages = Outages(self.env)
        self.on_signal: Callable[[str], None] = lambda signal: None
        self.peak_queue_depth = 0
        self.peak_temperature_c = self.peak_sensor_c = self.state.temperature_c
        self.peak_power_deviation = 0.0
        self._tick_ps = round(scenario.hardware.thermal.time_constant_s * S / TICKS_PER_TIME_CONSTANT)
        self._ticked_ps, self.next_tick_ps = 0, self._tick_ps
        self._alarm_is_on = False
        self._readings: list[tuple[float, ...]] = []
        self._timers: dict[object, FastTimer] = {}
        self.link_uses = cache(self._link_uses)

    def timer(self, program: Program) -> FastTimer:
        """Stages of one chip use no links, so those with the same layers share their probes."""
        stage = program.stage
        uses_links = len(stage.chips) > 1 or self.scenario.hardware.kv.mirror
        if (
            key := (stage.chips if uses_links else (), stage.layers, stage.is_last, self.condition)
        ) not in self._timers:
            self._timers[key] = FastTimer(program, self.planner, self.condition, self.books.entries)
        return self._timers[key]

    def link_simulation(self) -> Simulation:
        """For a transfer, which counts straight into the node's counters."""
        return Simulation(self.env, self.scenario.hardware, self.condition, counters=self.counters)

    def tick(self) -> None:
        """Turns the work since the last tick into heat. Engines call it between steps, so idle time costs nothing."""
        state, start_ps, now_ps = self.state, self._ticked_ps, self.env.now
        if now_ps > start_ps:
            for ledger in self.ledgers:
                ledger.count()
            array_cycles, mxu_cycles, *others = self.books.activity.tolist()
            self.books.activity[:] = 0
            chips = len(self.deployment.chips)
            work_j = state.work_energy_j(array_cycles, mxu_cycles, sum(others[len(SAMPLED) - 2 :]))
            resyncs = state.resyncs
            state.advance(start_ps, now_ps, work_j / chips)
            self.books.statistics.energy_j += state.power_w * chips * (now_ps - start_ps) / S
            self._read_sensors(start_ps, now_ps)
            if state.resyncs > resyncs:
                self.counters["clock_resyncs"] += state.resyncs - resyncs
                self.on_signal("resync")
        self._ticked_ps, self.next_tick_ps = now_ps, now_ps + self._tick_ps
        self.update_condition()
        if (long_ps := now_ps // _FEWEST_TICKS) > self._tick_ps and self._is_steady_until(now_ps + long_ps):
            self.next_tick_ps = now_ps + long_ps

    def _is_steady_until(self, time_ps: int) -> bool:
        """Whether the condition would last, both at rest and at full load."""
        hardware, seconds = self.scenario.hardware, (time_ps - self._ticked_ps) / S
        rates = hardware.tensorcore.clock_ghz * 1e9, hardware.mxu.clock_mhz * 1e6, hardware.hbm.peak_gb_s * GB
        for work_j in (0.0, self.state.work_energy_j(*rates) * seconds):
            later = copy.copy(self.state)
            later.advance(self._ticked_ps, time_ps, work_j)
            if later.condition() != self.condition:
                return False
        return True

    def update_condition(self) -> None:
        if (condition := self.state.condition()) != self.condition:
            self.condition = condition
            for listener in self.condition_listeners:
                listener()
        if condition.conservative:
            self.on_signal("heat")

    def settle(self) -> None:
        """Brings all books up to now."""
        self.tick()
        self._file_readings()
        for ledger in self.ledgers:
            ledger.settle()
        depths = [timer.prober.peak_queue_depth for timer in self._timers.values()]
        self.peak_queue_depth = max([self.peak_queue_depth, *depths])

    def _read_sensors(self, start_ps: int, now_ps: int) -> None:
        state, power = self.state, self.scenario.hardware.power
        self.peak_temperature_c = max(self.peak_temperature_c, state.temperature_c)
        self.peak_sensor_c = max(self.peak_sensor_c, state.sensor_c)
        deviation = abs(state.power_w / state.predicted_w - 1) if state.predicted_w else 0.0
        self.peak_power_deviation = max(self.peak_power_deviation, deviation)
        was_on, self._alarm_is_on = self._alarm_is_on, power.alarm and deviation > power.alarm_deviation
        if self._alarm_is_on:
            self.counters["power_alarms"] += not was_on
            self.on_signal("power")
        self._readings.append((start_ps, now_ps, state.temperature_c, state.power_w))
        if len(self._readings) >= _READINGS_HELD:
            self._file_readings()

    def _file_readings(self) -> None:
        if self._readings:
            readings = np.array(self._readings, float)
            starts_ps, ends_ps = readings[:, 0], readings[:, 1]
            amounts = readings[:, 2:] * (ends_ps - starts_ps)[:, None]
            self.books.timeline.spread(starts_ps, ends_ps, amounts, TIMELINE_COLUMNS.index(NODE_GAUGES[0]))
            self._readings.clear()

    def _link_uses(self, entry: int) -> list[tuple[LinkName, Use]]:
        counters = self.books.entries.expand([(entry, 1)])
        return [((a, b), Use(ps, counters["link", a, b])) for (a, b), ps in family(counters, "hold").items()]
