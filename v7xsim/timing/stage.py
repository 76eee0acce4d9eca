"""A pipeline stage during a run. This is the part that is the same at both resolutions."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import simpy

from v7xsim.hardware.fabric.routing.links import on_links
from v7xsim.hardware.simulation import Condition, Process
from v7xsim.memo import Memo
from v7xsim.metrics.cost import Cost
from v7xsim.metrics.packing import term
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.runtime.program import Program
from v7xsim.timing.sharing import NEGLIGIBLE, Contention, PlannedLoad, Transfer
from v7xsim.timing.step_cost import RunContext, StepRunner
from v7xsim.timing.transfers import KvCopies, activations, within_chips
from v7xsim.timing.turns import Turns

CompetingSends = Literal["none", "some", "all"]
_SHORT_SEND = NEGLIGIBLE  # as a share of a step; sharing a link with one rival at most doubles a send
_SENDING = "time", "send", "collectives"


@dataclass
class Send:
    """The send of one step's activations to the next stage."""

    alone_ps: int  # its time on idle links, including `latency_ps`
    cost: Cost  # on idle links
    latency_ps: int
    load: PlannedLoad | None  # None if sends do not compete


class Stage:
    """Runs one batch at a time on its chips, and then sends the activations to the next stage."""

    def __init__(
        self,
        context: RunContext,
        program: Program,
        next_program: Program | None,
        runner: StepRunner,
        condition: Condition,
        draw_routing: Callable[[BatchShape], BatchShape],
        competing_sends: CompetingSends,
    ) -> None:
        """`draw_routing` returns a step's shape with a random expert routing filled in.

        `competing_sends` says which sends to the next stage share their links with other traffic. "some" are those that
        are long, or that find a transfer on their links. Any other send takes the time that it would on idle links.
        """
        self._env, self._planner, self._sharing, self._entries = context
        self._program, self._next_program = program, next_program
        self.runner = runner
        self.condition = condition
        self.draw_routing = draw_routing
        self._chips, self._sender = Turns(self._env), Turns(self._env)
        self._competing_sends = competing_sends
        self.waiting_entry = self._entries.unit(("time", "pipeline_wait", "queueing"))
        self._sending_entry = self._entries.unit(_SENDING)
        self.sends = Memo(self._plan_send, limit=math.inf)  # by the number of tokens

    @property
    def peak_queue_depth(self) -> int:
        return self.runner.peak_queue_depth

    def set_condition(self, condition: Condition) -> None:
        if condition.link_rates != self.condition.link_rates:
            self.sends.clear()
        self.condition = condition
        self.runner.set_condition(condition)

    def run(self, shape: BatchShape, cost: Cost, contentions: list[Contention], copies: KvCopies | None) -> Process:
        """Takes one step through this stage, and adds what it spends to `cost`. Returns the operators' time."""
        if turn := self._chips.take():
            yield from self.queue_for(turn, cost)
        operators_ps = yield from self.use_chips(shape, cost, contentions, copies)
        self._chips.give_back()
        if self._next_program:
            if turn := self._sender.take():
                yield from self.queue_for(turn, cost)
            yield from self.use_link(self.sends[shape.tokens], operators_ps, cost, contentions)
            self._sender.give_back()
        return operators_ps

    def use_chips(
        self, shape: BatchShape, cost: Cost, contentions: list[Contention], copies: KvCopies | None
    ) -> Process:
        """Runs the operators of a step whose turn has come, and returns their time.

        The `copies` run in the background, and the chips stay busy until they have ended.
        """
        copying = self._start_copies(copies) if copies and self.runner.must_simulate(copies, shape) else None
        operators_ps = yield from self.runner.run(shape, cost, contentions, has_copies=copying is not None)
        if copying:
            yield from self._wait_for_copies(copying, cost)
        return operators_ps

    def use_link(self, send: Send, step_ps: float, cost: Cost, contentions: list[Contention]) -> Process:
        """Sends the activations of a step whose turn has come. Its operators took `step_ps` on this stage."""
        start_ps = self._env.now
        if send.load and self.competes(send, step_ps):
            yield from self._sharing.run(Transfer(self._env, send.load, 1.0, step_ps), contentions)
            yield simpy.Timeout(self._env, send.latency_ps)
        else:
            yield simpy.Timeout(self._env, send.alone_ps)
        cost.add_cost(send.cost)
        if waited_ps := self._env.now - start_ps - send.alone_ps:
            cost.spend(self._sending_entry, waited_ps)

    def competes(self, send: Send, step_ps: float) -> bool:
        """Whether a send that starts now shares its links with other traffic as a flow."""
        if not send.load:
            return False
        is_long = send.alone_ps - send.latency_ps > _SHORT_SEND * step_ps
        return is_long or self._competing_sends == "all" or send.load.footprint.has_transfers()

    def copy(self, copies: KvCopies, cost: Cost) -> Process:
        """Runs KV copies after the step's operators, and not in the background."""
        return self._wait_for_copies(self._start_copies(copies), cost)

    def queue_for(self, turn: simpy.Event, cost: Cost) -> Process:
        """Waits for a turn, and records the wait in `cost` as queueing."""
        start_ps = self._env.now
        yield turn
        cost.spend(self.waiting_entry, self._env.now - start_ps)

    def _plan_send(self, tokens: int) -> Send:
        assert self._next_program
        schedule, counters = activations(self._planner, self.condition, self._program, self._next_program, tokens)
        load = self._sharing.plan(on_links(schedule), is_background=False) if self._competing_sends != "none" else None
        latency_ps = round(schedule.latency_ps)
        counters[_SENDING] = alone_ps = round(schedule.busy_ps) + latency_ps
        return Send(alone_ps, Cost(term(self._entries.add(counters), 1), alone_ps), latency_ps, load)

    def _start_copies(self, copies: KvCopies) -> simpy.Event:
        planned = self._sharing.plan(within_chips(self._program, self.condition, copies), is_background=True)
        return self._env.process(self._sharing.run(Transfer(self._env, planned), []))

    def _wait_for_copies(self, copying: simpy.Event, cost: Cost) -> Process:
        start_ps = self._env.now
        yield copying
        if waited_ps := self._env.now - start_ps:
            cost.spend(self._entries.unit(("time", "kv_resize", "kv_copies")), waited_ps)
