"""Moves KV between HBM, host memory and storage, as flows on each chip's PCIe link, its banks and its drive."""

from collections.abc import Iterable
from functools import lru_cache
from typing import Literal

import simpy

from v7xsim.config.kv_tiers import KvTiers
from v7xsim.config.scenario import Scenario
from v7xsim.errors import InputError
from v7xsim.hardware.fabric.collectives.plan import Use
from v7xsim.hardware.fabric.collectives.planner import Planner
from v7xsim.hardware.fabric.graph.network import LinkName, Network
from v7xsim.hardware.fabric.graph.topology import HOST
from v7xsim.hardware.flow import BankName, FlowLoad, Resource
from v7xsim.hardware.hbm.controller import BankRequest
from v7xsim.hardware.simulation import Condition, Endpoint, Process
from v7xsim.metrics.cost import Cost
from v7xsim.metrics.counters import Counters, new_counters
from v7xsim.metrics.entries import Entries
from v7xsim.metrics.statistics import RunMetrics
from v7xsim.runtime.program import Program
from v7xsim.serving.health.monitor import Monitor
from v7xsim.timing.sharing import Sharing, Transfer
from v7xsim.timing.transfer_plan import TransferPlan
from v7xsim.timing.transfers import between_groups
from v7xsim.units import NS, US, ps_per_byte

Level = Literal["hbm", "host", "storage"]

# A transfer that needs less than this share of the banks' rate skips their queues, which are slow to simulate.
_TRICKLE = 0.05
_PLANNED_BYTES = 2.0**20  # Everything but the latency is in proportion to the size, so one plan serves all sizes.


class StepWaits:
    """Makes a step wait for KV that moves between tiers.

    A step can start only when the KV of the requests that it preempted has left HBM. Fetched KV arrives layer by layer,
    so only the end of the step waits for it.
    """

    def __init__(self, env: simpy.Environment, entries: Entries) -> None:
        self._env = env
        self._entries = entries
        self.swaps: list[simpy.Event] = []
        self.fetches: list[simpy.Event] = []

    def are_over(self) -> bool:
        """Whether a step that starts now has no transfer to wait for."""
        if self.swaps or self.fetches:
            self.swaps = [each for each in self.swaps if not each.triggered]
            self.fetches = [each for each in self.fetches if not each.triggered]
        return not (self.swaps or self.fetches)

    def before(self, cost: Cost) -> Process:
        """Waits for KV that is being swapped out. Returns the fetches in progress, to be passed to `after`."""
        fetches = [] if self.are_over() else self.fetches.copy()
        yield from self._wait(self.swaps, "kv_swap", cost)
        return fetches

    def after(self, fetches: list[simpy.Event], cost: Cost) -> Process:
        return self._wait(fetches, "kv_fetch", cost)

    def _wait(self, transfers: list[simpy.Event], name: str, cost: Cost) -> Process:
        if transfers:
            start_ps = self._env.now
            yield self._env.all_of(transfers)
            cost.spend(self._entries.unit(("time", name, "kv_copies")), self._env.now - start_ps)


