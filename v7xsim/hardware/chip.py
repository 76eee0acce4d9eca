"""One chip, in which the HBM banks feed data to the compute pipeline."""

from collections.abc import Sequence
from dataclasses import replace

from v7xsim.hardware.hbm.stacks import Stacks, count_transfer
from v7xsim.hardware.job import Job
from v7xsim.hardware.pipeline.stages import Chunk, Pipeline
from v7xsim.hardware.power.clock import Slowdown, energy_share, slowdown
from v7xsim.hardware.power.energy import LOGIC_ENERGY
from v7xsim.hardware.simulation import Process, Simulation
from v7xsim.metrics.counters import add_into
from v7xsim.units import MIB, NS


class Chip:
    def __init__(self, sim: Simulation, number: int, represented_chips: int = 1) -> None:
        """`represented_chips` is the number of identical chips that this one stands for in the counters."""
        self._sim = sim
        self._represented_chips = represented_chips
        self._unhidden = sim.hardware.kernel.unhidden
        self.number = number
        self.busiest_bank = 0  # the bank that took longest in the latest job
        # How much longer the latest job would have taken at each of `Simulation.lower_clocks`.
        self.lost_at_lower_clocks_ps: list[float] = []
        self.stacks = Stacks(sim, number)
        self.pipeline = Pipeline(sim, number)

    def run(self, job: Job, prefetch_since_ps: float | None = None) -> Process:
        """Runs a job to its end, and returns its time by cause.

        If `prefetch_since_ps` is given, idle banks may have been loading the job's weights since that time.
        """
        sim, start_ps = self._sim, self._sim.env.now
        self.stacks.begin()
        if prefetch_since_ps is not None:
            job = self._after_prefetch(job, prefetch_since_ps)
        at_top_clock, slower = job, None
        if sim.condition.clock < 1:
            slower = slowdown(sim.hardware.power, sim.condition.clock)
            job = _slowed(job, slower)
        end_ps = start_ps
        for index in range(job.chunks):
            chunk = self._new_chunk(job)
            chunk.head_ps, chunk.tail_ps, banks_free_ps = self.stacks.book(
                job.transfer, 1 / job.chunks, job.granule, job.name
            )
            if not job.array_ps:
                end_ps = self.pipeline.run_vector(chunk)
            elif index < job.chunks - 1:
                yield self.pipeline.operands.put(chunk)
                yield sim.until(banks_free_ps)
            else:
                chunk.finished = sim.env.event()
                self.pipeline.operands.put(chunk)
                end_ps = yield chunk.finished
        memory_ps, causes = self._busiest_bank(job)
        yield sim.until(max(end_ps, banks_free_ps) + self._collisions_ps(job, memory_ps) + job.setup_ps)
        self._count(job)
        return self._time_by_cause(at_top_clock, sim.env.now - start_ps, memory_ps, causes, slower)

    def _collisions_ps(self, job: Job, memory_ps: float) -> float:
        """Loading and computing get in each other's way, and most when they take equally long."""
        compute_ps = max(job.array_ps, job.mxu_ps, job.vector_ps)
        shorter_ps, longer_ps = min(memory_ps, compute_ps), max(memory_ps, compute_ps, 1.0)
        return self._unhidden * (shorter_ps * shorter_ps) / longer_ps

    def _time_by_cause(
        self, job: Job, elapsed_ps: float, memory_ps: float, causes: dict[str, float], slower: Slowdown | None
    ) -> dict[str, float]:
        """`job` is as it would be at the top clock, and `causes` divide its `memory_ps`."""
        lost_ps = self._lost_ps(job, memory_ps, [slower])[0] if slower else 0.0
        compute_ps = max(job.array_ps, job.mxu_ps, job.vector_ps) + job.setup_ps
        causes = _critical_path(elapsed_ps - lost_ps, memory_ps, causes, compute_ps)
        if slower:
            causes["power_limit"] = lost_ps
        elif self._sim.lower_clocks:
            self.lost_at_lower_clocks_ps = self._lost_ps(job, memory_ps, self._sim.lower_clocks)
        return causes

    def _lost_ps(self, job: Job, memory_ps: float, slowdowns: Sequence[Slowdown]) -> list[float]:
        """Returns how much longer the job takes at each of these slowdowns than at the top clock.

        This follows `run`: the slower of memory and compute decides, and the faster adds the time to fill the pipeline
        and the collisions. So a job that waits for memory loses little, until its compute becomes the slower part.
        """
        unhidden, filling = self._unhidden, job.granule / job.chunks
        others_ps, times_ps = max(job.mxu_ps, job.vector_ps), []
        for arrays, others in ((1.0, 1.0), *slowdowns):
            compute_ps = max(job.array_ps * arrays, others_ps * others)
            longer_ps, shorter_ps = (compute_ps, memory_ps) if compute_ps > memory_ps else (memory_ps, compute_ps)
            overlap_ps = shorter_ps * (filling + unhidden * shorter_ps / (longer_ps or 1.0))
            times_ps.append(longer_ps + overlap_ps + job.setup_ps * others)
        return [time_ps - times_ps[0] for time_ps in times_ps[1:]]

    def _after_prefetch(self, job: Job, since_ps: float) -> Job:
        """Returns the job without the reads that the prefetch has already done."""
        transfer, room_bytes = job.transfer, self._sim.hardware.kernel.prefetch_mib * MIB
        share = self.stacks.load_ahead(transfer, since_ps, room_bytes, job.name)
        self._sim.counters["prefetched_bytes"] += transfer.foreseen_bytes * share * self._represented_chips
        return replace(
            job, transfer=transfer._replace(demands=[each.without_foreseen(share) for each in transfer.demands])
        )

    def _new_chunk(self, job: Job) -> Chunk:
        chunk = Chunk()
        chunk.name, chunk.granule, chunk.finished = job.name, job.granule, None
        chunk.array_ps = job.array_ps / job.chunks
        chunk.mxu_ps = job.mxu_ps / job.chunks
        chunk.vector_ps = job.vector_ps / job.chunks
        chunk.accumulator_bytes = job.accumulator_bytes / job.chunks
        return chunk

    def _busiest_bank(self, job: Job) -> tuple[float, dict[str, float]]:
        """Returns the time that the job's busiest bank needs, and that time by cause."""
        stalls_ps, rates = self.stacks.stalls_ps, self.stacks.rates
        longest_ps, busiest = 0.0, None
        for demand in job.transfer.demands:
            if (time_ps := demand.total_ps / rates[demand.bank] + stalls_ps[demand.bank]) > longest_ps:
                longest_ps, busiest = time_ps, demand
        if busiest is None:
            return 0.0, {"activations": 0.0}
        self.busiest_bank = bank = busiest.bank
        causes = {cause: spent_ps / rates[bank] for cause, spent_ps in busiest.time_by_cause.items()}
        causes["refresh"] = stalls_ps[bank]
        return longest_ps, causes

    def _count(self, job: Job) -> None:
        counters, chips = self._sim.counters, self._represented_chips * job.share
        count_transfer(counters, job.transfer, chips, job.name)
        self.stacks.count_refresh(chips)
        counters[LOGIC_ENERGY] += (
            job.logic_j * energy_share(self._sim.hardware.power, self._sim.condition.clock) * chips
        )
        add_into(counters, job.counts, chips)
        if self.pipeline.srf_stall_ps:
            cycles = self.pipeline.srf_stall_ps / NS * self._sim.hardware.tensorcore.clock_ghz
            counters["srf_stall_cycles"] += cycles * chips
            self.pipeline.srf_stall_ps = 0.0


def _slowed(job: Job, slower: Slowdown) -> Job:
    return replace(
        job,
        array_ps=job.array_ps * slower.arrays,
        mxu_ps=job.mxu_ps * slower.others,
        vector_ps=job.vector_ps * slower.others,
        setup_ps=job.setup_ps * slower.others,
    )


def _critical_path(
    elapsed_ps: float, memory_ps: float, causes: dict[str, float], compute_ps: float
) -> dict[str, float]:
    """Divides a job's elapsed time between memory and compute.

    The slower of the two is charged its whole time. The faster is charged only the rest, which is the time to fill or
    drain the pipeline.
    """
    if memory_ps >= compute_ps:
        causes["compute"] = max(elapsed_ps - memory_ps, 0.0)
        return causes
    return {"compute": min(compute_ps, elapsed_ps), next(iter(causes)): max(elapsed_ps - compute_ps, 0.0)}
