"""Writes the sections of docs/findings.md that rank designs at their own capacity. It takes about a quarter of an hour.

python docs/generate/at_capacity.py --azure AzureLLMInferenceTrace_conv.csv --out FOLDER [SECTION ...]

The runs are saved in FOLDER, so the script resumes if it is interrupted.
"""

import argparse
from pathlib import Path

from _markdown import CHIPS_HEADING, PAIRS_HEADING, SIDES_HEADING, table, with_section, wrapped

import v7xsim
from v7xsim.counts import listed
from v7xsim.experiments.estimates import change_between
from v7xsim.experiments.metrics import CAPACITY
from v7xsim.report.numbers import dollars, number, percent
from v7xsim.studies.compare.table import ranked_table

PAGE = Path(__file__).parents[1] / "findings.md"
REQUESTS, SLO = 500, ("ttft_ms.p99<10000", "tpot_ms.p99<200")
DENSE, MOE = "llama3-70b", "gpt-oss-120b"
PAIRS, TOPOLOGIES = "ring-tree", ("ring-tree", "torus", "switch")
REAL_CHIPS, OTHER_SIDE = ("tpu-v6e", "ironwood", "a100", "h100", "b200", "mi300x"), "h100"
USD, JOULES = "cost.usd_per_million_tokens", "cost.joules_per_million_tokens"
METRICS = (CAPACITY, USD, JOULES)
STRIPED = {"hardware.hbm.placement": "striped", "hardware.collectives.all_reduce": "auto"}


class TraceStudies:
    """Runs comparisons at capacity on the trace, and saves each in a folder of its own."""

    def __init__(self, trace: str, out: Path, jobs: int | None) -> None:
        self._workload = {"workload.kind": "trace", "workload.path": trace, "workload.requests": REQUESTS}
        self._out, self._jobs = out, jobs

    def scenario(self, model: str, settings: dict) -> v7xsim.Scenario:
        return v7xsim.load_scenario(None, {"model.preset": model} | settings | self._workload)

    def compare(self, name: str, designs: dict, **options) -> v7xsim.Comparison:
        return v7xsim.compare(
            designs, at_capacity=True, slo=SLO, metrics=METRICS, out=self._out / name, jobs=self._jobs, **options
        )


def design_named(comparison, name):
    return next(design for design in comparison.designs if design.name == name)


def split_of(design) -> str:
    if not design.result:
        return "–"
    parallel, group = design.result.scenario.parallel, design.result.groups[0]
    text = f"{group.tensor} × {group.pipeline} × {parallel.data}"
    return text + ("" if parallel.expert <= 1 else ", data attention" if parallel.attention == "data" else ", experts")


def ranking(comparison, **more_columns) -> tuple[list[str], list[list[str]]]:
    """The columns and rows of the ranked table, with more columns that are functions of a design."""
    found = ranked_table(comparison)
    rows = [
        [*row, *(cell(design) for cell in more_columns.values())]
        for row, design in zip(found.rows, comparison.ranked, strict=True)
    ]
    return [*found.columns, *more_columns], rows


def signed(share: float) -> str:
    return f"{share:+.1%}".replace("-", "−")


def span(shares: list[float]) -> str:
    return f"{signed(min(shares))} to {signed(max(shares))}"


def against_best_other(comparison, name: str, metric: str):
    """The change in a metric from the best of the other designs to the named one."""
    others = [design for design in comparison.designs if design.name != name and design.result]
    best = (max if metric == CAPACITY else min)(others, key=lambda design: design.metrics[metric].mean)
    return change_between(best.metrics[metric], design_named(comparison, name).metrics[metric], metric)


def tally(changes: list) -> str:
    verdicts = ["tied" if change.verdict not in ("better", "worse") else change.verdict for change in changes]
    return listed([f"{word} in {verdicts.count(word)}" for word in ("better", "tied", "worse") if word in verdicts])


def verdict_on_pairs(costs: list) -> str:
    """Judges pairs by the cost of a token in each case, against the best other topology."""
    wins, losses = (sum(change.verdict == word for change in costs) for word in ("better", "worse"))
    if wins and losses:
        return "Whether pairs are a good idea depends on the case."
    if wins:
        return "At the assumed prices pairs are a good idea, as a token is cheaper in some cases and dearer in none."
    if losses:
        return "Pairs are not a good idea, because they make a token dearer in some cases and cheaper in none."
    return "Pairs make no clear difference to the cost of a token."


