"""A flow: work that keeps some links and banks busy in fixed proportions."""

from collections.abc import Mapping, Sequence
from math import inf
from typing import NamedTuple

import simpy

from v7xsim.hardware.fabric.collectives.plan import Use
from v7xsim.hardware.fabric.graph.network import LinkName
from v7xsim.hardware.hbm.controller import BankRequest


class BankName(NamedTuple):
    """Identifies the bank with one number on all the chips of a group, which use their banks in lock step.

    The number after that of the last bank stands for the limit on the whole chip's bandwidth.
    """

    first_chip: int
    number: int
    kind: str = "bank"  # keeps this tuple from being equal to the name of a link between two chips


Resource = LinkName | BankName


class FlowLoad(NamedTuple):
    """The use that a flow makes of each resource, and the time that it takes when nothing competes with it."""

    uses: Mapping[Resource, Use]
    alone_ps: float
    request: BankRequest | None = None  # how the bank controller sees the flow, if it uses banks

    def scaled(self, share: float) -> "FlowLoad":
        if share == 1:
            return self
        uses = {resource: Use(use.busy_ps * share, use.size_bytes * share) for resource, use in self.uses.items()}
        return FlowLoad(uses, self.alone_ps * share, self.request)

    def beside(self, other: "FlowLoad") -> "FlowLoad":
        """Combines two loads on different resources into one that runs at the pace of the slower."""
        return FlowLoad({**self.uses, **other.uses}, max(self.alone_ps, other.alone_ps), self.request or other.request)


class Phase(NamedTuple):
    """One of the transfers that a step makes again and again, such as the read of a layer's weights."""

    load: FlowLoad
    busy_share: float  # of the step's time, for which this transfer runs if nothing competes with it
    allowed_share: float  # of the step's time, which this transfer can take without delaying the step


class Profile:
    """What the speed of a flow depends on, whatever its size. Flows with the same profile can be treated as one group.

    A profile with `phases` stands for a whole step, which takes turns among those transfers and the gaps between them.
    """

    __slots__ = ("bytes_per_ps", "phases", "request", "shares")

    def __init__(self, load: FlowLoad, phases: Sequence[Phase] = ()) -> None:
        # The share of each resource's time that the flow takes at full speed.
        self.shares = {resource: use.busy_ps / load.alone_ps for resource, use in load.uses.items()}
        self.bytes_per_ps = max((use.size_bytes for use in load.uses.values()), default=0.0) / load.alone_ps or 1.0
        self.request = load.request
        self.phases = [(Profile(phase.load), phase.busy_share, phase.allowed_share) for phase in phases]


class Flow:
    """A load in progress."""

    def __init__(self, load: FlowLoad, alone_ps: float, group: "FlowGroup", done: simpy.Event) -> None:
        """`alone_ps` is this flow's own time, which is not that of the load if the flow is a multiple of it."""
        self.load, self.group, self.start_ps = load, group, group.since_ps
        self.needed_ps = self.start_ps + alone_ps  # when other work begins to wait for this flow
        self.end_ps = group.progress_ps + alone_ps  # the group's progress at which this flow is done
        self.queued_before_ps = group.queued_ps
        self.done = done

    def __lt__(self, other: "Flow") -> bool:
        return self.end_ps < other.end_ps

    def left_ps(self, now_ps: float) -> float:
        """Returns the time that the rest of this flow would take alone."""
        group = self.group
        return self.end_ps - group.progress_ps - group.speed * (now_ps - group.since_ps)


class FlowGroup:
    """The flows in progress that have one profile and one rank at the banks, and therefore one speed.

    That `speed` is 1 when each runs as fast as it would alone, and 0 when they are stopped. The group keeps one count
    of progress for all its flows, so a change of speed costs the same however many there are.
    """

    def __init__(self, load: FlowLoad, profile: Profile | None, rank: float, now_ps: float) -> None:
        """`load` is that of the first flow."""
        self.load, self.profile, self.rank = load, profile, rank
        self.mask = 0  # its resources, which the fluid fills in once other flows are in progress too
        self.flows: list[Flow] = []  # a heap, with the flow that will end first on top
        self.progress_ps, self.since_ps, self.speed = 0.0, now_ps, 0.0
        # The speed that the banks' queues cost each flow now, and the time that they have cost so far.
        self.lost_to_banks = self.queued_ps = 0.0
        self.timer: simpy.Event | None = None

    def catch_up(self, now_ps: float) -> None:
        """Accounts for the progress that the flows have made since the last call."""
        passed_ps, self.since_ps = now_ps - self.since_ps, now_ps
        self.progress_ps += self.speed * passed_ps
        self.queued_ps += self.lost_to_banks * passed_ps

    def next_end_in_ps(self) -> float:
        """Returns the time from the last `catch_up` to the end of the first flow, if the speed stays as it is."""
        first = self.flows[0]
        return max((first.end_ps - self.progress_ps) / self.speed, 0.0) if self.speed else inf
