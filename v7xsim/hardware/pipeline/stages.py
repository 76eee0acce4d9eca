"""The TensorCore and the MXU as processes, joined by the Shared Register File (SRF).

An operator's work is cut into chunks, which stream through the stages. A granule is the smallest part of a chunk that a
stage can pass on. A stage starts when the first granule reaches it, and ends no sooner than one granule's work after
the last has arrived. So an operator's time does not depend on how it is cut into chunks.
"""

from math import inf

import simpy

from v7xsim.hardware.simulation import Process, Simulation
from v7xsim.units import MIB, NS


class Chunk:
    """A part of an operator's work on its way through the pipeline."""

    __slots__ = (
        "accumulator_bytes",
        "array_ps",
        "finished",
        "granule",
        "head_ps",
        "mxu_ps",
        "name",
        "tail_ps",
        "vector_ps",
    )

    name: str
    array_ps: float
    mxu_ps: float
    vector_ps: float
    accumulator_bytes: float
    granule: float  # the share of the chunk that a stage needs before it can start
    head_ps: float  # when the first granule left the previous stage
    tail_ps: float  # when the last granule left the previous stage
    finished: simpy.Event | None  # only an operator's last chunk has this event

    def flow_through(self, unit: "Unit", work_ps: float, latency_ps: float = 0.0) -> None:
        """Books the chunk on a unit, and moves `head_ps` and `tail_ps` on to the times at which it leaves."""
        arrived_ps, granule_ps = self.head_ps + latency_ps, work_ps * self.granule
        start_ps = arrived_ps if arrived_ps > unit.free_ps else unit.free_ps
        self.head_ps = start_ps + granule_ps
        worked_ps, fed_ps = start_ps + work_ps, self.tail_ps + latency_ps + granule_ps
        self.tail_ps = unit.free_ps = fed_ps if fed_ps > worked_ps else worked_ps
        if (recorder := unit.sim.recorder) and work_ps:
            recorder.add(unit.track, self.name, self.tail_ps - work_ps, self.tail_ps)


class Unit:
    """A compute unit, which works on one chunk at a time."""

    __slots__ = ("free_ps", "sim", "track")

    def __init__(self, sim: Simulation, track: str) -> None:
        self.sim = sim
        self.track = track
        self.free_ps = float(sim.env.now)


class Pipeline:
    def __init__(self, sim: Simulation, chip: int) -> None:
        self._sim = sim
        srf, has_mxu = sim.hardware.srf, sim.hardware.mxu.enabled
        self._srf_bytes = srf.size_mib * MIB
        self._handover_ps = (srf.forward_ns if srf.forwarding else srf.via_hbm_ns) * NS * has_mxu
        self._result_ps = sim.hardware.mxu.instruction_cycles * sim.cycle_ps * has_mxu
        self._arrays = Unit(sim, f"chip {chip}/TensorCore")
        self.mxu = Unit(sim, f"chip {chip}/MXU")
        self._vector = Unit(sim, f"chip {chip}/vector unit")
        self.operands = simpy.Store(sim.env, capacity=1)
        self._srf = simpy.Store(sim.env, capacity=1)
        self.srf_stall_ps = 0.0
        sim.env.process(self._run_tensorcore())
        sim.env.process(self._run_mxu())

    def _run_tensorcore(self) -> Process:
        while True:
            chunk: Chunk = yield self.operands.get()
            chunk.flow_through(self._arrays, chunk.array_ps)
            done_ps = chunk.tail_ps
            taken = self._sim.env.event()
            self._srf.put((chunk, taken))
            room_ps = yield taken
            if room_ps > done_ps:
                self.srf_stall_ps += room_ps - done_ps
                self._arrays.free_ps = room_ps
            if not chunk.finished:
                yield self._sim.until(min(chunk.head_ps, self._arrays.free_ps))

    def _run_mxu(self) -> Process:
        while True:
            chunk, taken = yield self._srf.get()
            chunk.flow_through(self.mxu, chunk.mxu_ps, self._handover_ps)
            # The arrays may go on once the accumulators that still wait fit in the SRF.
            waiting_ps = chunk.mxu_ps * self._srf_bytes / max(chunk.accumulator_bytes, 1)
            taken.succeed(chunk.tail_ps - self._handover_ps - waiting_ps if chunk.mxu_ps else -inf)
            chunk.flow_through(self._vector, chunk.vector_ps, self._result_ps)
            if chunk.finished:
                chunk.finished.succeed(chunk.tail_ps)

    def run_vector(self, chunk: Chunk) -> float:
        """Runs elementwise work, which bypasses the arrays and the MXU. Returns the time at which it ends."""
        chunk.flow_through(self._vector, chunk.vector_ps)
        return chunk.tail_ps
