"""The stations of a booked pipeline: each stage's chips, and each link from a stage to the next.

A station serves one step at a time, in the order in which the steps started. `booked_pipeline.py` takes steps through
them.
"""

from collections.abc import Callable

import simpy

from v7xsim import units
from v7xsim.hardware.simulation import Condition, Process
from v7xsim.metrics.cost import Cost
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.serving.batch import Batch
from v7xsim.serving.executor import Step
from v7xsim.serving.health.monitor import Monitor
from v7xsim.timing.contention.runner import CompetingRunner
from v7xsim.timing.power_limit import Governor
from v7xsim.timing.sharing import Contention, Footprint
from v7xsim.timing.stage import Stage


class Turn:
    """One step's use of one station."""

    def __init__(self, cost: Cost, operators_ps: float, time_ps: float) -> None:
        self.cost, self.operators_ps, self.time_ps = cost, operators_ps, time_ps
        self.start_ps: float = 0
        self.end_ps: float = 0


class Passage(Step):
    """A step on its way through the stations."""

    def __init__(self, batch: Batch, shape: BatchShape, condition: Condition) -> None:
        self.shape, self.condition, self.contentions = shape, condition, ()
        self.batch, self.tokens = batch, shape.tokens
        # The first `booked` turns have their times. The others were cancelled, and are kept for their random draws.
        self.turns: list[Turn] = []
        self.booked = 0
        self.is_playing = False  # whether it is going through the next station in the plain way
        self.retry_ps: float | None = None  # when it will try again to book that station
        self.overheads: Cost | None = None  # what the host adds after the last station
        self.chips_ps, self.after_idle = 0.0, False  # what those overheads were worked out for
        self.host_start_ps: float = 0
        self.end_ps: float | None = None  # until all of it is booked
        self.end: simpy.Event  # what the request loop waits for

    def ready_ps(self) -> float:
        """Returns the time at which it arrives at the first station that it has not booked."""
        if not self.booked:
            return self.batch.start_ps
        last = self.turns[self.booked - 1]
        return last.end_ps

    def next_turn(self) -> Turn | None:
        """Returns its turn at that station, if it has had a booking there that was cancelled."""
        return self.turns[self.booked] if self.booked < len(self.turns) else None


class Station:
    def __init__(self, stage: Stage, on_transfer: Callable[[], None] | None) -> None:
        """`on_transfer` is called when a transfer starts on this station's links or banks. It is None if none can."""
        self._stage = stage
        self._on_transfer = on_transfer
        self._watched: Footprint | None = None
        self.free_ps: float = 0  # the time until which it is booked

    def foresee(self, passage: Passage, start_ps: float, now_ps: float) -> Turn | None:
        """Returns the step's turn here, or None if its time cannot be known now."""
        raise NotImplementedError

    def play(self, passage: Passage, turn: Turn, contentions: list[Contention]) -> Process:
        """Runs the turn in the plain way, and fills in its cost."""
        raise NotImplementedError

    def _watch(self, footprint: Footprint) -> None:
        if footprint is not self._watched:
            self._watched = footprint
            if self._on_transfer and self._on_transfer not in footprint.transfer_listeners:
                footprint.transfer_listeners.append(self._on_transfer)


class Chips(Station):
    def __init__(
        self, stage: Stage, on_transfer: Callable[[], None] | None, monitor: Monitor, governor: Governor | None
    ) -> None:
        super().__init__(stage, on_transfer)
        assert isinstance(stage.runner, CompetingRunner)
        self._runner, self._rare_delays = stage.runner, stage.runner.rare_delays
        self._monitor = monitor
        self._governor = governor

    def foresee(self, passage: Passage, start_ps: float, now_ps: float) -> Turn | None:
        runner, governor, turn = self._runner, self._governor, passage.next_turn()
        if runner.footprint is not None:
            self._watch(runner.footprint)
            if runner.footprint.has_transfers() and (turn is None or now_ps < start_ps + round(turn.operators_ps)):
                return None
        if turn is not None:
            return turn
        is_ahead, copies = start_ps > now_ps, passage.batch.copies
        if (is_ahead and start_ps >= self._known_until_ps()) or (
            copies and runner.must_simulate(copies, passage.shape)
        ):
            return None
        step_cost = runner.step_cost
        cost = step_cost.cost(passage.shape)
        operators_ps = cost.time_ps
        if governor is not None:
            # The clock of a step that is over the limit depends on its start, which a transfer may still delay.
            if is_ahead and self._on_transfer is not None and governor.is_over_limit(cost):
                return None
            governor.booked_start_ps = units.as_float(start_ps)
        self._rare_delays.add_to(cost)
        return Turn(cost, operators_ps, round(cost.time_ps))

    def _known_until_ps(self) -> float:
        """Returns the time at which the hardware's condition, or the mean wait for links, may next change."""
        link_wait, next_tick_ps = self._rare_delays.link_wait, self._monitor.next_tick_ps
        return next_tick_ps if link_wait is None else min(next_tick_ps, link_wait.waits.next_update_ps)

    def play(self, passage: Passage, turn: Turn, contentions: list[Contention]) -> Process:
        shape, cost = passage.shape, turn.cost
        if turn.time_ps:  # It was booked, and may have begun.
            step = self._runner.begin_shared(shape, cost, turn.start_ps, turn.operators_ps, False)
            yield from self._runner.finish_shared(step, contentions)
        else:
            turn.operators_ps = yield from self._stage.use_chips(shape, cost, contentions, passage.batch.copies)


class Link(Station):
    def foresee(self, passage: Passage, start_ps: float, now_ps: float) -> Turn | None:
        send, turn = self._stage.sends[passage.tokens], passage.next_turn()
        if send.load is not None and start_ps >= now_ps:  # A send that has begun alone also ends alone.
            self._watch(send.load.footprint)
            if self._stage.competes(send, _operators_ps(passage)):
                return None
        return Turn(send.cost, 0.0, send.alone_ps) if turn is None else turn

    def play(self, passage: Passage, turn: Turn, contentions: list[Contention]) -> Process:
        turn.cost = Cost()
        return self._stage.use_link(self._stage.sends[passage.tokens], _operators_ps(passage), turn.cost, contentions)


def _operators_ps(passage: Passage) -> float:
    """Returns the time of the step's operators on the stage that it has just left."""
    last = passage.turns[passage.booked - 1]
    return last.operators_ps
