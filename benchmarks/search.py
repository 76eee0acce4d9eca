"""Measures how close `v7xsim search` comes to the best design, and how long it takes. It needs a Unix system.

python benchmarks/search.py [--spaces] [--optimiser] [--azure AzureLLMInferenceTrace_conv.csv]
"""

import argparse
import itertools
import json
import math
import random
import statistics
import sys
import tempfile
from pathlib import Path

from speed import measure

import v7xsim
from v7xsim.experiments.runner import Runner
from v7xsim.experiments.variants import variant
from v7xsim.metrics.goals import Goal, read_metric
from v7xsim.studies.axes import read_axes
from v7xsim.studies.search.explore import Explorer
from v7xsim.studies.search.objective import Objective
from v7xsim.studies.search.space import Space, dimensions_of

# The target is to come within 3% of a full sweep's best in a third of its runs.
MOST_GAP, MOST_SHARE = 0.03, 1 / 3

REQUESTS = {
    "model.preset": "llama3-8b",
    "workload.prompt_tokens": {"kind": "uniform", "min": 256, "max": 1024},
    "workload.output_tokens": {"kind": "uniform", "min": 16, "max": 96},
}
# Each space has its changes to the scenario, the keys to vary, the objective and the limits that a design must meet.
SPACES = {
    "serving on H100s": (
        {"hardware.preset": "h100", "workload.kind": "closed", "workload.requests": 300},
        [
            "workload.concurrency=4,8,12,16,24,32,48,64",
            "scheduler.max_batch_tokens=128,256,512,1024,2048",
            "parallel.tensor=1,2,4",
            "scheduler.policy=chunked,prefill-first",
        ],
        ("maximise", "tokens_per_s_per_chip"),
        ["itl_ms.p99<15", "ttft_ms.p99<300"],
    ),
    "a v7x chip": (
        {"workload.kind": "closed", "workload.concurrency": 16, "workload.requests": 100},
        [
            "hardware.hbm.bank_bandwidth_gb_s=64,128,256,512,1024",
            "hardware.tensorcore.arrays=2,4,8,16,32",
            "hardware.hbm.placement=regions,striped",
            "parallel.tensor=2,4,8",
            "scheduler.max_batch_tokens=256,1024",
        ],
        ("maximise", "throughput.output_tokens_per_s"),
        ["cost.usd_per_hour<5", "cost.watts<2000", "itl_ms.p99<25"],
    ),
    "a fleet of A100s": (
        {"hardware.preset": "a100", "workload.rate_per_s": 25, "workload.requests": 200},
        [
            "parallel.tensor=1,2,4",
            "parallel.data=1,2,3,4",
            "scheduler.max_batch_tokens=128,256,512,1024,2048",
            "scheduler.max_batch_size=8,32,128",
            "model.weight_dtype=bf16,int4",
        ],
        ("minimise", "ttft_ms.p99"),
        ["cost.usd_per_hour<4", "itl_ms.p99<20"],
    ),
}
TABULATED_REQUESTS, TABULATED_RUNS = 64, 24
TARGETS = "--slo ttft_ms.p99<2000 --slo itl_ms.p99<50 --jobs 1"
# Searches on the Azure trace, each with its target in yardsticks.
TIMED = {
    "search --hardware h100 --set hardware.cluster.nodes=8 --model llama3-70b "
    f"--minimise cost.usd_per_hour {TARGETS}": 60,
    "search --hardware h100 --model gpt-oss-120b --set workload.requests=400 --runs 24 "
    f"--minimise cost.usd_per_million_tokens {TARGETS}": 30,
}


