"""The executor takes a batch through an engine's pipeline stages, and so finds the time and the cost of its step."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import simpy

from v7xsim.hardware.simulation import Condition, Process
from v7xsim.metrics.cost import Cost
from v7xsim.metrics.step_recorder import StepRecorder
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.serving.batch import Batch
from v7xsim.serving.kv.policy import KvPolicy
from v7xsim.serving.kv.tier_links import StepWaits
from v7xsim.serving.overheads import Overheads
from v7xsim.timing.sharing import Contention
from v7xsim.timing.stage import Stage
from v7xsim.timing.turns import Turns

# A function that is given a batch as it starts, and the expected time of its step in ps.
StepListener = Callable[[Batch, float], None]
ReadRemoteKv = Callable[[Batch, Cost, list[Contention]], Process]


class KvTraffic(NamedTuple):
    """The KV transfers that are tied to an engine's steps. A plain deployment has none."""

    tier_waits: StepWaits | None  # Waits for KV that goes to or comes from host memory and storage.
    read_remote_kv: ReadRemoteKv | None  # In a decode group, reads the KV of prompts that stayed on other chips.
    on_start: Sequence[StepListener]  # In a prefill group, starts to send KV layer by layer.


class Step:
    """The outcome of running one batch."""

    def __init__(
        self,
        shape: BatchShape,
        condition: Condition,
        cost: Cost,
        operators_ps: float,
        contentions: Sequence[Contention],
    ) -> None:
        self.shape = shape
        self.condition = condition
        self.cost = cost
        self.operators_ps = operators_ps  # the part of the cost's time that the model's operators took
        self.contentions = contentions

    def record(self, recorder: StepRecorder, batch: Batch, end_ps: float) -> None:
        recorder.step(batch.start_ps, end_ps, self.shape.decodes, batch.gained_tokens, self.cost)

    def report_kv_reads(self, policy: KvPolicy, batch: Batch) -> None:
        policy.note_decode_step(batch.shape.kv_tokens, self.cost.time_ps)


class Executor:
    def __init__(
        self, env: simpy.Environment, stages: list[Stage], overheads: Overheads, kv_traffic: KvTraffic
    ) -> None:
        self._env = env
        self._stages = stages
        self._overheads = overheads
        self._tier_waits, self._read_remote_kv, self._on_start = kv_traffic
        self._host = Turns(env)
        self._ended_ps: float = -1

    def run(self, batch: Batch) -> Step | Process:
        """Returns the process of the batch's step, which the caller runs at once. That process returns the `Step`.

        A speed-up may instead move the clock to the step's end, and return the `Step` itself.
        """
        return self._pass_through_stages(batch)

    def interrupt(self) -> None:
        """The engine calls this when a request arrives. Only an executor that runs many steps at once has to react."""

    def _announce(self, batch: Batch, shape: BatchShape) -> None:
        expected_ps = sum([stage.runner.step_cost.cost(shape).time_ps for stage in self._stages])
        for listener in self._on_start:
            listener(batch, expected_ps)

    def _pass_through_stages(self, batch: Batch) -> Process:
        cost, operators_ps = Cost(), 0.0
        contentions: list[Contention] = []
        shape, condition = self._stages[0].draw_routing(batch.shape), self._stages[0].condition
        background_copies = batch.copies if self._overheads.copies_in_background else None

        # Before the operators run, start or wait for the KV transfers that this step is tied to.
        if self._on_start:
            self._announce(batch, shape)
        if self._read_remote_kv:
            yield from self._read_remote_kv(batch, cost, contentions)
        fetches = (yield from self._tier_waits.before(cost)) if self._tier_waits else None

        for stage in self._stages:
            operators_ps += yield from stage.run(shape, cost, contentions, background_copies)

        # After the operators, wait for KV that is still on its way, for resized KV buffers, and for the host.
        if self._tier_waits and fetches:
            yield from self._tier_waits.after(fetches, cost)
        if batch.copies and not background_copies:
            yield from self._stages[-1].copy(batch.copies, cost)
        if batch.copies and batch.copies.resizes:
            yield from self._stages[-1].runner.swap_pointers(batch.copies.resizes, cost)
        if turn := self._host.take():
            yield from self._stages[-1].queue_for(turn, cost)
        chips_ps = cost.time_ps
        self._overheads.add_to(cost, batch, after_idle=batch.start_ps > self._ended_ps)
        if overheads_ps := round(cost.time_ps - chips_ps + cost.setup_ps):
            yield simpy.Timeout(self._env, overheads_ps)
        self._host.give_back()
        self._ended_ps = self._env.now
        return Step(shape, condition, cost, operators_ps, contentions)
