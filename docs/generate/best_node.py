"""Writes the section of docs/findings.md on the best node that the v7x's own links and banks allow."""

import math
import shlex
from pathlib import Path

from _markdown import BEST_NODE_HEADING, table, with_section, wrapped

import v7xsim
from v7xsim.experiments.metrics import P99, PER_CHIP
from v7xsim.report.numbers import number
from v7xsim.studies.sensitivity.study import assumed_ranges, latin_hypercube
from v7xsim.studies.wording import amount, metric_name

PAGE = Path(__file__).parents[1] / "findings.md"
SCENARIO, REQUESTS, RUNS, SEEDS, SETTINGS = "study-placement", 128, 72, 3, 12
PRICE_ROOM = 1.05  # a price 5% higher pays for optics on every link, but not for a new switch
VARY = [
    "hardware.hbm.placement=regions,striped,direct,regions;hardware.hbm.pooled=false,false,false,true",
    "parallel.tensor=8,4,2,4,2;parallel.data=1,2,4,1,1;parallel.pipeline=1,1,1,2,4",
    "scheduler.max_batch_tokens=64,128,256,512,1024",
]
METRICS = [PER_CHIP, P99, "cost.usd_per_million_tokens", "cost.joules_per_million_tokens"]
PARTS = {
    "its graph": ("hardware.topology", "hardware.collectives"),
    "its use of the banks": ("hardware.hbm",),
    "its split and token budget": ("parallel", "scheduler"),
}


def change(design, metric):
    relative = design.changes[metric].relative
    return f"{relative.mean:+.1%} (±{100 * (relative.high - relative.low) / 2:.1f})".replace("-", "−")


def described(found):
    scenario, group = found.best.result.scenario, found.best.result.groups[0]
    graph = next(each.name for each in found.graphs if each.best and each.best.values == found.best.values)
    hbm = scenario.hardware.hbm
    banks = "all data pooled over the banks" if hbm.pooled else f"the `{hbm.placement}` placement"
    split = f"tensor {group.tensor} × pipeline {group.pipeline} × data {scenario.parallel.data}"
    return f"a {graph} with {banks}, split as {split}, with {scenario.scheduler.max_batch_tokens} tokens a step"


def over_assumptions(scenario, best):
    """Compares the best node with the documented one at random values of the assumed parameters.

    The bandwidths of links and banks are documented and do not vary, so the budget is the same in every setting.
    """
    ranges, ratios = assumed_ranges(scenario), []
    for setting in latin_hypercube(ranges, SETTINGS, scenario.seed):
        try:
            before, after = (v7xsim.simulate(v7xsim.load_scenario(scenario, setting | each)) for each in ({}, best))
        except v7xsim.InputError:
            continue
        ratios.append(after.throughput.output_tokens_per_s / before.throughput.output_tokens_per_s)
    return f"""To see whether the answer depends on the assumptions, both nodes were tried at {SETTINGS} random
        settings of all {len(ranges)} assumed parameters. Both can run in {len(ratios)} of the settings, and the best
        node is ahead in {sum(ratio > 1 for ratio in ratios)} of those. It has {min(ratios):.2g} to {max(ratios):.2g}
        times the documented node's throughput."""


def section():
    scenario = v7xsim.load_scenario(SCENARIO, {"workload.requests": REQUESTS})
    documented = v7xsim.simulate(scenario)
    fabric, hbm = documented.fabric, scenario.hardware.hbm
    ports, most_usd = fabric.ports // fabric.chips, round(PRICE_ROOM * documented.cost.usd_per_hour, 2)
    slo = [f"{P99}<{math.ceil(documented.itl_ms.p99)}", f"cost.usd_per_hour<{most_usd}"]
    found = v7xsim.search(scenario, VARY, maximise=PER_CHIP, slo=slo, ports=ports, runs=RUNS, samples=0, jobs=1)

    alone = {
        f"only {part}": {key: value for key, value in found.best.values.items() if key.startswith(tables)}
        for part, tables in PARTS.items()
    }
    designs = {"documented": {}, **alone, "the best node": found.best.values}
    comparison = v7xsim.compare(designs, scenario=scenario, seeds=SEEDS, metrics=METRICS, jobs=1)
    first, *parts, best = comparison.designs
    most_effective = max((each for each in parts if each.result), key=lambda each: each.metrics[PER_CHIP].mean)
    rows = [
        [each.name, *(amount(metric, each.metrics[metric].mean) for metric in METRICS), each.result.bottleneck.resource]
        for each in comparison.designs
        if each.result
    ]
    graphs = [
        f"{each.name} {number(each.best.metrics[PER_CHIP].samples[0])}"
        + ("" if each.best.meets else f" (ruled out, because {each.best.reason})")
        for each in found.graphs
        if each.best
    ]
    paragraphs = [
        f"""How good a node could be built from the v7x's own parts? The budget is that of the documented node, which
        has {fabric.chips} chips. Each chip has {ports} ports that share {number(fabric.chip_bandwidth_gb_s)} GB/s, and
        {hbm.banks} banks of {number(hbm.bank_bandwidth_gb_s)} GB/s. A design may cost up to {PRICE_ROOM - 1:.0%} more
        for an hour. The search maximises throughput, and allows no worse a P99 than the documented node has.
        `docs/generate/best_node.py` writes this section.""",
        f"""The search made {found.runs} runs among {found.designs} designs. The best that it found is
        **{described(found)}**. The documented node has
        {first.metrics[PER_CHIP].mean / best.metrics[PER_CHIP].mean:.0%} of that design's throughput. Going from the
        documented node to the best one changes throughput by {change(best, PER_CHIP)}, P99 by {change(best, P99)} and
        the cost of a token by {change(best, METRICS[2])}. The middle rows of the table give the documented node only
        one part of the best design. The part that does most alone is {most_effective.name.removeprefix("only ")},
        which changes throughput by {change(most_effective, PER_CHIP)}.""",
        f"""With its own best settings and one seed, each graph gives this many tokens a second for each chip:
        {", ".join(graphs)}. The new graphs use the bandwidth of the host link for links between chips, although
        descriptors still travel over PCIe. All prices and watts are assumed.
        {over_assumptions(scenario, found.best.values)}""",
    ]
    budget, answer, doubts = map(wrapped, paragraphs)
    options = [*(("--slo", goal) for goal in slo), *(("--vary", axis) for axis in VARY)]
    command = f"v7xsim search {SCENARIO} --set workload.requests={REQUESTS} --maximise {PER_CHIP} --ports {ports}"
    command += f" --runs {RUNS} --samples 0 " + " ".join(map(shlex.join, options)).replace("'", '"')
    columns = ["node", *(metric_name(metric, with_unit=True) for metric in METRICS), "bottleneck"]
    blocks = [BEST_NODE_HEADING, budget, answer, table(columns, rows), doubts, f"```console\n$ {command}\n```"]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    written = section()
    PAGE.write_text(with_section(PAGE.read_text(encoding="utf-8"), written), encoding="utf-8")
