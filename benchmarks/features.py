"""Times each feature at a usual size and at ten times that, on the v7x and on a real chip.

python benchmarks/features.py [--only NAME ...] [--hardware h200] [--interface python] [--requests 2000] [--repeats 3]

Each run is a process of its own, through the command line or through `v7xsim.simulate`. The table gives its CPU time as
a multiple of that of the plain run of the same size, whose own time is in yardsticks. `Growth` is the time at ten times
the size over that at the usual size, so over 10 means that time grows faster than the work.

The models, lengths and splits differ on purpose from those in speed.py, with which the speed-ups were developed.
"""

import argparse
import json
import statistics
import tempfile
from pathlib import Path

import tomli_w
from speed import YARDSTICK, measure, write_bytecode

MOST_RATIO, MOST_MIB = 4, 150
LENGTHS = {
    "workload.prompt_tokens": {"kind": "uniform", "min": 200, "max": 1400},
    "workload.output_tokens": {"kind": "uniform", "min": 50, "max": 350},
    "scheduler.max_batch_tokens": 1024,
}
# Each rate keeps the plain deployment busy, but not overloaded.
DESIGNS = {
    "v7x": {"model.preset": "llama3.2-3b", "parallel.tensor": 4, "workload.rate_per_s": 8},
    "h200": {"model.preset": "qwen3-32b", "parallel.tensor": 4, "workload.rate_per_s": 12},
}
PREFIXES = {"scheduler.prefix_cache": True, "workload.prefix": {"groups": 2000, "tokens": 192}}
DISAGGREGATED = {"scheduler.policy": "disaggregated"}
EXPERTS = {"model.preset": "phi3-mini-moe"}
FEATURES = {
    "plain": {},
    "closed loop": {"workload.kind": "closed", "workload.concurrency": 32, "workload.rate_per_s": None},
    "engine profile": {"engine.preset": "sglang"},
    "prefill first": {"scheduler.policy": "prefill-first"},
    "prefix cache": PREFIXES,
    "sessions": {"scheduler.prefix_cache": True, "workload.turns": 2, "workload.turn_tokens": 100},
    "KV tiers": PREFIXES | {"kv_tiers.host_gb": 20, "kv_tiers.storage_gb": 500},
    "replicas": {"parallel.data": 2},
    "experts": EXPERTS,
    "data-parallel attention": EXPERTS | {"parallel.expert": 4, "parallel.attention": "data"},
    "pipeline": {"parallel.pipeline": 2},
    "speculation": {"speculation.drafter": "llama3.2-1b", "speculation.draft_tokens": 2},
    "disaggregation": DISAGGREGATED,
    "disaggregation by layer": DISAGGREGATED | {"parallel.kv_transfer": "layered"},
    "disaggregation by pointer": DISAGGREGATED | {"parallel.kv_transfer": "pointer"},
    "fault": {"faults": [{"kind": "hot-chip", "at_s": 20, "duration_s": 60, "chip": 0}]},
    "--verify 3": {},
    "--out": {},
}
OPTIONS = {"--verify 3": {"verify": 3}, "--out": {"out": "saved"}}
FROM_PYTHON = "import json, sys, v7xsim; v7xsim.simulate(sys.argv[1], **json.loads(sys.argv[2]))"


def nested(settings):
    tables = {}
    for key, value in settings.items():
        *sections, name = key.split(".")
        table = tables
        for section in sections:
            table = table.setdefault(section, {})
        if value is not None:
            table[name] = value
    return tables


def measure_repeatedly(arguments, repeats):
    """Returns the highest peak memory in MiB and the median CPU time in seconds."""
    mibs, times_s = zip(*(measure(arguments) for _ in range(repeats)), strict=True)
    return max(mibs), statistics.median(times_s)


def run(feature, hardware, interface, requests, repeats):
    settings = {"hardware.preset": hardware, "workload.requests": requests} | LENGTHS | DESIGNS[hardware]
    with tempfile.TemporaryDirectory() as folder:
        scenario = Path(folder, "scenario.toml")
        scenario.write_text(tomli_w.dumps(nested(settings | FEATURES[feature])), encoding="utf-8")
        options = OPTIONS.get(feature, {}).copy()
        if "out" in options:
            options["out"] = str(Path(folder, options["out"]))
        if interface == "python":
            arguments = ["-c", FROM_PYTHON, str(scenario), json.dumps(options)]
        else:
            arguments = ["-m", "v7xsim", "run", str(scenario), *(f"--{key}={value}" for key, value in options.items())]
        return measure_repeatedly(arguments, repeats)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=FEATURES, default=list(FEATURES), metavar="NAME")
    parser.add_argument("--hardware", nargs="+", choices=DESIGNS, default=list(DESIGNS))
    parser.add_argument("--interface", nargs="+", choices=["command", "python"], default=["command", "python"])
    parser.add_argument("--requests", type=int, default=2000, help="the usual size")
    parser.add_argument("--repeats", type=int, default=3, help="report the median of this many runs")
    options = parser.parse_args()
    write_bytecode()
    sizes = options.requests, 10 * options.requests
    for hardware in options.hardware:
        headings = [f"{each}, {size:,}" for each in options.interface for size in sizes]
        print(f"\n| On `{hardware}` | {' | '.join(headings)} | Growth | MiB | Missed |")
        print(f"|---|{'--:|' * (len(headings) + 2)}---|")
        plain_s = []
        for feature in dict.fromkeys(["plain", *options.only]):
            cases = [(feature, hardware, interface, size) for interface in options.interface for size in sizes]
            runs = [run(*case, options.repeats) for case in cases]
            times_s, mib = [cpu_s for _, cpu_s in runs], max(mib for mib, _ in runs)
            if feature == "plain":
                plain_s, yardstick_s = times_s, measure_repeatedly(YARDSTICK, options.repeats)[1]
                cells = [f"{cpu_s / yardstick_s:.2f} yardsticks" for cpu_s in times_s]
            ratios = [cpu_s / base_s for cpu_s, base_s in zip(times_s, plain_s, strict=True)]
            if feature != "plain":
                cells = [f"{ratio:.1f}" for ratio in ratios]
            growth = max(large / small for small, large in zip(times_s[::2], times_s[1::2], strict=True))
            checks = {"time": max(ratios) > MOST_RATIO, "growth": growth > 10, "memory": mib > MOST_MIB}
            missed = ", ".join(name for name, is_missed in checks.items() if is_missed)
            print(f"| {feature} | {' | '.join(cells)} | {growth:.1f} | {mib:.0f} | {missed} |", flush=True)


if __name__ == "__main__":
    main()
