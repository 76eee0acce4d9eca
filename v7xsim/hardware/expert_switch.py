"""Getting from a router's scores to experts that can be loaded."""

import math
from collections.abc import Sequence

from v7xsim.hardware.dispatch.car import health_check_ps, ring_ps
from v7xsim.hardware.hbm.remap import RemapTable
from v7xsim.hardware.simulation import Process, Simulation
from v7xsim.models.operators import Route
from v7xsim.units import NS, ps_per_byte

_LATE_SHARE = 1e-4


class ExpertSwitch:
    def __init__(self, sim: Simulation, experts_overlap: bool = False) -> None:
        self._sim = sim
        self._experts_overlap = experts_overlap
        self._table = RemapTable()
        self._routed: Sequence[int] = ()

    def route(self, route: Route) -> Process:
        sim, hardware = self._sim, self._sim.hardware
        yield sim.wait(self._pick_ps(route))
        if hardware.moe.switch == "remap":
            yield from self.remap(route.experts, route.hit)
        elif hardware.moe.switch == "software":
            yield sim.wait(self._pcie_ps(route.expert_bytes))

    def remap(self, experts: Sequence[int], entries: float) -> Process:
        """The update is asynchronous: only waiting for its ack keeps the load behind it."""
        sim, hardware = self._sim, self._sim.hardware
        ack_ps = self._ack_ps()
        self._routed = experts
        self._table.update(experts, sim.env.now + ack_ps)
        sim.counters["remap_updates"] += entries
        sim.counters["remap_ack_ns"] += ack_ps / NS
        if sim.recorder:
            sim.recorder.add("CAR/remap", "remap", sim.env.now, sim.env.now + ack_ps, experts=list(experts))
        if not hardware.moe.wait_for_ack:
            return
        # An entry that is out of range gets no ack. After the timeout it is written again, properly.
        if sim.condition.remap_out_of_range:
            sim.counters["remap_ack_timeouts"] += 1
            ack_ps += hardware.moe.ack_timeout_ns * NS
        if hardware.car.health_check:
            sim.counters["health_checks"] += 1
            if sim.recorder:
                start_ps = sim.env.now + ack_ps
                sim.recorder.add("CAR/health", "check", start_ps, start_ps + health_check_ps(hardware))
            ack_ps += health_check_ps(hardware)
        yield sim.wait(ack_ps)

    def load(self) -> bool:
        """Resolves the routed experts' addresses, and says whether they led to the right weights."""
        sim = self._sim
        if not self._routed:
            return True
        stale = any(self._table.is_stale(expert, sim.env.now) for expert in self._routed)
        unnoticed = sim.condition.remap_out_of_range and not sim.hardware.moe.wait_for_ack
        garbage = self._experts_overlap or unnoticed
        sim.counters["stale_loads"] += stale
        sim.counters["garbage_loads"] += garbage
        if sim.recorder:
            sim.recorder.add("CAR/remap", "load", sim.env.now, sim.env.now, experts=list(self._routed), stale=stale)
        self._routed = ()
        return not (stale or garbage)

    def _pick_ps(self, route: Route) -> float:
        sim, moe = self._sim, self._sim.hardware.moe
        per_expert_ns = {"cpu": moe.cpu_ns_per_expert, "car": moe.car_ns_per_expert, "chip": 0.0}[moe.router]
        sim.counters["routes"] += 1
        sim.counters["routing_ns"] += route.candidates * per_expert_ns
        travel_ps = self._pcie_ps(route.score_bytes) + self._pcie_ps(0) if moe.router == "cpu" else 0.0
        return route.candidates * per_expert_ns * NS + travel_ps

    def _pcie_ps(self, size_bytes: float) -> float:
        host = self._sim.hardware.host
        return host.latency_ns * NS + size_bytes * ps_per_byte(host.bandwidth_gb_s)

    def _ack_ps(self) -> float:
        """Out and back round the ring, plus an exponential wait at the controller that meets the stated tail."""
        sim, hardware = self._sim, self._sim.hardware
        least_ps = 2 * ring_ps(hardware) + hardware.car.validate_ns * NS
        mean_ps = max(hardware.moe.ack_p9999_ns * NS - least_ps, 0) / -math.log(_LATE_SHARE)
        timeout_ps, lost_ps = hardware.moe.ack_timeout_ns * NS, 0.0
        for _ in range(hardware.car.max_retries):
            ack_ps = least_ps + (sim.random.exponential(mean_ps) if sim.random else mean_ps)
            if ack_ps <= timeout_ps:
                break
            sim.counters["remap_ack_timeouts"] += 1
            lost_ps += timeout_ps
        return lost_ps + ack_ps
