"""Finds out which steps and transfers compete for a link or a bank, and lets them share its bandwidth.

The sharing itself is done by the *fluid* (`hardware/fluid.py`), which divides each resource's bandwidth among the
*flows* that use it. A transfer is one flow. A fast step becomes flows only while it has a *rival*, which is other work
that could delay it noticeably (see `contention/step.py`).
"""

from collections import defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

import simpy

from v7xsim.hardware.flow import Flow, FlowLoad, Profile, Resource
from v7xsim.hardware.fluid import Fluid
from v7xsim.hardware.simulation import Condition, Process
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.runtime.program import Program

NEGLIGIBLE = 0.01  # A step ignores other work until all of it together could delay the step by this share of its time.


class StageTask(NamedTuple):
    """One step on one stage, described well enough to simulate it again."""

    program: Program
    condition: Condition
    shape: BatchShape
    shares_banks: bool


Task = StageTask | FlowLoad


class Contention(NamedTuple):
    """A record of a task that had rivals. It holds all that `--verify` needs to replay the task at event level."""

    task: Task
    alone_ps: float
    time_ps: float
    rivals: list[tuple[float, Task]]  # each with its start time, relative to this task's start


class Footprint:
    """A set of links and banks, and the work that is in progress on exactly that set.

    *Background* work is a transfer that belongs to no step. Any amount of it can back up, so it is never listed as the
    rival of other work. It is always a rival of the steps that it touches, and has no need to meet its own kind.
    """

    def __init__(self, is_background: bool, stage: int | None) -> None:
        self.is_background, self.stage = is_background, stage
        self.overlapping: list[Footprint] = []  # the footprints whose work this one's work has to meet
        self.works: dict[SharedWork, None] = {}
        # A speed-up may run a step here without making it a `SharedWork`. It then sets this function, which must make
        # up for that. It is called just before other work starts on any of these resources.
        self.wake_sleeper: Callable[[], None] | None = None
        # These are called just after a transfer has started on any of these resources.
        self.transfer_listeners: list[Callable[[], None]] = []

    def is_free(self) -> bool:
        """Whether nothing uses any of these resources at the moment."""
        for other in self.overlapping:  # noqa: SIM110 (a generator would be slower)
            if other.works or other.wake_sleeper:
                return False
        return True

    def has_transfers(self) -> bool:
        """Whether a transfer uses any of these resources at the moment."""
        for other in self.overlapping:  # noqa: SIM110
            if other.stage is None and other.works:
                return True
        return False


class PlannedLoad(NamedTuple):
    """A transfer's load, with what `Sharing` has worked out about it. It can be used for any number of transfers."""

    load: FlowLoad
    profile: Profile | None  # None if the transfer takes no time
    footprint: Footprint


class SharedWork:
    """A step or a transfer that is in progress on resources that other work may use."""

    def __init__(
        self, env: simpy.Environment, footprint: Footprint, start_ps: float, alone_ps: float, step_ps: float
    ) -> None:
        """`step_ps` is the time of the step that this work belongs to, or 0 if it can ignore no delay."""
        self._env = env
        self.footprint, self.start_ps, self.alone_ps = footprint, start_ps, alone_ps
        self.tolerated_ps = NEGLIGIBLE * step_ps  # how much more delay it can ignore
        self.rivals: set[SharedWork] = set()  # without the background work
        self.met: list[tuple[float, Task]] = []  # only if `Sharing` records contentions

    def meet(self, rival: "SharedWork") -> None:
        """Notes a new rival."""
        if not rival.footprint.is_background:
            self.rivals.add(rival)

    def has_rivals(self) -> bool:
        if self.rivals:
            return True
        for other in self.footprint.overlapping:  # noqa: SIM110 (a generator would be slower)
            if other.is_background and other.works:
                return True
        return False

    def most_delay_ps(self, other: "SharedWork") -> float:
        """Two tasks cannot delay each other for longer than the less busy one uses their common resources."""
        return min(self.alone_ps, other.alone_ps)

    def task(self) -> Task:
        raise NotImplementedError

    def done_ps(self) -> float:
        """Returns its progress, as the time that it would have needed to get this far alone."""
        raise NotImplementedError

    def play(self, fluid: Fluid) -> Process:
        """Does the work, and ends when it is done."""
        raise NotImplementedError


