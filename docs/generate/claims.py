"""Writes the findings in docs/claims.md from a check of all claims with their workings. It takes several minutes."""

import re
from collections.abc import Sequence
from pathlib import Path

from _markdown import table

import v7xsim
from v7xsim.claim_checks.findings import ClaimsRecord, Finding
from v7xsim.claim_checks.page import MEANINGS, results_at, suite_table, tally, verdict_table
from v7xsim.claim_checks.wording import amount, as_claimed, settings

PAGE = Path(__file__).parents[1] / "claims.md"
HEADLINES = (
    *("decode-p99", "decode-p50", "decode-mfu-counter", "decode-mfu"),
    *("mxu-mfu", "hbm-utilization", "prefill-p99", "load-1000qps"),
)


def code(point: dict[str, object]) -> str:
    return ", ".join(f"`{settings({key.removeprefix('hardware.'): value})}`" for key, value in point.items())


def verdicts(findings: Sequence[Finding]) -> str:
    shown = verdict_table(findings)
    rows = [
        (f"`{name}`", finding.statement, *rest) for finding, (name, *rest) in zip(findings, shown.rows, strict=True)
    ]
    return tally(findings) + "\n\n" + table(("Id", "Claim", *map(str.capitalize, shown.columns[1:])), rows)


def break_evens(findings: Sequence[Finding]) -> str:
    rows = []
    for finding in (each for each in findings if each.working and each.verdict in ("conditional", "holds")):
        edges = [
            f"`{each.name.removeprefix('hardware.')}` {amount(each.break_even)} (default {amount(each.default)})"
            for each in finding.working.assumptions
            if each.break_even is not None
        ]
        together = code(finding.search.settings) if finding.search else "None within the ranges searched"
        rows.append((f"`{finding.id}`", finding.verdict, ", or ".join(edges) or together))
    return table(("Claim", "Verdict", "Where the verdict turns"), rows)


def remedies(findings: Sequence[Finding]) -> str:
    rows = [
        (f"`{finding.id}`", code(remedy.settings), results_at(finding, remedy))
        if remedy.met
        else (f"`{finding.id}`", "None that was tried", f"at best {results_at(finding, remedy)}")
        for finding in findings
        for remedy in (finding.working.remedies if finding.working else ())
    ]
    return table(("Claim", "Smallest change found", "Simulated"), rows)


def target(findings: Sequence[Finding]) -> str:
    rows = [
        (
            f"`{each.id}`",
            as_claimed(each.claimed, each.parts[0].comparison, each.unit),
            amount(each.simulated, each.unit),
            each.label,
        )
        for each in findings
    ]
    return table(("Claim", "Claimed", "On `v7x-target`", "Verdict"), rows)


def render(documented: ClaimsRecord, on_target: ClaimsRecord) -> str:
    suite = suite_table(documented.suite)
    sections = {
        "meanings": table(("Verdict", "When"), ((f"`{name}`", text) for name, text in MEANINGS.items())),
        "verdicts": verdicts(documented.claims),
        "break-evens": break_evens(documented.claims),
        "remedies": remedies(documented.claims),
        "target": target(on_target.claims),
        "suite": table([name.capitalize() for name in suite.columns], suite.rows),
    }
    page = PAGE.read_text(encoding="utf-8")
    for name, section in sections.items():
        start, end = f"<!-- generated: {name} -->", "<!-- end -->"
        text = "\n".join([start, "", section, "", end])
        page = re.sub(f"{start}.*?{end}", lambda _, text=text: text, page, flags=re.DOTALL)
    return page


if __name__ == "__main__":
    everything = v7xsim.claims(working=True, jobs=2)
    headlines = v7xsim.claims(HEADLINES, overrides={"hardware.preset": "v7x-target"}, working=False, jobs=2)
    PAGE.write_text(render(everything, headlines), encoding="utf-8")