class TierLinks:
    """The paths between the tiers of one engine. Each chip moves its own share of the KV, so sizes are for one chip."""

    def __init__(
        self,
        env: simpy.Environment,
        config: KvTiers,
        programs: dict[int, Program],
        monitor: Monitor,
        planner: Planner,
        sharing: Sharing,
        metrics: RunMetrics,
    ) -> None:
        """`programs` maps each of the engine's chips to its program."""
        self._env = env
        self._config = config
        self._programs = programs
        self._monitor = monitor
        self._planner = planner
        self._sharing = sharing
        self._metrics = metrics
        self._hosts = {chip: _host_of(planner.network(), chip) for chip in programs}
        self._plans = lru_cache(maxsize=64)(self._plan)
        self._queued_bytes: dict[tuple[Level, Level], float] = {}
        self._last_write: dict[tuple[Level, Level], simpy.Event] = {}

    def send(self, source: Level, target: Level, size_bytes: float, after: Iterable[simpy.Event] = ()) -> simpy.Event:
        """Starts a transfer once the events in `after` have happened, and returns its end. Transfers can overlap."""
        return self._env.process(self._send(source, target, size_bytes, set(after)))

    def write_behind(self, source: Level, target: Level, size_bytes: float) -> simpy.Event:
        """Queues a background write.

        One write runs at a time, and takes all that was queued during the previous one.
        """
        way = source, target
        if way not in self._queued_bytes:
            self._last_write[way] = self._env.process(self._write(way, self._last_write.get(way)))
        self._queued_bytes[way] = self._queued_bytes.get(way, 0.0) + size_bytes
        return self._last_write[way]

    def _write(self, way: tuple[Level, Level], previous: simpy.Event | None) -> Process:
        if previous:
            yield previous
        yield from self._send(*way, self._queued_bytes.pop(way), set())

    def _send(self, source: Level, target: Level, size_bytes: float, after: set[simpy.Event]) -> Process:
        if pending := [each for each in after if not each.triggered]:
            yield self._env.all_of(pending)
        start_ps, scale = self._env.now, size_bytes / _PLANNED_BYTES
        plan = self._plans(source, target, self._monitor.condition)
        yield from self._sharing.run(Transfer(self._env, plan.load, scale), [])
        yield self._env.timeout(round(plan.latency_ps))
        plan.count(start_ps, self._env.now, scale)

    def _plan(self, source: Level, target: Level, condition: Condition) -> TransferPlan:
        size_bytes, load, latency_ps, bank_bytes = _PLANNED_BYTES, FlowLoad({}, 0.0), 0.0, dict[int, float]()
        if "hbm" in (source, target):
            load, bank_bytes = self._over_pcie(size_bytes, condition, is_fetch=target == "hbm")
            latency_ps += next(iter(self._programs.values())).hardware.host.latency_ns * NS
        if "storage" in (source, target):
            drive = next(iter(self._programs)), "drive read" if source == "storage" else "drive write"
            busy_ps = size_bytes * ps_per_byte(self._config.storage_gb_s)
            load = load.beside(FlowLoad({drive: Use(busy_ps, size_bytes)}, busy_ps))
            latency_ps += self._config.storage_latency_us * US
        counters = self._counters(source, target, size_bytes)
        for resource, use in load.uses.items():
            if not isinstance(resource, BankName):
                counters["transfers", *resource] += use.busy_ps
        planned = self._sharing.plan(load, is_background=True)
        return TransferPlan(planned, latency_ps, bank_bytes, counters, self._metrics)

    def _over_pcie(self, size_bytes: float, condition: Condition, is_fetch: bool) -> tuple[FlowLoad, dict[int, float]]:
        """Returns the load of a transfer between HBM and the host, and the bytes that each bank reads or writes."""
        network, uses = self._planner.network(condition), dict[Resource, Use]()
        for link in self._links(is_fetch):
            rate_gb_s = network.hardware.host.bandwidth_gb_s
            if link in network.links:
                rate_gb_s = network.links[link].bandwidth_gb_s * network.hardware.topology.link_efficiency
            uses[link] = Use(size_bytes * ps_per_byte(rate_gb_s), size_bytes)
        load = FlowLoad(uses, max(use.busy_ps for use in uses.values()))
        messages = [(chip, chip, size_bytes) for chip in self._programs]  # Only the chip's end has banks.
        banks, bank_bytes = between_groups(condition, messages, self._programs, "kv_copy")
        if banks.alone_ps <= _TRICKLE * load.alone_ps:
            banks = FlowLoad({}, banks.alone_ps)
        else:
            banks = banks._replace(request=BankRequest("kv_copy", size_bytes, float(is_fetch)))
        return load.beside(banks), bank_bytes

    def _links(self, is_fetch: bool) -> list[LinkName]:
        return [(host, chip) if is_fetch else (chip, host) for chip, host in self._hosts.items()]

    def _counters(self, source: Level, target: Level, size_bytes: float) -> Counters:
        counters, all_bytes = new_counters(), size_bytes * len(self._programs)
        if "hbm" in (source, target):
            counters["kv_fetched_bytes" if target == "hbm" else "kv_offloaded_bytes"] += all_bytes
            for link in self._links(is_fetch=target == "hbm"):
                counters["link", *link] += size_bytes
        if "storage" in (source, target):
            counters["kv_storage_read_bytes" if source == "storage" else "kv_storage_written_bytes"] += all_bytes
        return counters


def check_host_links(scenario: Scenario) -> None:
    for index, fault in enumerate(scenario.faults if scenario.kv_tiers else ()):
        if fault.kind == "link-cut" and any(map(_is_host, fault.link)):
            raise InputError(f"faults[{index}] cuts a link to the host, which kv_tiers needs. Use link-slow.")


def _host_of(network: Network, chip: int) -> Endpoint:
    """Returns the chip's host. If the fabric itself passes through the host, KV shares those links with collectives."""
    neighbours = (network.endpoints[head] for _, head in network.leaving[chip])
    return next(filter(_is_host, neighbours), HOST)


def _is_host(endpoint: Endpoint) -> bool:
    return str(endpoint).partition(" of node ")[0] == HOST