class Transfer(SharedWork):
    """A movement of bytes, which is one flow in the fluid. It is `scale` times as large as the planned one."""

    def __init__(self, env: simpy.Environment, planned: PlannedLoad, scale: float = 1.0, step_ps: float = 0.0) -> None:
        self.load, self._profile, footprint = planned
        SharedWork.__init__(self, env, footprint, env.now, self.load.alone_ps * scale, step_ps)
        self._scale = scale
        self._flow: Flow | None = None

    def task(self) -> FlowLoad:
        uses, alone_ps, request = self.load.scaled(self._scale)
        return FlowLoad(uses, alone_ps, request and request._replace(size_bytes=request.size_bytes * self._scale))

    def done_ps(self) -> float:
        return self.alone_ps - self._flow.left_ps(self._env.now) if self._flow else 0.0

    def play(self, fluid: Fluid) -> Process:
        if self.alone_ps:
            self._flow = fluid.start(self.load, self._profile, self._scale)
            yield self._flow.done


class Sharing:
    """Keeps track of the work in progress on each link and bank."""

    def __init__(self, env: simpy.Environment, fluid: Fluid, records_contentions: bool, stages_meet: bool) -> None:
        """Without `stages_meet`, the steps of different stages are never rivals, as they get a mean wait instead."""
        self._env = env
        self.fluid = fluid
        self._records_contentions = records_contentions
        self._stages_meet = stages_meet
        self._footprints: dict[tuple[frozenset[Resource], bool, int | None], Footprint] = {}
        self._footprints_on: dict[Resource, list[Footprint]] = defaultdict(list)

    def footprint(
        self, resources: Collection[Resource], is_background: bool = False, stage: int | None = None
    ) -> Footprint:
        """`stage` is the first chip of the stage whose steps use these resources, or None for transfers."""
        key = frozenset(resources), is_background, stage
        if key not in self._footprints:
            new = self._footprints[key] = Footprint(is_background, stage)
            for resource in resources:
                self._footprints_on[resource].append(new)
            for other in dict.fromkeys(each for resource in resources for each in self._footprints_on[resource]):
                are_two_stages = stage is not None and other.stage not in (None, stage)
                if not (is_background and other.is_background) and (self._stages_meet or not are_two_stages):
                    new.overlapping.append(other)
                    if other is not new:
                        other.overlapping.append(new)
        return self._footprints[key]

    def plan(self, load: FlowLoad, is_background: bool) -> PlannedLoad:
        profile = self.fluid.profile_of(load) if load.alone_ps else None
        return PlannedLoad(load, profile, self.footprint(load.uses, is_background))

    def run(self, work: SharedWork, contentions: list[Contention]) -> Process:
        """Does the work among all other work in progress. If rivals could have delayed it, appends to `contentions`."""
        self.enter(work)
        return self.play(work, contentions)

    def enter(self, work: SharedWork) -> None:
        """The first half of `run`, which introduces the work and its rivals to each other."""
        own = work.footprint
        for footprint in own.overlapping:
            if footprint.wake_sleeper:
                footprint.wake_sleeper()
            for other in footprint.works:
                if _are_rivals(work, other):
                    if not own.is_background:
                        self._introduce(work, other)
                    if not footprint.is_background:
                        self._introduce(other, work)
                    elif work.tolerated_ps < 0 and not self._records_contentions:
                        break
        own.works[work] = None
        if own.stage is None:
            for footprint in own.overlapping:
                for listener in footprint.transfer_listeners:
                    listener()

    def _introduce(self, work: SharedWork, rival: SharedWork) -> None:
        work.meet(rival)
        if self._records_contentions:
            work.met.append((self._env.now - work.start_ps - rival.done_ps(), rival.task()))

    def play(self, work: SharedWork, contentions: list[Contention]) -> Process:
        """The second half of `run`."""
        yield from work.play(self.fluid)
        del work.footprint.works[work]
        for rival in work.rivals:
            rival.rivals.remove(work)
        if work.met and work.tolerated_ps < 0:
            contentions.append(Contention(work.task(), work.alone_ps, self._env.now - work.start_ps, work.met))


def _are_rivals(first: SharedWork, second: SharedWork) -> bool:
    """Charges both with the most that they could delay each other, and says whether either can no longer ignore it."""
    delay_ps = first.most_delay_ps(second)
    first.tolerated_ps -= delay_ps
    second.tolerated_ps -= delay_ps
    return min(first.tolerated_ps, second.tolerated_ps) < 0
