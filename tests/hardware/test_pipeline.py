"""The arrays, the threads that feed them, the SRF and the MXU."""

from collections import Counter

import pytest
from pytest import approx
from support import component_simulation, finish, hw

from v7xsim.config.compute import TensorCore
from v7xsim.hardware.chip import Chip
from v7xsim.hardware.hbm.stacks import Access, Prices
from v7xsim.hardware.job import price
from v7xsim.hardware.pipeline.array import array_time
from v7xsim.hardware.pipeline.feed import conflict_degree, tune
from v7xsim.models.operators import Gemm, Work

# Array rows and columns, M, N, K and the total cycles of SCALE-Sim (commit 1d62b68a): weight stationary, no stalls.
SCALE_SIM = [
    (128, 128, 1, 128, 128, 382),
    (128, 128, 1, 512, 512, 6127),
    (128, 128, 8, 128, 128, 389),
    (128, 128, 8, 256, 384, 2339),
    (128, 128, 32, 512, 256, 3311),
    (128, 128, 128, 128, 128, 509),
    (128, 128, 256, 128, 128, 637),
    (128, 128, 512, 256, 128, 1787),
    (128, 128, 1, 1, 1, 382),
    (128, 128, 100, 100, 100, 481),
    (128, 128, 129, 129, 129, 2043),
    (128, 128, 7, 300, 130, 2333),
    (128, 128, 64, 130, 500, 3567),
    (128, 128, 200, 64, 257, 1745),
    (256, 256, 1, 256, 256, 766),
    (256, 256, 16, 300, 520, 4691),
    (32, 64, 10, 100, 100, 1087),
]


@pytest.mark.parametrize(("rows", "columns", "m", "n", "k", "cycles"), SCALE_SIM)
def test_an_array_without_double_buffering_is_within_a_cycle_of_scale_sim(rows, columns, m, n, k, cycles):
    core = TensorCore(
        arrays=1, rows=rows, columns=columns, weight_load_bytes_per_cycle=2 * columns, double_buffered=False
    )
    assert array_time(core, Gemm(m, k, n)).active_cycles == approx(cycles, abs=1)


@pytest.mark.parametrize(
    ("rows", "dtype", "cycles"),
    [
        (1, "bf16", 16 * 128 + 1 + 254),  # 16 loads, the last tile's row, one drain
        (512, "bf16", 128 + 16 * 512 + 254),  # the first load, 16 streams, one drain
        (1, "int4", 16 * 32 + 1 + 254),
    ],
)
def test_double_buffering_hides_the_shorter_of_loading_and_streaming(rows, dtype, cycles):
    # 64 tiles on 4 arrays.
    assert array_time(TensorCore(), Gemm(rows, 1024, 1024, dtype=dtype)).active_cycles == cycles


@pytest.mark.parametrize("tile", [8, 13, 16, 32])
def test_conflicts_are_those_of_a_warp_laid_out_thread_by_thread(tile):
    assert conflict_degree(tile) == max(Counter(thread * tile % 32 for thread in range(32)).values())


@pytest.mark.parametrize(("inner", "choice"), [(128, (8, 13)), (1024, (32, 13)), (1025, (32, 16)), (2048, (32, 16))])
def test_the_tuner_picks_threads_and_tile_by_k(inner, choice):
    assert tune(TensorCore(), 128, inner, 128)[:2] == choice


@pytest.mark.parametrize(("sub_warps", "tile", "slowdown"), [(False, 16, 4), (True, 16, 1), (False, 13, 1)])
def test_idle_lanes_and_conflicts_together_starve_an_array(sub_warps, tile, slowdown):
    # K = 128 occupies 8 of 32 threads, and the 16-way conflict of the standard tile uses up all headroom.
    time = array_time(TensorCore(sub_warps=sub_warps, tile=tile), Gemm(128, 128, 128))
    assert time.active_cycles + time.starved_cycles == approx(slowdown * (128 + 128 + 254))


def run_gemm(gemm, *changes, read_bytes=0):
    sim = component_simulation(hw(hbm__refresh="off"), *changes)
    accesses = [Access(4, read_bytes, "weight_reads")] if read_bytes else []
    job = price(sim.hardware, Prices(sim.hardware.hbm), "gemm", Work((), (), (gemm,)), accesses)
    return finish(sim, Chip(sim, 0).run(job)), sim.counters


@pytest.mark.parametrize(("forwarding", "handover_ns"), [(True, 23), (False, 120)])
def test_one_tile_passes_bank_array_srf_and_mxu_in_turn(forwarding, handover_ns):
    end_ns, counters = run_gemm(Gemm(128, 128, 128), hw(srf__forwarding=forwarding), read_bytes=32_768)
    bank_ns, array_ns, mxu_ns = 32.5 + 32_768 / 128, 128 + 128 + 254, 128 * 128 / 128_000 + 4
    assert end_ns == approx(bank_ns + array_ns + handover_ns + mxu_ns, abs=0.002)
    assert counters["CAR_COUNTER_TENSORCORE_ACTIVE_CYCLES"] == array_ns


def test_a_long_gemm_hides_its_arrays_behind_its_bank():
    end_ns, _ = run_gemm(Gemm(1, 4096, 4096), read_bytes=2 * 4096**2)
    last_wave_ns = (256 * 128 + 255) / 256
    assert end_ns == approx(2 * 4096**2 / 128 + 32.5 + last_wave_ns + 23 + 4, abs=0.1)


def test_a_full_srf_holds_up_the_arrays():
    gemm, slow_mxu = Gemm(4096, 1024, 1024), hw(mxu__peak_tops=0.016, kernel__max_chunks=16)
    array_ns, mxu_ns = 128 + 16 * 4096 + 254, 4096 * 1024 / 16
    end_ns, small = run_gemm(gemm, slow_mxu)
    _, large = run_gemm(gemm, slow_mxu, hw(srf__size_mib=16))
    # Of 16 MiB of accumulators the SRF holds 2, so the arrays end when the MXU has done seven eighths.
    assert small["srf_stall_cycles"] == approx(mxu_ns * 7 / 8 - array_ns, rel=0.03)
    assert large["srf_stall_cycles"] == 0
    assert end_ns == approx(mxu_ns, rel=0.02)
