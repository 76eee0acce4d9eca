"""Links and banks as a fluid: flows that meet on one share it by max-min fairness."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import simpy

from v7xsim.hardware.fabric.network import LinkName
from v7xsim.hardware.fabric.plan import Use


class BankName(NamedTuple):
    """One bank on every chip of a group, since they work in step. The number after the last bank is the chip's cap."""

    first_chip: int
    number: int
    kind: str = "bank"  # tells it from the link between two chips of those numbers


Resource = LinkName | BankName
Uses = Mapping[LinkName, Use] | Mapping[BankName, Use] | Mapping[Resource, Use]


class Flow:
    """Work that keeps its resources busy in fixed proportions. At speed 1 it goes as it would alone."""

    def __init__(self, env: simpy.Environment, uses: Uses, alone_ps: float) -> None:
        self.uses, self.alone_ps, self.start_ps = uses, alone_ps, env.now
        self.needed_ps = env.now + alone_ps  # when its owner waits for it, if it has other things to do first
        self.left_ps, self.since_ps, self.speed = alone_ps, env.now, 0.0
        self.done = env.event()
        self.timer: simpy.Event | None = None

    @property
    def bytes_per_ps(self) -> float:
        return max((use.size_bytes for use in self.uses.values()), default=0.0) / self.alone_ps or 1.0


class Fluid:
    def __init__(self, env: simpy.Environment) -> None:
        self._env = env
        self._flows_on: dict[Resource, list[Flow]] = defaultdict(list)
        self.log: list[Flow] | None = None  # a probe sets it, to learn what was demanded and when

    def start(self, uses: Uses, alone_ps: float) -> Flow:
        """Work that would take `alone_ps` with the resources to itself."""
        flow = Flow(self._env, uses, alone_ps)
        for resource in uses:
            self._flows_on[resource].append(flow)
        self._share_out(self._linked_to(flow))
        if self.log is not None:
            self.log.append(flow)
        return flow

    def _finish(self, flow: Flow, timer: simpy.Event) -> None:
        if timer is flow.timer:
            others = self._linked_to(flow)[1:]
            for resource in flow.uses:
                self._flows_on[resource].remove(flow)
            self._share_out(others)
            flow.done.succeed()

    def _linked_to(self, first: Flow) -> list[Flow]:
        """It, and all whose speeds it can affect."""
        flows, seen = [first], {first}
        for flow in flows:
            for resource in flow.uses:
                for other in self._flows_on[resource]:
                    if other not in seen:
                        seen.add(other)
                        flows.append(other)
        return flows

    def _share_out(self, flows: list[Flow]) -> None:
        now_ps = self._env.now
        for flow, speed in self._speeds(flows).items():
            if speed != flow.speed:
                flow.left_ps -= flow.speed * (now_ps - flow.since_ps)
                flow.since_ps, flow.speed = now_ps, speed
                flow.timer = self._env.timeout(max(round(flow.left_ps / speed), 0))
                flow.timer.callbacks.append(partial(self._finish, flow))

    def _speeds(self, flows: list[Flow]) -> dict[Flow, float]:
        return _fair_speeds(flows) if len(flows) > 1 else dict.fromkeys(flows, 1.0)


def scaled(uses: Uses, share: float) -> Uses:
    if share == 1:
        return uses
    return {resource: Use(use.busy_ps * share, use.size_bytes * share) for resource, use in uses.items()}


def _fair_speeds(flows: list[Flow]) -> dict[Flow, float]:
    """All rise together in bytes a second. A flow stops rising at its full speed, or when a resource of its is full."""
    speeds: dict[Flow, float] = {}
    free: dict[Resource, float] = defaultdict(lambda: 1.0)
    rising = {flow: flow.bytes_per_ps for flow in flows}
    while rising:
        filling: dict[Resource, float] = defaultdict(float)
        for flow, full_rate in rising.items():
            for resource, use in flow.uses.items():
                filling[resource] += use.busy_ps / flow.alone_ps / full_rate
        full_at = {resource: max(free[resource], 1e-9) / share for resource, share in filling.items() if share > 0}
        rate = min(*rising.values(), *full_at.values(), float("inf"))
        full = {resource for resource, at in full_at.items() if at <= rate * (1 + 1e-9)}
        for flow in [flow for flow in rising if rising[flow] <= rate * (1 + 1e-9) or not full.isdisjoint(flow.uses)]:
            speeds[flow] = min(rate / rising.pop(flow), 1.0)
            for resource, use in flow.uses.items():
                free[resource] -= use.busy_ps / flow.alone_ps * speeds[flow]
    return speeds
