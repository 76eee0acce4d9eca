"""A plain launch queue: what a chip without a CAR has, and what the CAR builds on."""

from collections.abc import Callable

from v7xsim.hardware.dispatch.descriptor import Batch, Descriptor, Verdict
from v7xsim.hardware.simulation import Process, Simulation
from v7xsim.units import NS, ps_per_byte


class LaunchQueue:
    def __init__(self, sim: Simulation, chips: int) -> None:
        self.sim = sim
        self.chips = chips
        self.on_rejection: Callable[[Verdict], object] = lambda verdict: None
        self._pcie_free_ps = 0.0
        self._pcie_busy_ps = 0.0

    @property
    def busy_ps(self) -> float:
        """How long its busiest part has been in use."""
        return self._pcie_busy_ps

    def serve(self, batch: Batch) -> Process:
        yield from self._request(batch)
        for descriptor in batch:
            ready_ps = yield descriptor.predecessor_done
            yield from self._run(descriptor, ready_ps)

    def _request(self, batch: Batch) -> Process:
        """Phase 1: the batch crosses PCIe as one packet."""
        sim, host = self.sim, self.sim.hardware.host
        size_bytes = host.packet_overhead_bytes + len(batch) * host.descriptor_bytes
        sending_ps = size_bytes * ps_per_byte(host.bandwidth_gb_s)
        self._pcie_busy_ps += sending_ps
        self._pcie_free_ps = max(self._pcie_free_ps, sim.env.now) + sending_ps
        start_ps = sim.env.now
        yield sim.until(self._pcie_free_ps + host.latency_ns * NS)
        self._record("host/PCIe", "request", start_ps, batch)

    def _run(self, descriptor: Descriptor, ready_ps: float, heat_ps: float = 0.0) -> Process:
        """Does the work. All the time since its predecessor ended was spent on dispatch, or lost to heat."""
        sim = self.sim
        start_ps = sim.env.now
        sim.counters["time", descriptor.opcode, "dispatch"] += start_ps - ready_ps - heat_ps
        if heat_ps:
            sim.counters["time", descriptor.opcode, "heat"] += heat_ps
        yield from descriptor.work(descriptor)
        self._record("chips/execute", "execute", start_ps, [descriptor])
        descriptor.done.succeed(sim.env.now)

    def _record(self, track: str, phase: str, start_ps: float, batch: Batch, **detail: object) -> None:
        if recorder := self.sim.recorder:
            for item in batch:
                fields = {"opcode": item.opcode, "src": item.src, "dst": item.dst, "attempt": item.attempt}
                recorder.add(track, phase, start_ps, self.sim.env.now, item.number, **fields, **detail)
