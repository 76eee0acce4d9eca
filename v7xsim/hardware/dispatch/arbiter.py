"""The part of the CAR that all groups of a node share: its PCIe link, its validator, its ring and its power budget."""

import math
from collections import deque
from collections.abc import Callable

import simpy

from v7xsim.config.hardware import Hardware
from v7xsim.errors import InputError
from v7xsim.hardware.dispatch.arbitration import Bid, make_arbitration
from v7xsim.hardware.simulation import Process, Simulation
from v7xsim.units import NS, ps_per_byte


def pair_count(hardware: Hardware) -> int:
    return math.ceil(hardware.topology.chips / 2)


def ring_ps(hardware: Hardware) -> float:
    """Once round the ring, which passes every pair."""
    return pair_count(hardware) * hardware.car.hop_ns * NS


class Arbiter:
    def __init__(self, env: simpy.Environment, hardware: Hardware) -> None:
        self._env = env
        self._hardware = hardware
        self._policy = make_arbitration(hardware.car.arbiter)
        self._pcie_free_ps = -math.inf
        self._is_held = False
        # A group's bids of one kind stay in order, so the policy picks among the first of each line.
        self._lines: dict[tuple[int, str], deque[tuple[Bid, simpy.Event]]] = {}
        self._on_the_ring: deque[tuple[float, Bid]] = deque()  # each until its descriptors have reached every pair
        self.groups: set[int] = set()  # that have a port on it
        self.pcie_busy_ps = self.held_ps = 0.0
        self.awaiting_validation = 0  # descriptors
        self.silent = 0  # the faults that silence it
        # Waits for the reset of a silent CAR, and says whether it came. Without it, what is dropped is lost.
        self.await_reset: Callable[[], simpy.Event] | None = None

    def cross_pcie(self, descriptors: int) -> float:
        """Queues a packet behind those of all groups. Returns when it arrives."""
        host = self._hardware.host
        sending_ps = (host.packet_overhead_bytes + descriptors * host.descriptor_bytes) * ps_per_byte(
            host.bandwidth_gb_s
        )
        self.pcie_busy_ps += sending_ps
        self._pcie_free_ps = max(self._pcie_free_ps, self._env.now) + sending_ps
        return self._pcie_free_ps + host.latency_ns * NS

    def take_turn(self, sim: Simulation, bid: Bid) -> Process:
        """Ends when the bid has the validator and a slot on the ring, and returns how long it waited."""
        if self._is_held:
            granted = self._env.event()
            self._lines.setdefault((bid.group, bid.kind), deque()).append((bid, granted))
            yield granted
        else:
            self._policy.pick([bid])  # a policy that keeps count must see every turn
        self._is_held = True
        if (powered_ps := self._powered_ps(bid)) > self._env.now:
            yield sim.until(powered_ps)
        hold_ps = max(bid.validate_ps, self._hardware.car.ring_slot_ns * NS)
        self.held_ps += hold_ps
        sim.wait(hold_ps).callbacks.append(self._grant_next)
        self._on_the_ring.append((self._env.now + bid.validate_ps + ring_ps(self._hardware), bid))
        waited_ps = self._env.now - bid.arrived_ps
        sim.counters["CAR_COUNTER_ARBITRATION_STALL"] += waited_ps / sim.cycle_ps
        return waited_ps

    def _powered_ps(self, bid: Bid) -> float:
        """When enough of the other groups' descriptors will have left the ring for the budget to hold its own."""
        car, on_the_ring = self._hardware.car, self._on_the_ring
        while on_the_ring and on_the_ring[0][0] <= self._env.now:
            on_the_ring.popleft()
        spare_w = car.power_budget_w - self._hardware.power.idle_w - bid.descriptors * car.descriptor_power_w
        for until_ps, other in reversed(on_the_ring):
            if other.group != bid.group and other.descriptors:
                spare_w -= other.descriptors * car.descriptor_power_w
                if spare_w < 0 and bid.descriptors and car.validation:
                    return until_ps
        return self._env.now

    def _grant_next(self, _: simpy.Event) -> None:
        self._is_held = bool(self._lines)
        if self._lines:
            waiting = sorted((line[0][0] for line in self._lines.values()), key=lambda bid: bid.arrived_ps)
            chosen = self._policy.pick(waiting)
            if not any(chosen is bid for bid in waiting):
                raise InputError(f"hardware.car.arbiter picked {chosen!r}. An arbiter returns one of those that wait.")
            line = self._lines[chosen.group, chosen.kind]
            line.popleft()[1].succeed()
            if not line:
                del self._lines[chosen.group, chosen.kind]
