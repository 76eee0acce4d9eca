"""The Central Arbitration Ring: Request → Validate → Dispatch → Execute."""

import math

from v7xsim.config.hardware import Hardware
from v7xsim.hardware.dispatch.descriptor import Batch, Descriptor, Reason, Verdict
from v7xsim.hardware.dispatch.queue import LaunchQueue
from v7xsim.hardware.simulation import Process, Simulation
from v7xsim.units import NS


def ring_ps(hardware: Hardware) -> float:
    """Once round the ring, which passes every pair."""
    return math.ceil(hardware.topology.chips / 2) * hardware.car.hop_ns * NS


def hazard_ps(hardware: Hardware) -> float:
    """Reading and writing one bank at once costs a row cycle."""
    return hardware.hbm.timing.row_cycle_ns * NS


def health_check_ps(hardware: Hardware) -> float:
    """A test descriptor is validated, goes out, executes and is answered. Timed at the CAR."""
    instruction_ps = hardware.mxu.instruction_cycles * 1e6 / hardware.mxu.clock_mhz
    return hardware.car.validate_ns * NS + 2 * ring_ps(hardware) + instruction_ps


class Car(LaunchQueue):
    def __init__(self, sim: Simulation, chips: int) -> None:
        super().__init__(sim, chips)
        self.silent = False
        self._config = sim.hardware.car
        self._validator_free_ps = 0.0
        self._validator_busy_ps = 0.0
        self._awaiting_validation = 0

    @property
    def busy_ps(self) -> float:
        return max(super().busy_ps, self._validator_busy_ps)

    def serve(self, batch: Batch) -> Process:
        yield from self._request(batch)
        if self.silent:
            self._record("CAR/validate", "drop", self.sim.env.now, batch)
            return
        verdict = yield from self._validate(batch)
        if verdict.rejected:
            self.on_rejection(verdict)
        if verdict.accepted:
            start_ps = yield from self._dispatch(verdict.accepted)
            yield from self._execute(verdict.accepted, start_ps)

    def _validate(self, batch: Batch) -> Process:
        """Phase 2: one batch at a time, check addresses, banks and power."""
        sim = self.sim
        if not self._config.validation:
            return Verdict(batch, [])
        self._awaiting_validation += len(batch)
        sim.peak_queue_depth = max(sim.peak_queue_depth, self._awaiting_validation)
        verdict = self._judge(batch)
        # Under `reorder`, each descriptor that writes the same bank as an earlier one slips by a cycle.
        staggered = len(verdict.accepted) - len({item.dst.bank for item in verdict.accepted})
        start_ps = max(self._validator_free_ps, sim.env.now)
        sim.counters["CAR_COUNTER_ARBITRATION_STALL"] += (start_ps - sim.env.now) / sim.cycle_ps + staggered
        busy_ps = self._config.validate_ns * NS + staggered * sim.cycle_ps
        self._validator_busy_ps += busy_ps
        self._validator_free_ps = start_ps + busy_ps
        yield sim.until(self._validator_free_ps)
        self._awaiting_validation -= len(batch)
        self._record("CAR/validate", "validate", start_ps, verdict.accepted, verdict="accepted", staggered=staggered)
        for descriptor, reason in verdict.rejected:
            sim.counters["CAR_COUNTER_DISPATCH_REJECT"] += 1
            sim.counters[f"rejected_{reason}"] += 1
            sim.counters["first_attempts_rejected"] += descriptor.attempt == 0
            self._record("CAR/validate", "validate", start_ps, [descriptor], verdict=reason)
        return verdict

    def _judge(self, batch: Batch) -> Verdict:
        verdict = Verdict([], [])
        for descriptor in batch:
            if reason := self._objection(descriptor, len(verdict.accepted)):
                verdict.rejected.append((descriptor, reason))
            else:
                verdict.accepted.append(descriptor)
        collides = len({item.dst.bank for item in verdict.accepted}) < len(verdict.accepted)
        if self._config.packing_rule == "strict" and (collides or verdict.rejected):
            return Verdict([], [*verdict.rejected, *((item, "batch") for item in verdict.accepted)])
        return verdict

    def _objection(self, descriptor: Descriptor, admitted: int) -> Reason | None:
        hardware = self.sim.hardware
        if not (descriptor.src.is_legal(hardware.hbm) and descriptor.dst.is_legal(hardware.hbm)):
            return "address"
        if descriptor.src.bank == descriptor.dst.bank:
            return "bank"
        if hardware.power.idle_w + (admitted + 1) * self._config.descriptor_power_w > self._config.power_budget_w:
            return "power"
        return None

    def _dispatch(self, batch: Batch) -> Process:
        """Phase 3: broadcast the batch round the ring, with the cycle on which to start."""
        sim, start_ps = self.sim, self.sim.env.now
        yield sim.wait(ring_ps(sim.hardware))
        self._record("CAR/dispatch", "dispatch", start_ps, batch, offset_cycles=self._offset_cycles)
        return sim.env.now + self._offset_cycles * sim.cycle_ps

    def _execute(self, batch: Batch, start_ps: float) -> Process:
        """Phase 4: every MXU starts on that cycle, or on its like after the work before."""
        sim, offset_ps = self.sim, self._offset_cycles * self.sim.cycle_ps
        extra_offset_ps = max(offset_ps - self._config.cool_offset_cycles * sim.cycle_ps, 0)
        for descriptor in batch:
            ready_ps = yield descriptor.predecessor_done
            due_ps = max(start_ps, ready_ps + offset_ps * descriptor.needs_predecessor)
            missed_ps, conflict_ps = self._stalls_ps(descriptor, due_ps)
            yield sim.until(due_ps + missed_ps + conflict_ps)
            if sim.condition.conservative:
                sim.counters["conservative_descriptors"] += 1
            heat_ps = min(extra_offset_ps, due_ps - ready_ps) + missed_ps * sim.condition.offset_missed
            yield from self._run(descriptor, ready_ps, min(heat_ps, sim.env.now - ready_ps))

    def _stalls_ps(self, descriptor: Descriptor, due_ps: float) -> tuple[float, float]:
        """What a missed start costs, and what a conflict costs that validation would have stopped."""
        sim, config = self.sim, self._config
        missed_ps = conflict_ps = 0.0
        if sim.condition.offset_missed or not config.timing_offset:
            missed_ps = config.miss_stall_cycles * sim.cycle_ps
            sim.counters["offset_misses"] += 1
        if not config.validation:
            conflict_ps = hazard_ps(sim.hardware) * (descriptor.src.bank == descriptor.dst.bank)
            legal = descriptor.src.is_legal(sim.hardware.hbm) and descriptor.dst.is_legal(sim.hardware.hbm)
            sim.counters["garbage_loads"] += not legal
        if stall_ps := missed_ps + conflict_ps:
            sim.counters["EXECUTION_STALL_CYCLES"] += stall_ps / sim.cycle_ps * self.chips
            if sim.recorder:
                cause = "bank conflict" if conflict_ps else "missed offset"
                sim.recorder.add("chips/execute", "stall", due_ps, due_ps + stall_ps, descriptor.number, cause=cause)
        return missed_ps, conflict_ps

    @property
    def _offset_cycles(self) -> int:
        return self.sim.condition.offset_cycles * self._config.timing_offset