def topologies(studies: TraceStudies, model: str) -> dict:
    return {kind: studies.scenario(model, STRIPED | {"hardware.topology.kind": kind}) for kind in TOPOLOGIES}


def on_one_node(studies: TraceStudies, model: str) -> v7xsim.Comparison:
    return studies.compare(
        f"pairs-{model}-8", topologies(studies, model), equal_links=True, best_split=True, failures=1
    )


def on_four_nodes(studies: TraceStudies, model: str, one_node: v7xsim.Comparison) -> v7xsim.Comparison:
    """Gives each of the four nodes the split that was best on one."""
    designs, degrees = topologies(studies, model), {"tensor", "pipeline", "data", "expert", "attention"}
    for design in one_node.designs:
        split = design.result.scenario.parallel.model_dump(include=degrees)
        larger = {"parallel": split | {"data": 4 * split["data"]}, "hardware.cluster.nodes": 4}
        designs[design.name] = v7xsim.load_scenario(designs[design.name], larger)
    return studies.compare(f"pairs-{model}-32", designs, equal_links=True)


def pairs(studies: TraceStudies) -> list[str]:
    cases = {}
    for model in (DENSE, MOE):
        cases[model, 8] = on_one_node(studies, model)
        cases[model, 32] = on_four_nodes(studies, model, cases[model, 8])
    rows = []
    for (model, chips), comparison in cases.items():
        columns, found = ranking(comparison, split=split_of)
        rows += [
            dict(zip(["model", "chips", *columns], [f"`{model}`", str(chips), *row], strict=True)) for row in found
        ]
    capacities, costs = ([against_best_other(each, PAIRS, metric) for each in cases.values()] for metric in METRICS[:2])
    own = [design_named(each, PAIRS) for each in cases.values()]
    others = [design for each in cases.values() for design in each.designs if design.name != PAIRS and design.result]
    on_links = [each.result.fabric.exposed_communication_s / sum(each.result.time_s.values()) for each in own]
    stops = {
        kind: percent(max(design_named(each, kind).failures.stopped_share for each in cases.values() if each.links_cut))
        for kind in TOPOLOGIES
    }
    prices = {design.name: dollars(design.result.cost.usd_per_hour) for design in cases[DENSE, 8].designs}
    links_gb_s = number(others[0].result.fabric.chip_bandwidth_gb_s)
    command = f"""```console
$ v7xsim compare {" ".join(TOPOLOGIES)} --model {DENSE} --trace AzureLLMInferenceTrace_conv.csv \\
    --set workload.requests={REQUESTS} {" ".join(f"--set {key}={value}" for key, value in STRIPED.items())} \\
    --equal-links --best-split --at-capacity {" ".join(f'--slo "{goal}"' for goal in SLO)} --failures 1
```"""
    return [
        PAIRS_HEADING,
        f"""Each topology serves the Azure conversation trace (its first {REQUESTS} requests, repeated) at the highest
        rate at which 99% of requests get their first token within 10 s, and then a token every 200 ms. Each has its
        own best split, given as tensor × pipeline × data. A design of 32 chips is four nodes on a network,
        each with the split that was best on one node, and its links are not cut.
        The weights are striped over all banks, and every chip has
        {links_gb_s} GB/s of links. The figures are means of three replicates with their 95% intervals, and `=` marks a
        tie. [Studies](studies.md#at-capacity) explains the columns.""",
        table(list(rows[0]), [[row.get(column, "–") for column in rows[0]] for row in rows]),
        f"""**{verdict_on_pairs(costs)}** In each of the {len(cases)} cases, the ring-tree is set against the best of
        the other topologies. Its capacity is {tally(capacities)}, and differs by
        {span([each.relative.mean for each in capacities])}. Its cost for a token is {tally(costs)}, and differs by
        {span([each.relative.mean for each in costs])}. The share of single link failures that stop a design is at most
        {listed([f"{share} for the {kind}" for kind, share in stops.items()])}.""",
        f"""The answer rests on three assumptions. The first is the prices of links and switches, which make 8 chips
        cost {listed([f"{price} an hour as a {kind}" for kind, price in prices.items()])}. The second is that data
        between pairs crosses the host at the full rate of PCIe. The third is the write-up's memory bandwidth. With it,
        the ring-tree's steps spend {percent(min(on_links))} to {percent(max(on_links))} of their time on links, and
        faster memory would raise that share. The answer also holds only while each 8 chips have their own host.
        [A later section](#one-replica-on-8-to-64-chips) puts more chips on one host.""",
        command,
    ]