def against_sweeps():
    print("| Space | Points | Best without targets | Sweep's best | Search's | Gap | Runs | Target |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    for name, (overrides, vary, (way, metric), slo) in SPACES.items():
        scenario, best = v7xsim.load_scenario(None, REQUESTS | overrides), max if way == "maximise" else min
        points = v7xsim.sweep(scenario, vary, jobs=1).points
        runs = [point.result for point in points if point.result]
        passing = [run for run in runs if not run.overloaded and all(Goal.parse(goal).is_met(run) for goal in slo)]
        free, swept = (best(read_metric(run, metric) for run in each) for each in (runs, passing))
        search = v7xsim.search(scenario, vary, slo=slo, jobs=1, **{way: metric})
        found = read_metric(search.best.result, metric)
        gap, share = abs(found / swept - 1), search.runs / len(points)
        met = free != swept and gap <= MOST_GAP and share <= MOST_SHARE
        figures = f"{len(points)} | {free:.4g} | {swept:.4g} | {found:.4g} | {gap:.1%} | {search.runs} ({share:.0%})"
        print(f"| {name} | {figures} | {'met' if met else 'missed'} |", flush=True)
        yield met


class NoBounds:
    """A screen that knows nothing, so that only the choice of designs is measured."""

    is_hopeless, is_complete, knows_the_objective, prices = False, True, False, ()

    def __init__(self, space, designs):
        self.features, self._designs, self.open_count = space.features, designs, len(designs)

    def is_open(self, design, to_beat):
        return design in self._designs

    def open_designs(self, to_beat, most):
        return list(self._designs)

    def signed_bound(self, design):
        return -math.inf

    def effort(self, design):
        return 1.0


def tabulated(overrides, vary, objective):
    """Runs every design of a space once, on a short workload. Returns the space and each design's evaluation."""
    scenario = v7xsim.load_scenario(None, REQUESTS | overrides | {"workload.requests": TABULATED_REQUESTS})
    space = Space(dimensions_of(read_axes(vary)))
    designs = list(itertools.product(*map(range, space.lengths)))
    with Runner(jobs=1) as runner:
        outcomes = runner.run([variant(scenario, space.values(design)) for design in designs])
    runs = zip(designs, (outcome.result for outcome in outcomes), strict=True)
    return space, {design: objective.judge(design, run) for design, run in runs if run}


def gap_to_best(evaluations, table):
    """How far the best of these runs is behind the best of the whole space. It is infinite if none meets the limits."""
    found, best = (
        min((it.signed_objective for it in each if it.meets), default=math.inf)
        for each in (evaluations, table.values())
    )
    return (found - best) / abs(best)


def against_random_choice():
    print("| Space | Designs that run | Runs | Optimiser: median gap | within 3% | Random: median gap | within 3% |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for name, (overrides, vary, (way, metric), slo) in SPACES.items():
        objective = Objective.of(**{"maximise": None, "minimise": None, way: metric}, slo=slo)
        space, table = tabulated(overrides, vary, objective)

        def optimised(seed, space=space, table=table, goals=objective.goals):
            explorer = Explorer(
                space,
                NoBounds(space, table),
                lambda designs: [table[design] for design in designs],
                most_runs=TABULATED_RUNS,
                margin_count=len(goals) + 1,
                seed=seed,
            )
            explorer.explore()
            return explorer.evaluations

        ours = [gap_to_best(optimised(seed), table) for seed in range(10)]
        draws = (random.Random(seed).sample(list(table.values()), TABULATED_RUNS) for seed in range(1000))
        by_chance = [gap_to_best(draw, table) for draw in draws]
        shares = [statistics.mean(gap <= MOST_GAP for gap in gaps) for gaps in (ours, by_chance)]
        cells = (
            f"{statistics.median(gaps):.1%} | {share:.0%}"
            for gaps, share in zip((ours, by_chance), shares, strict=True)
        )
        print(f"| {name} | {len(table)} | {TABULATED_RUNS} | {' | '.join(cells)} |", flush=True)
        yield shares[0] > shares[1]


def timed_searches(trace):
    yardstick = [str(Path(__file__).with_name("yardstick.py"))]
    for command, most_yardsticks in TIMED.items():
        with tempfile.TemporaryDirectory() as out:
            before_s = measure(yardstick)[1]
            mib, cpu_s = measure(["-m", "v7xsim", *command.split(), "--trace", trace, "--out", out])
            yardsticks = 2 * cpu_s / (before_s + measure(yardstick)[1])
            found = json.loads(Path(out, "search.json").read_text(encoding="utf-8"))
        print(f"{found['best']['name']}, of {found['designs']:,} designs in {found['runs']} runs.")
        print(f"{cpu_s:.1f} s of CPU and {mib:.0f} MiB: {yardsticks:.1f} yardsticks. The target is {most_yardsticks}.")
        yield yardsticks <= most_yardsticks


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spaces", action="store_true", help="compare with three full sweeps (six minutes of CPU)")
    parser.add_argument("--optimiser", action="store_true", help="compare with random choice (two minutes of CPU)")
    parser.add_argument("--azure", help="path of the 2023 conversation trace of Azure/AzurePublicDataset")
    options = parser.parse_args()
    if not (options.spaces or options.optimiser or options.azure):
        parser.error("give --spaces, --optimiser or --azure")
    verdicts = [*(timed_searches(options.azure) if options.azure else ())]
    verdicts += against_sweeps() if options.spaces else ()
    verdicts += against_random_choice() if options.optimiser else ()
    sys.exit(not all(verdicts))
