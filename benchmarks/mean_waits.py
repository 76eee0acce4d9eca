"""Compares mean waits for shared links with the simulation of every layer's collectives as flows.

python benchmarks/mean_waits.py

Each case is Llama-3-8B on a ring-tree whose groups of 8 chips all send their collectives through one host.
"""

import time
from unittest.mock import patch

import v7xsim

DESIGN = {"model.preset": "llama3-8b", "parallel.tensor": 8, "hardware.hbm.placement": "striped"}
REQUESTS = {
    "requests": 800,
    "prompt_tokens": {"kind": "uniform", "min": 200, "max": 2000},
    "output_tokens": {"kind": "uniform", "min": 4, "max": 40},
}
CASES = {
    "2 replicas": (16, {"rate_per_s": 30}, {"parallel.data": 2}),
    "8 replicas": (64, {"rate_per_s": 80}, {"parallel.data": 8}),
    "16 replicas that saturate the host": (128, {"kind": "closed", "concurrency": 128}, {"parallel.data": 16}),
    "2 pipelines": (32, {"rate_per_s": 40}, {"parallel.data": 2, "parallel.pipeline": 2}),
    "disaggregated": (
        32,
        {"rate_per_s": 30, "requests": 400},
        {"parallel.data": 2, "scheduler.policy": "disaggregated"},
    ),
}


def timed(scenario):
    start_s = time.process_time()
    result = v7xsim.simulate(scenario)
    return time.process_time() - start_s, (result.e2e_ms.mean, result.ttft_ms.p99, result.itl_ms.p99)


print("| Case | Times as fast | Mean end-to-end latency | TTFT P99 | ITL P99 |\n|---|--:|--:|--:|--:|")
for name, (chips, load, split) in CASES.items():
    settings = DESIGN | split | {"hardware.topology.chips": chips, "workload": REQUESTS | load}
    scenario = v7xsim.load_scenario(None, settings)
    means_s, with_means = timed(scenario)
    with (
        patch("v7xsim.serving.runs.interference._suits_mean_waits", return_value=False),
        patch("v7xsim.timing.contention.traffic._MERGED_LAYERS", 1000),
    ):
        flows_s, with_flows = timed(scenario)
    errors = (f"{ours / exact - 1:+.1%}" for ours, exact in zip(with_means, with_flows, strict=True))
    print(f"| {name} | {flows_s / means_s:.0f} | {' | '.join(errors)} |", flush=True)