def sides(studies: TraceStudies) -> list[str]:
    chips = {
        "v7x": {"hardware": "v7x", "hardware_changes": {"hbm": {"placement": "striped"}}},
        OTHER_SIDE: {"hardware": OTHER_SIDE},
    }
    names = {(prefill, decode): f"{prefill} → {decode}" for prefill in chips for decode in chips}
    designs = {
        name: studies.scenario(
            DENSE,
            {
                "hardware.preset": OTHER_SIDE,
                "hardware.cluster.nodes": 2,
                "scheduler.policy": "disaggregated",
                "parallel.prefill": {"tensor": 8} | chips[prefill],
                "parallel.decode": {"tensor": 8} | chips[decode],
            },
        )
        for (prefill, decode), name in names.items()
    }
    comparison = studies.compare("sides", designs)
    before = design_named(comparison, names[OTHER_SIDE, OTHER_SIDE])

    def judged(side: str, name: str) -> str:
        if not (after := design_named(comparison, name)).result:
            return f"**As only a {side} chip, the v7x is not worth having,** because no rate meets the targets."
        capacity, cost = (change_between(before.metrics[each], after.metrics[each], each) for each in METRICS[:2])
        worth = {"better": "is worth having", "worse": "is not worth having"}.get(cost.verdict, "makes no clear gain")
        return f"""**As only a {side} chip, the v7x {worth}.** In place of the `{OTHER_SIDE}` on that side, it changes
            capacity by {signed(capacity.relative.mean)} and the cost of a token by {signed(cost.relative.mean)}."""

    return [
        SIDES_HEADING,
        f"""One node of 8 chips processes the prompts of `{DENSE}`, and another generates the tokens. A design's name
        gives the prefill chip and then the decode chip. The trace, the targets and the striping are as above.""",
        table(*ranking(comparison)),
        judged("prefill", names["v7x", OTHER_SIDE]),
        judged("decode", names[OTHER_SIDE, "v7x"]),
    ]


def real_chips(studies: TraceStudies) -> list[str]:
    striped = "v7x, striped"
    designs = {"v7x, as documented": {}, striped: STRIPED} | {
        chip: {"hardware.preset": chip, "hardware.topology.chips": 8} for chip in REAL_CHIPS
    }
    comparison = studies.compare(
        "chips", {name: studies.scenario(DENSE, each | {"parallel.tensor": 8}) for name, each in designs.items()}
    )
    own, real = design_named(comparison, striped), [each for each in comparison.designs if each.name in REAL_CHIPS]

    def times(metric: str) -> str:
        ratios = [own.metrics[metric].mean / each.metrics[metric].mean for each in real if each.result]
        return f"{number(min(ratios), figures=2)} to {number(max(ratios), figures=2)} times"

    return [
        CHIPS_HEADING,
        f"""Each design is 8 chips that serve `{DENSE}` with 8-way tensor parallelism. None has an engine profile, so
        the table leaves out the cost of serving software. The trace and the targets are as above.
        The v7x's price and power follow from assumed costs of its
        parts, and [Validation](validation.md) gives the errors of the real chips.""",
        table(*ranking(comparison, bottleneck=lambda each: each.result.bottleneck.resource if each.result else "–")),
        f"""With striped weights, the v7x has {times(CAPACITY)} the capacity of these real chips. A token costs
        {times(USD)} as much, and takes {times(JOULES)} the energy.""",
    ]


SECTIONS = {"pairs": pairs, "sides": sides, "chips": real_chips}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sections", nargs="*", default=list(SECTIONS), help=listed(list(SECTIONS)))
    parser.add_argument("--azure", required=True, help="the 2023 conversation trace of Azure/AzurePublicDataset")
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    for name in options.sections:
        blocks = SECTIONS[name](TraceStudies(options.azure, options.out, options.jobs))
        section = "\n\n".join(block if block[0] in "|#" or block[:3] == "```" else wrapped(block) for block in blocks)
        PAGE.write_text(with_section(PAGE.read_text(encoding="utf-8"), section + "\n"), encoding="utf-8")
