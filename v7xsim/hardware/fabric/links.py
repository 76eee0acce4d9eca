"""The links as a fluid: flows that meet on one share it by max-min fairness."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import simpy

from v7xsim.hardware.fabric.network import LinkName
from v7xsim.hardware.fabric.plan import Schedule, Use
from v7xsim.hardware.fabric.planner import Planner
from v7xsim.hardware.fabric.traffic import Message
from v7xsim.hardware.simulation import Process, Simulation
from v7xsim.units import US


class _Flow:
    """Work that keeps its resources busy in fixed proportions. At speed 1 it goes as it would alone."""

    def __init__(self, env: simpy.Environment, uses: Mapping[LinkName, Use], alone_ps: float) -> None:
        self.uses, self.alone_ps = uses, alone_ps
        self.left_ps, self.since_ps, self.speed = alone_ps, env.now, 0.0
        self.done = env.event()
        self.timer: simpy.Event | None = None

    @property
    def bytes_per_ps(self) -> float:
        return max((use.size_bytes for use in self.uses.values()), default=0.0) / self.alone_ps or 1.0


class Links:
    def __init__(self, env: simpy.Environment) -> None:
        self._env = env
        self._flows_on: dict[LinkName, list[_Flow]] = defaultdict(list)

    def send(self, sim: Simulation, planner: Planner, messages: Sequence[Message], name: str) -> Process:
        """Returns the time that the messages took."""
        start_ps, schedule = self._env.now, planner.transfer(planner.network(sim.condition), messages)
        count(sim, schedule)
        yield from self.carry(sim, schedule, name)
        return self._env.now - start_ps

    def carry(self, sim: Simulation, schedule: Schedule, name: str, share: float = 1.0) -> Process:
        """Runs that share of a schedule among whatever else is on the links."""
        start_ps, uses = self._env.now, schedule.uses
        if share < 1:
            uses = {link: Use(use.busy_ps * share, use.size_bytes * share) for link, use in uses.items()}
        busy_ps = round(schedule.busy_ps * share)
        if busy_ps:
            yield self.flow(uses, busy_ps)
        if sim.recorder:
            for (a, b), use in uses.items():
                if a != b:
                    sim.recorder.add(f"links/{a} → {b}", name, start_ps, self._env.now, bytes=use.size_bytes)
        yield sim.wait(max(schedule.duration_ps * share - busy_ps, 0))

    def flow(self, uses: Mapping[LinkName, Use], alone_ps: float) -> simpy.Event:
        """The end of work that would take `alone_ps` on idle links."""
        flow = _Flow(self._env, uses, alone_ps)
        for link in uses:
            self._flows_on[link].append(flow)
        self._share_out(self._linked_to(flow))
        return flow.done

    def _finish(self, flow: _Flow, timer: simpy.Event) -> None:
        if timer is flow.timer:
            others = self._linked_to(flow)[1:]
            for link in flow.uses:
                self._flows_on[link].remove(flow)
            self._share_out(others)
            flow.done.succeed()

    def _linked_to(self, first: _Flow) -> list[_Flow]:
        """It, and all whose speeds it can affect."""
        flows, seen = [first], {first}
        for flow in flows:
            for link in flow.uses:
                for other in self._flows_on[link]:
                    if other not in seen:
                        seen.add(other)
                        flows.append(other)
        return flows

    def _share_out(self, flows: list[_Flow]) -> None:
        now_ps = self._env.now
        for flow, speed in (_fair_speeds(flows) if len(flows) > 1 else dict.fromkeys(flows, 1.0)).items():
            if speed != flow.speed:
                flow.left_ps -= flow.speed * (now_ps - flow.since_ps)
                flow.since_ps, flow.speed = now_ps, speed
                flow.timer = self._env.timeout(max(round(flow.left_ps / speed), 0))
                flow.timer.callbacks.append(partial(self._finish, flow))


def count(sim: Simulation, schedule: Schedule) -> None:
    counters = sim.counters
    for (a, b), (busy_ps, size_bytes) in schedule.uses.items():
        counters["link", a, b] += size_bytes
        counters["hold", a, b] += busy_ps
    counters["cross_pair_bytes"] += schedule.cross_pair_bytes
    if schedule.op:
        launch_ps = sim.hardware.collectives.launch_us * US
        counters["collective", schedule.op, schedule.algorithm] += launch_ps + schedule.duration_ps
        counters["collective_bound", schedule.op, schedule.algorithm] += launch_ps + schedule.bound_ps


def _fair_speeds(flows: list[_Flow]) -> dict[_Flow, float]:
    """All rise together in bytes a second. A flow stops rising at its full speed, or when one of its links is full."""
    speeds: dict[_Flow, float] = {}
    free: dict[LinkName, float] = defaultdict(lambda: 1.0)
    rising = {flow: flow.bytes_per_ps for flow in flows}
    while rising:
        filling: dict[LinkName, float] = defaultdict(float)
        for flow, full_rate in rising.items():
            for link, use in flow.uses.items():
                filling[link] += use.busy_ps / flow.alone_ps / full_rate
        full_at = {link: max(free[link], 1e-9) / share for link, share in filling.items() if share > 0}
        rate = min(*rising.values(), *full_at.values(), float("inf"))
        full = {link for link, at in full_at.items() if at <= rate * (1 + 1e-9)}
        for flow in [flow for flow in rising if rising[flow] <= rate * (1 + 1e-9) or not full.isdisjoint(flow.uses)]:
            speeds[flow] = min(rate / rising.pop(flow), 1.0)
            for link, use in flow.uses.items():
                free[link] -= use.busy_ps / flow.alone_ps * speeds[flow]
    return speeds
