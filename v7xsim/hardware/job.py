"""Converts an operator's work into the time that it needs from each unit of a chip."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from v7xsim.config.hardware import Hardware
from v7xsim.hardware.hbm.stacks import Access, HbmTransfer, Prices
from v7xsim.hardware.pipeline.array import array_time, in_blocks, least_cycles
from v7xsim.hardware.power.energy import logic_energy_j
from v7xsim.metrics.counters import Key
from v7xsim.models.operators import ACCUMULATOR_BYTES, Work
from v7xsim.units import MIB, NS, S

MXU_RATED_MHZ = 1000
REPACK_OPERATIONS = 2
NARROW_LANE_USE = 0.5


@dataclass(slots=True)
class Job:
    """One operator's demand on the banks and compute units of a chip. All chips of a group run the same job."""

    name: str
    transfer: HbmTransfer
    array_ps: float
    mxu_ps: float
    vector_ps: float
    setup_ps: float
    accumulator_bytes: float
    chunks: int
    granule: float
    share: float
    logic_j: float  # the energy of its arithmetic at the top clock
    counts: dict[Key, float]


def accumulators(work: Work) -> float:
    return sum(gemm.rows * gemm.columns * gemm.copies for gemm in work.gemms)


def _prompt_queries(work: Work) -> float:
    """The number of queries, over all heads, if the work is a prompt's attention, and 0 otherwise.

    A prompt's attention is recognised by its writes to the `kv_prefill` region.
    """
    attends = work.gemms and work.gemms[0].keys_along and any(each.region == "kv_prefill" for each in work.writes)
    return work.gemms[0].rows * work.gemms[0].copies if attends else 0.0


def unsplit_heads(hardware: Hardware) -> tuple[int, int]:
    """The numbers of decoding KV heads between which attention changes from split keys to unsplit keys."""
    return hardware.tensorcore.arrays, 2 * hardware.tensorcore.arrays


def _decode_rows(hardware: Hardware, heads: float) -> float:
    """The rows to which each KV head's queries are padded, if a step's decodes have `heads` KV heads in all."""
    kernel = hardware.kernel
    if not (heads and kernel.unsplit_decode_rows):
        return kernel.decode_rows if heads else 0.0
    fewest, most = unsplit_heads(hardware)
    unsplit_share = min(max((heads - fewest) / (most - fewest), 0.0), 1.0)
    return kernel.decode_rows + unsplit_share * max(kernel.unsplit_decode_rows - kernel.decode_rows, 0.0)


def price(
    hardware: Hardware,
    prices: Prices,
    name: str,
    work: Work,
    accesses: Sequence[Access],
    speedup: float = 1.0,
) -> Job:
    """Builds the job for a piece of work.

    `speedup` models a faster kernel. It shortens the time of the compute units, but never takes the arrays beyond their
    peak rate, and it does not shorten the memory transfers.
    """
    core, mxu, kernel, queries = hardware.tensorcore, hardware.mxu, hardware.kernel, _prompt_queries(work)
    expert_tile = kernel.expert_tile if work.reads and work.reads[0].region == "experts" else 0
    active = starved = lanes = narrow = waves = ideal = 0.0
    least_rows = _decode_rows(hardware, work.decoding_heads)
    computed = [gemm._replace(rows=least_rows) if gemm.rows < least_rows else gemm for gemm in work.gemms]
    for gemm, padded in zip(work.gemms, computed, strict=True):
        time = array_time(core, in_blocks(padded, expert_tile), kernel.unsplit_queries if queries else 0)
        active += time.active_cycles
        starved += time.starved_cycles
        lanes += time.active_cycles * time.lane_use
        narrow += time.active_cycles * (time.lane_use < NARROW_LANE_USE)
        waves = max(waves, time.waves)
        ideal += least_cycles(core, gemm)
    scale = max(1 / speedup, min(ideal / active, 1)) if active else 1

    results = accumulators(work)
    operations = (results + REPACK_OPERATIONS * work.repacked_weights) * mxu.enabled
    mxu_cycles = operations / (mxu.peak_tops * 1e6 / MXU_RATED_MHZ)
    accumulator_bytes = results * ACCUMULATOR_BYTES
    srf_halves = math.ceil(accumulator_bytes / (hardware.srf.size_mib * MIB / 2))
    chunks = min(max(srf_halves, 1), kernel.max_chunks)
    # A granule is the share of a chunk that one stage must finish before the next can start. It is one wave of tiles
    # for a matrix product, and negligible for elementwise work.
    granule = min(chunks / max(waves, 1), 1.0) if work.gemms else 0.0
    setup_ns = (
        work.head_sequences * kernel.sequence_ns + work.paged_sequences * kernel.paged_sequence_cycles / core.clock_ghz
    )
    vector_ps = max(
        work.vector_flops / (hardware.srf.vector_tflops * 1e12) * S,
        work.paged_keys * kernel.paged_key_cycles * NS / core.clock_ghz,
    )
    return Job(
        name=name,
        transfer=prices.transfer(accesses),
        array_ps=(active + starved) * scale * NS / core.clock_ghz,
        mxu_ps=mxu_cycles * 1e6 / mxu.clock_mhz,
        vector_ps=vector_ps / speedup,
        setup_ps=(setup_ns + queries * kernel.query_ns) * NS / speedup,
        accumulator_bytes=accumulator_bytes,
        chunks=chunks,
        granule=granule,
        share=work.share,
        logic_j=logic_energy_j(hardware, computed, work.vector_flops),
        counts={
            ("flops", name): work.flops / work.share,
            "CAR_COUNTER_TENSORCORE_ACTIVE_CYCLES": active * scale,
            "CAR_COUNTER_MXU_ACTIVE_CYCLES": mxu_cycles,
            "feed_stall_cycles": starved * scale,
            "lane_cycles": lanes * scale,
            "narrow_cycles": narrow * scale,
        }
        if work.gemms
        else {},
    )
