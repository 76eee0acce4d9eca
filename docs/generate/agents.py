"""Writes the section of docs/findings.md on a current MoE model and agents. It takes under a minute."""

import textwrap
from pathlib import Path

from _markdown import AGENTS_HEADING, table, with_section

from v7xsim import Result, load_scenario, simulate
from v7xsim.report.document import number, percent

PAGE = Path(__file__).parents[1] / "findings.md"
STUDY = load_scenario("study-agents")
MATTERS = 0.02  # of the mean latency
PAIR, PCIE = STUDY.hardware.topology.pair_bandwidth_gb_s, STUDY.hardware.host.bandwidth_gb_s

SESSION_KEYS = ("prefix", "turns", "turn_tokens", "think_s", "think_cv")
WORKLOADS = {
    "chat": {f"workload.{key}": None for key in SESSION_KEYS} | {"workload.prompt_tokens": 1000},
    "agents": {},
}
SPLITS = {"a replica on each pair": {}, "one replica on all 8": {"parallel.tensor": 8, "parallel.data": 1}}
RESIDENT, COPIED, NO_PAIRS, SWITCH = "experts in place", "experts from the host", "pairs at PCIe's rate", "one switch"
RIVALS = {
    RESIDENT: {"hardware.moe.switch": "resident"},
    COPIED: {"hardware.moe.switch": "software"},
    NO_PAIRS: {"hardware.topology.pair_bandwidth_gb_s": PCIE},
    SWITCH: {"hardware.topology.kind": "switch", "hardware.topology.chip_bandwidth_gb_s": PAIR + PCIE},
}


class Case:
    """One workload on one split: the documented node, and each rival."""

    def __init__(self, workload: str, split: str) -> None:
        self.workload, self.split = workload, split
        self.documented = self._run({})
        self.rivals = {name: self._run(changes) for name, changes in RIVALS.items()}

    def _run(self, changes: dict) -> Result:
        result = simulate(load_scenario(STUDY, WORKLOADS[self.workload] | SPLITS[self.split] | changes))
        assert result.requests.completed == result.requests.total
        return result

    def change(self, rival: str) -> float:
        return self.rivals[rival].e2e_ms.mean / self.documented.e2e_ms.mean - 1

    def share(self, cause: str) -> float:
        return self.documented.time_s[cause] / sum(self.documented.time_s.values())

    def row(self) -> list[str]:
        run = self.documented
        figures = [number(latency.mean) for latency in (run.ttft_ms, run.tpot_ms, run.e2e_ms)]
        return [self.workload, self.split, *figures, *(signed(self.change(rival)) for rival in RIVALS)]


def signed(change: float) -> str:
    return f"{round(change, 3) or 0:+.1%}".replace("-", "−")


def verdict(changes: list[float]) -> str:
    """On the documented node, from how much longer a request takes on its rival in each case."""
    gains, losses = sum(change > MATTERS for change in changes), sum(change < -MATTERS for change in changes)
    counts = [
        f"{word} in {count} of {len(changes)} cases" for word, count in (("help", gains), ("hurt", losses)) if count
    ]
    return " and ".join(counts) or f"make no difference beyond {MATTERS:.0%}"


def against(cases: list[Case], rival: str) -> str:
    changes = [case.change(rival) for case in cases]
    return f"{verdict(changes)} ({signed(min(changes))} to {signed(max(changes))})"


def between(shares: list[float]) -> str:
    return f"{percent(min(shares))} to {percent(max(shares))}"


def findings(cases: list[Case]) -> list[str]:
    agents = sorted((case for case in cases if case.workload == "agents"), key=lambda case: case.documented.e2e_ms.mean)
    best, worst = agents[0].documented, agents[-1].documented
    padding = best.memory.weights_gb / agents[0].rivals[RESIDENT].memory.weights_gb - 1
    return [
        f"**Remap tables {verdict([case.change(RESIDENT) for case in cases])}** against experts that stay in place, as "
        f"on other chips. Their padding changes the weights' memory by {signed(padding)}. Against the write-up's "
        f"baseline, which copies experts from the host in every layer, they {against(cases, COPIED)}.",
        f"**Pairs {against(cases, NO_PAIRS)}** against links no quicker than PCIe. Against one switch with the same "
        f"{PAIR + PCIE:g} GB/s a chip, they {against(cases, SWITCH)}.",
        f"Reading weights takes {between([case.share('weight_reads') for case in cases])} of the steps' time, routing "
        f"{between([case.share('routing') for case in cases])} and collectives "
        f"{between([case.share('collectives') for case in cases])}.",
        f"Agents wait least with {agents[0].split}: {number(best.session_wait_ms.mean / 1e3, 's')} a session, against "
        f"{number(worst.session_wait_ms.mean / 1e3, 's')}. There, {percent(best.memory.prefix_hit_rate)} of prompt "
        f"tokens hit the cache. {best.bottleneck.sentence}",
    ]


def section(cases: list[Case]) -> str:
    load = STUDY.workload
    setting = (
        f"`study-agents` serves {STUDY.model.preset} to {load.concurrency} clients, for {load.requests} requests with "
        f"one seed. An agent's session has {load.turns} turns, starts with {load.prompt_tokens:,} tokens of which "
        f"{load.prefix.tokens:,} are shared, and thinks for {load.think_s:g} s between turns. Chat is single prompts "
        f"of {WORKLOADS['chat']['workload.prompt_tokens']:,} tokens. Times are the documented node's means. The last "
        "four columns give the change in end-to-end latency on a rival, so + means that the v7x's mechanism helps. "
        "`docs/generate/agents.py` writes this section."
    )
    columns = ["workload", "split", "TTFT (ms)", "TPOT (ms)", "end to end (ms)", *RIVALS]
    blocks = [
        AGENTS_HEADING,
        "\n".join(
            textwrap.fill(f"- {each}", 120, subsequent_indent="  ", break_on_hyphens=False) for each in findings(cases)
        ),
        table(columns, (case.row() for case in cases), right=range(2, len(columns))),
        textwrap.fill(setting, 120, break_on_hyphens=False),
    ]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    written = section([Case(workload, split) for workload in WORKLOADS for split in SPLITS])
    PAGE.write_text(with_section(PAGE.read_text(encoding="utf-8"), written), encoding="utf-8")
