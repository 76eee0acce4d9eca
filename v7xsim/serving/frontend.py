"""Where requests arrive: it turns away the impossible, routes the rest, and watches the backlog."""

from collections.abc import Callable

import numpy as np
import simpy

from v7xsim.hardware.simulation import Process
from v7xsim.runtime.request import Request
from v7xsim.serving.engine import Engine
from v7xsim.serving.node import Node
from v7xsim.serving.outcomes import Outcomes
from v7xsim.units import S
from v7xsim.workload.arrivals import Load
from v7xsim.workload.request import Arrival

_BACKLOG_SAMPLES = 4096
_MOST_REFUSALS = 1000
_REPORTS = 1000
# Overload is a backlog that rises from each quarter of the arrivals to the next, by this share of them in all,
# or one that ends at the larger share.
_STEADY_GROWTH, _FINAL_BACKLOG, _FEWEST = 0.02, 0.2, 4
# A prefix-aware router gives up a hit when that replica has this many more requests than the emptiest.
_IMBALANCE = 8


class Frontend:
    def __init__(
        self, node: Node, load: Load, replicas: list[list[Engine]], engines: list[Engine], outcomes: Outcomes
    ) -> None:
        """`replicas` holds the engines that take new requests: one for each micro-batch."""
        self._node = node
        self._env = node.env
        self._load = load
        self._replicas = replicas
        self._engines = engines
        self._outcomes = outcomes
        self._max_context = node.deployment.shape.max_context
        self._caches = list({engine.instance.replica.role: engine.kv for engine in engines}.values())
        self._routing = node.scenario.parallel.routing
        self.arrived = 0
        self.all_ended = self._env.event()
        self.on_progress: Callable[[int, int], None] | None = None
        self._next_report = 0
        self._more_will_come = True
        self._free_seats = 0
        self._seat_freed = self._env.event()
        self._backlogs: list[int] = []
        self._backlog_stride = 1
        outcomes.on_end = self._on_end
        self._env.process(self._keep_seats_filled(load.concurrency) if load.concurrency else self._follow_the_clock())

    @property
    def overloaded(self) -> bool | None:
        if self._load.concurrency:
            return None
        if len(self._backlogs) < 2 * _FEWEST:
            return False
        quarters = [part.mean() for part in np.array_split(np.array(self._backlogs), 4)]
        grew = all(np.diff(quarters) > 0) and quarters[-1] - quarters[0] > max(_STEADY_GROWTH * self.arrived, _FEWEST)
        return bool(grew or self._backlogs[-1] > max(_FINAL_BACKLOG * self.arrived, 2 * _FEWEST))

    def _follow_the_clock(self) -> Process:
        env = self._env
        for arrival in self._load.arrivals:
            if (wait_ps := arrival.time_ps - env.now) > 0:
                yield simpy.Timeout(env, wait_ps)
            if self.arrived % self._backlog_stride == 0:
                self._sample_backlog()
            self._take(arrival)
        self._close()

    def _keep_seats_filled(self, seats: int) -> Process:
        self._free_seats, duration_s = seats, self._node.scenario.workload.duration_s
        at_once, last_ps = 0, 0.0
        for arrival in self._load.arrivals:
            if not self._free_seats:
                self._seat_freed = self._env.event()
                yield self._seat_freed
            # A refusal takes no time, so a loop in which nothing else happens would never reach its end.
            at_once = at_once + 1 if self._env.now == last_ps else 0
            last_ps = self._env.now
            if duration_s and (last_ps >= duration_s * S or at_once >= seats + _MOST_REFUSALS):
                break
            self._free_seats -= 1
            self._take(arrival)
        self._close()

    def _close(self) -> None:
        self._more_will_come = False
        self._end_if_done()

    def _on_end(self) -> None:
        if self._load.concurrency:
            self._free_seats += 1
            if not self._seat_freed.triggered:
                self._seat_freed.succeed()
        if self.on_progress and (ended := self._outcomes.ended) >= self._next_report:
            expected = max(self._load.expected_count, self.arrived)
            self._next_report = min(ended + 1 + expected // _REPORTS, self._load.expected_count)
            self.on_progress(ended, expected)
        if not self._more_will_come:
            self._end_if_done()

    def _end_if_done(self) -> None:
        if self._outcomes.ended == self.arrived:
            self.all_ended.succeed()

    def _take(self, arrival: Arrival) -> None:
        request = Request(self.arrived, arrival, self._env.now)
        self.arrived += 1
        if request.prompt_tokens + request.output_tokens > self._max_context:
            self._outcomes.reject(request, f"it exceeds the model's context of {self._max_context:,} tokens")
            return
        for cache in self._caches:
            if not cache.can_ever_hold(request):
                self._outcomes.reject(request, cache.refusal())
                return
        (self._engines[0] if len(self._engines) == 1 else self._route(request)).submit(request)

    def _route(self, request: Request) -> Engine:
        if self._routing == "round-robin":
            return min(self._replicas[request.number % len(self._replicas)], key=_load_of)
        emptiest = min(min(self._replicas, key=lambda lanes: sum(map(_load_of, lanes))), key=_load_of)
        if self._routing == "least-loaded":
            return emptiest
        near = [
            engine
            for lanes in self._replicas
            for engine in lanes
            if _load_of(engine) <= _load_of(emptiest) + _IMBALANCE
        ]
        return max(near, key=lambda engine: (_cached_tokens(engine, request), -_load_of(engine)))

    def _sample_backlog(self) -> None:
        # Requests that timed out still count: they are demand that the node did not meet.
        backlog = self._outcomes.timed_out
        for engine in self._engines:
            backlog += engine.bench.waiting.length
        self._backlogs.append(backlog)
        if len(self._backlogs) >= _BACKLOG_SAMPLES:
            del self._backlogs[1::2]
            self._backlog_stride *= 2


def _load_of(engine: Engine) -> int:
    return engine.bench.load


def _cached_tokens(engine: Engine, request: Request) -> int:
    return engine.bench.prefix.matched_tokens(request) if engine.bench.prefix else 0
