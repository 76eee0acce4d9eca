"""An executor for pipelines, which books a step's turns at all stations when the step starts.

Each station serves its steps in order. So while nothing else uses the stations' links and banks, the steps ahead
already decide when a new step will end, and the whole step is one timeout.
"""

from collections.abc import Mapping

import simpy

from v7xsim import units
from v7xsim.hardware.simulation import Process, redirect
from v7xsim.metrics.cost import Cost
from v7xsim.serving.batch import Batch
from v7xsim.serving.executor import Executor, KvTraffic, Step
from v7xsim.serving.health.monitor import Monitor
from v7xsim.serving.overheads import Overheads
from v7xsim.serving.speedups.skipping_clock import SkippingClock
from v7xsim.serving.speedups.stations import Chips, Link, Passage, Station, Turn
from v7xsim.timing.contention.runner import CompetingRunner
from v7xsim.timing.power_limit import Governor
from v7xsim.timing.stage import Stage


class BookedPipeline(Executor):
    """A turn that cannot be foreseen is tried again when it comes, and is then played in the plain way if it must be.

    The steps behind it are booked when it ends. If a transfer starts on a station's links or banks, all turns that have
    not ended are cancelled and booked anew.
    """

    def __init__(
        self,
        env: simpy.Environment,
        stages: list[Stage],
        overheads: Overheads,
        kv_traffic: KvTraffic,
        monitor: Monitor,
        governors: Mapping[Stage, Governor],
        meets_transfers: bool,
    ) -> None:
        super().__init__(env, stages, overheads, kv_traffic)
        assert isinstance(stages[0].runner, CompetingRunner)
        self._first_runner, self._waiting_entry = stages[0].runner, stages[0].waiting_entry
        self._skip_to = env.skip_to if isinstance(env, SkippingClock) else None
        on_transfer = self._book_anew if meets_transfers else None
        self._stations: list[Station] = []
        for stage in stages:
            self._stations += [Chips(stage, on_transfer, monitor, governors.get(stage)), Link(stage, on_transfer)]
        del self._stations[-1]
        self._passages: list[Passage] = []  # in the order in which they started

    def run(self, batch: Batch) -> Step | Process:
        runner, now_ps = self._first_runner, batch.start_ps
        passage = Passage(batch, runner.rare_delays.draw_routing(batch.shape), runner.condition)
        if self._on_start:
            self._announce(batch, passage.shape)
        self._forget_ended(now_ps)
        ahead = self._passages[-1] if self._passages else None
        self._passages.append(passage)
        self._book(passage, len(self._stations) if ahead is None else ahead.booked, now_ps)
        if passage.end_ps is None:
            passage.end = simpy.Event(self._env)
        elif self._skip_to and self._skip_to(passage.end_ps):
            return passage
        else:
            passage.end = simpy.Timeout(self._env, passage.end_ps - now_ps)
        return _wait_for(passage.end, passage)

    def _forget_ended(self, now_ps: float) -> None:
        while self._passages:
            oldest = self._passages[0]
            if oldest.end_ps is None or oldest.end_ps > now_ps:
                return
            del self._passages[0]

    def _book(self, passage: Passage, stations: int, now_ps: float) -> None:
        """Books as many of the first `stations` stations as it can. The step ahead has not yet booked the others."""
        while passage.booked < stations and not passage.is_playing:
            station = self._stations[passage.booked]
            start_ps = max(passage.ready_ps(), station.free_ps)
            turn = station.foresee(passage, start_ps, now_ps)
            if turn is not None:
                self._take(passage, station, turn, start_ps)
            elif start_ps <= now_ps:
                passage.is_playing = True
                self._env.process(self._play(passage, station, start_ps))
            else:
                if start_ps != passage.retry_ps:
                    passage.retry_ps = start_ps
                    simpy.Timeout(self._env, start_ps - now_ps).callbacks.append(self._book_the_rest)
                return
        if passage.booked == len(self._stations):
            self._book_host(passage)

    def _take(self, passage: Passage, station: Station, turn: Turn, start_ps: float) -> None:
        turn.start_ps = start_ps
        turn.end_ps = station.free_ps = start_ps + turn.time_ps
        if passage.booked == len(passage.turns):
            passage.turns.append(turn)
        passage.booked += 1

    def _play(self, passage: Passage, station: Station, start_ps: float) -> Process:
        turn, contentions = passage.next_turn() or Turn(Cost(), 0.0, 0), list(passage.contentions)
        turn.start_ps = start_ps
        yield from station.play(passage, turn, contentions)
        turn.time_ps, passage.contentions, passage.is_playing = self._env.now - start_ps, contentions, False
        self._take(passage, station, turn, start_ps)
        self._book_the_rest()

    def _book_host(self, passage: Passage) -> None:
        """Adds up the step's turns, and books the host's time after the last one. That gives the end of the step."""
        cost, batch, passage.operators_ps = Cost(), passage.batch, 0.0
        passage.host_start_ps = max(passage.ready_ps(), self._ended_ps)
        waited_ps = units.as_float(passage.host_start_ps - batch.start_ps)
        for turn in passage.turns:
            cost.add_cost(turn.cost)
            passage.operators_ps += turn.operators_ps
            waited_ps -= units.as_float(turn.time_ps)
        if waited_ps:
            cost.spend(self._waiting_entry, waited_ps)
        overheads = passage.overheads
        if overheads is None:
            passage.after_idle = batch.start_ps > self._ended_ps
            overheads = passage.overheads = self._overheads.take_cost(batch, cost.time_ps, passage.after_idle)
        else:
            sequences = passage.shape.decodes + len(passage.shape.chunks)
            self._overheads.correct(overheads, sequences, passage.chips_ps, cost.time_ps, passage.after_idle)
        passage.cost, passage.chips_ps = cost, cost.time_ps
        cost.add_cost(overheads)
        self._ended_ps = passage.end_ps = passage.host_start_ps + round(overheads.time_ps + overheads.setup_ps)

    def _book_the_rest(self, _: simpy.Event | None = None) -> None:
        stations, now_ps = len(self._stations), self._env.now
        for passage in self._passages:
            if passage.end_ps is None:
                self._book(passage, stations, now_ps)
                if passage.end_ps is not None:
                    passage.end = redirect(passage.end, simpy.Timeout(self._env, passage.end_ps - now_ps))
            stations = passage.booked

    def _book_anew(self) -> None:
        """Cancels every turn that has not ended, the newest first, and books what can still be foreseen."""
        now_ps = self._env.now
        for passage in reversed(self._passages):
            while passage.booked and passage.ready_ps() > now_ps:
                if passage.end_ps is not None:
                    self._ended_ps, passage.end_ps = passage.host_start_ps, None
                    passage.end = redirect(passage.end, simpy.Event(self._env))
                passage.booked -= 1
                station, turn = self._stations[passage.booked], passage.turns[passage.booked]
                station.free_ps = turn.start_ps
        self._book_the_rest()


def _wait_for(end: simpy.Event, passage: Passage) -> Process:
    yield end
    return passage
