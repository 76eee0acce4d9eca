"""Presents a check of claims: the verdicts, each claim's working, a remedy, and what changed since a baseline."""

from collections import Counter
from collections.abc import Iterator, Sequence

from v7xsim.claim_checks.design import is_under, values_of
from v7xsim.claim_checks.findings import (
    BaselineComparison,
    ClaimsRecord,
    DesignChange,
    Difference,
    Finding,
    KernelCheck,
    Part,
    Remedy,
    TriedSettings,
    Working,
)
from v7xsim.claim_checks.wording import (
    as_claimed,
    before_and_after,
    price_change,
    relative_change,
    settings,
    simulated,
    spelled,
)
from v7xsim.config.chip_presets import is_base
from v7xsim.config.hardware_files import load_hardware
from v7xsim.config.loading import load_scenario
from v7xsim.config.parameters import scenario_parameters
from v7xsim.config.scenario import Scenario
from v7xsim.config.stock import chip_name
from v7xsim.config.transfer_error import validation_with_transfer_error
from v7xsim.counts import counted, listed
from v7xsim.report.document import Block, Document, Heading, Table, Text
from v7xsim.report.numbers import MISSING, amount, dollars

MEANINGS = {
    "holds": "the simulation meets it at the default assumptions",
    "conditional": "it is met only at other assumed values",
    "refuted": "it breaks a physical bound, or is missed at every assumed value that was tried",
    "input": "the figure was fed in, and is no evidence",
    "inconsistent": "the write-up's own numbers disagree",
    "untestable": "it needs silicon, real weights or a figure that is not given",
}
# What each label of a refuted claim means, by its basis.
_REFUTATIONS = {
    "bound": "it breaks a physical bound",
    "search": "the simulation misses it on this hardware, and no other value that was tried for an assumed parameter "
    "changes that",
    "wiring": "the simulation does not return a figure that was fed in",
}
MOST_KERNEL_ROWS = 10
_SET_BY_SOFTWARE = ("model", "parallel", "scheduler", "engine", "hardware.hbm.placement", "hardware.hbm.regions")


def claims_document(record: ClaimsRecord, narrow: bool = False) -> Document:
    """The summary for a terminal or a notebook. `narrow` puts the reasons in a second table, to fit a terminal."""
    blocks = list(remedy_blocks(record))
    if blocks:
        blocks.append(
            Heading("Verdicts on the design as it is now, without the remedy" if record.remedy else "Verdicts")
        )
    brief = [finding for finding in record.claims if not finding.working]
    if brief or len(record.claims) > 1:
        tables = [table := verdict_table(record.claims)]
        if narrow:
            tables = [
                Table(table.columns[:-1], [row[:-1] for row in table.rows], table.align),
                Table(("claim", "why"), [(row[0], row[-1]) for row in table.rows], "ll"),
            ]
        blocks += _verdicts(record.claims, tables)
    if brief and not record.remedy:
        hint = (
            f"To see a claim's calculation and a possible fix, run v7xsim claims {brief[0].id} with the same options."
        )
        blocks.append(Text(hint, "quiet"))
    for finding in record.claims:
        if finding.working:
            blocks += [Heading(finding.id), *_finding(finding)]
    if record.suite:
        blocks += _suite(record.suite, by_family=not record.claims, each_kernel=False)
    return Document(_title(record), [*blocks, *_outcome(record, everything=False)])


def claims_page(record: ClaimsRecord, options: str) -> Document:
    """The full report, with a section for each claim. `options` are those that repeat the check on this design."""
    # Failures come first here and last in the terminal, because a page is read from its top and a log from its end.
    blocks = [*remedy_blocks(record), *_outcome(record, everything=True)]
    if record.claims:
        if blocks:
            blocks.append(Heading("Verdicts"))
        blocks += _verdicts(record.claims, [verdict_table(record.claims)._replace(links=True)])
    blocks.append(Text(validation_with_transfer_error(record.scenario.hardware), "quiet"))
    for finding in record.claims:
        blocks += [Heading(finding.id, is_anchor=True), *_finding(finding)]
        blocks += [
            Text("To repeat this check, with its whole working and a finer search for any remedy:"),
            Text(f"v7xsim claims {finding.id}{options}", "code"),
        ]
    if record.suite:
        blocks += _suite(record.suite, by_family=True, each_kernel=True)
    return Document(_title(record), blocks)


def tally(findings: Sequence[Finding]) -> str:
    counts: Counter[str] = Counter(finding.verdict for finding in findings)
    shares = ", ".join(f"{counts[verdict]} {verdict}" for verdict in MEANINGS if verdict in counts)
    return f"{counted(len(findings), 'claim')}: {shares}."


def verdict_table(findings: Sequence[Finding]) -> Table:
    rows = [(each.id, *_figures(_deciding(each)), each.label, each.reason) for each in findings]
    return Table(("claim", "claimed", "simulated", "bound", "verdict", "why"), rows, "lrrrll")


def change_table(differences: Sequence[Difference]) -> Table:
    rows = [(each.id, each.figure, *before_and_after(each), relative_change(each)) for each in differences]
    return Table(("check", "figure", "was", "is", "change"), rows, "llrrr")


def remedy_blocks(record: ClaimsRecord) -> Iterator[Block]:
    """The answer to `--remedy`, if that was asked for."""
    if record.why_no_remedy:
        yield Text(f"No remedy was found. {record.why_no_remedy}", "answer")
    if not (remedy := record.remedy):
        return
    if not remedy.changes:
        yield Text("The design meets the claimed figures as it is, so it needs no remedy.", "answer")
        return
    yield Text(
        f"The cheapest remedy found is {settings(remedy.changes)}. It meets the claimed figures "
        f"{price_change(remedy.cost_ratio)}: the hardware then costs {dollars(remedy.usd_per_hour)} per hour.",
        "answer",
    )
    yield _remedy_keys(record.scenario, remedy)
    rows = [
        (
            it.id,
            it.name,
            as_claimed(it.claimed, it.comparison, it.unit),
            amount(it.before, it.unit),
            amount(it.after, it.unit),
        )
        for it in remedy.figures
    ]
    yield Table(("claim", "figure", "claimed", "now", "with the remedy"), rows, "llrrr")
    yield Text("To check the claims with this remedy, run:")
    yield Text(remedy.command, "code")
    yield Text("With --out, --remedy also saves the remedy as the hardware file remedy.toml.")


def _remedy_keys(scenario: Scenario, remedy: Remedy) -> Table:
    before = values_of(scenario)
    meanings = {each.key: each.note for each in scenario_parameters(load_scenario(scenario, remedy.changes))}
    rows = [
        (key, spelled(before.get(key, MISSING)), spelled(value), meanings.get(key, ""))
        for key, value in remedy.changes.items()
    ]
    return Table(("key", "now", "with the remedy", "meaning"), rows, "lrrl")


def _title(record: ClaimsRecord) -> str:
    hardware = record.scenario.hardware
    if is_base(hardware.preset):
        return f"Claims judged on {chip_name(hardware)}"
    return f"Claims judged on {'a variant of ' if hardware != load_hardware(hardware.preset) else ''}{hardware.preset}"


def _verdicts(findings: Sequence[Finding], tables: Sequence[Table]) -> list[Block]:
    in_order = sorted(findings, key=lambda each: list(MEANINGS).index(each.verdict))
    seen = {each.label: _REFUTATIONS.get(each.basis or "", MEANINGS[each.verdict]) for each in in_order}
    meanings = " ".join(f"{label}: {text}." for label, text in seen.items())
    return [Text(tally(findings), "answer"), *tables, Text(meanings, "quiet")]


def _finding(finding: Finding) -> Iterator[Block]:
    yield Text(f"{finding.label}. {finding.reason}", "answer")
    if finding.working:
        yield from _remedies(finding, finding.working)
    if source := " ".join(filter(None, [finding.statement, finding.section and f"(§{finding.section})"])):
        yield Text(f"The claim: {source}")
    rows = [(part.name, *_figures(part), _status(part)) for part in finding.parts]
    yield Table(("figure", "claimed", "simulated", "bound", "met"), rows, "lrrrl")
    if finding.note:
        yield Text(finding.note, "quiet")
    if finding.working:
        yield from _working(finding, finding.working)
    if finding.decisions:
        decisions = [(each.text, settings(each.keys)) for each in finding.decisions]
        yield Table(("It rests on these decisions", "keys that change them"), decisions, "ll")


def _deciding(finding: Finding) -> Part:
    return next(part for part in finding.parts if part.decides)


def _figures(part: Part) -> tuple[str, str, str]:
    unit = part.unit
    return as_claimed(part.claimed, part.comparison, unit), simulated(part), amount(part.bound, unit)


def _status(part: Part) -> str:
    status = "no: the run does not count" if part.flaw else {True: "yes", False: "no", None: "not judged"}[part.met]
    if part.needs_tolerance:
        status += ", within the tolerance"
    return f"{status}, fed in" if part.fed_in else status


def _working(finding: Finding, working: Working) -> Iterator[Block]:
    yield Table(("How it is worked out",), [(line,) for line in (*working.method, *working.arithmetic)], "l")
    if working.commands:
        yield Text("To rerun it:")
        yield from (Text(command, "code") for command in working.commands)
    if rows := [
        (
            each.name,
            "" if each.default is None else spelled(each.default),
            "; ".join(f"{_setting(end, each.name)} → {results_at(finding, end)}" for end in each.tried),
            amount(each.break_even),
        )
        for each in working.assumptions
        if each.matters
    ]:
        yield Table(("assumption", "default", "moved alone", "break-even"), rows, "lrlr")
    if idle := [each.name for each in working.assumptions if not each.matters]:
        yield Text(f"Moved alone, these change it by under 1%: {', '.join(idle)}.", "quiet")
    if (search := finding.search) and len(search.settings) > bool(working.assumptions):
        where = "It is met" if search.met else "It comes nearest"
        yield Text(f"{where}, at {results_at(finding, search)}, with {settings(search.settings)}.")


def _remedies(finding: Finding, working: Working) -> Iterator[Block]:
    if working.why_no_remedy:
        nearest = "".join(f" The nearest gives {results_at(finding, it)}." for it in working.remedies if not it.met)
        yield Text(working.why_no_remedy + nearest, "answer" if finding.verdict == "refuted" else "quiet")
    for remedy in (each for each in working.remedies if each.met):
        kind = (
            "Remedy with no new hardware" if needs_no_hardware(remedy) else f"Remedy, {price_change(remedy.cost_ratio)}"
        )
        yield Text(f"{kind}: {settings(remedy.settings)}. It gives {results_at(finding, remedy)}.", "answer")
        yield Text(remedy.command, "code")


def needs_no_hardware(remedy: DesignChange) -> bool:
    """Whether a remedy changes only the model's precision, or where the software puts the data."""
    return all(is_under(key, _SET_BY_SOFTWARE) for key in remedy.settings)


def _setting(end: TriedSettings, name: str) -> str:
    if list(end.settings) == [name]:
        return spelled(end.settings[name])
    return settings({key.rpartition(".")[2]: value for key, value in end.settings.items()})


def results_at(finding: Finding, point: TriedSettings) -> str:
    if all(value is None for value in point.simulated):
        return "cannot run"
    units = [part.unit for part in finding.parts if part.met is not None]
    return " and ".join(map(amount, point.simulated, units))


def _suite(suite: Sequence[KernelCheck], by_family: bool, each_kernel: bool) -> Iterator[Block]:
    ran = [check for check in suite if check.value is not None]
    skipped = f"; {len(suite) - len(ran)} do not apply to this design" if len(ran) < len(suite) else ""
    yield Heading("Synthetic suite")
    yield Text(f"{sum(check.passed for check in ran)} of {len(ran)} micro-kernels keep to their bounds{skipped}.")
    if by_family:
        yield suite_table(ran)
    if each_kernel:
        rows = [(each.id, *(amount(value, each.unit) for value in (each.value, each.least, each.most))) for each in ran]
        yield Table(("micro-kernel", "simulated", "least", "most"), rows, folded_under="Every micro-kernel")


def suite_table(suite: Sequence[KernelCheck]) -> Table:
    rows = []
    for family in dict.fromkeys(check.id.partition("/")[0] for check in suite):
        checks = [check for check in suite if check.id.startswith(f"{family}/")]
        ratios = [check.value / check.least for check in checks if check.value is not None and check.least]
        tightest = f"{min(ratios):.3f}×" if ratios else "–"
        rows.append((family, str(len(checks)), str(sum(check.passed for check in checks)), tightest))
    return Table(("family", "kernels", "within bounds", "nearest to its bound"), rows)


def _outcome(record: ClaimsRecord, everything: bool) -> Iterator[Block]:
    if record.baseline:
        yield from _against_baseline(record, record.baseline, everything)
    if failures := [each for each in record.failures if each.kind != "remedy"]:
        yield Heading("Failed")
    yield from (Text(f"{each.id}: {each.message}", "warning") for each in failures if each.kind != "baseline")
    if moved := list(dict.fromkeys(each.id for each in record.failures if each.kind == "baseline")):
        yield Text(f"Not as in the baseline: {listed(moved)}.", "warning")
        yield Text("If that is intended, run this check again with --record in place of --baseline.")


def _against_baseline(record: ClaimsRecord, comparison: BaselineComparison, everything: bool) -> Iterator[Block]:
    yield Heading("Against the baseline")
    noise = " or within its noise" if any(each.figure == "seed" for each in comparison.scenario_changes) else ""
    if count := len(comparison.differences):
        yield Text(f"{counted(count, 'difference')}. {_what_changed(record, comparison)}", "warning")
    else:
        yield Text(f"Every verdict is the same, and every value within {comparison.tolerance * 100:g}%{noise}.")
    if comparison.scenario_changes:
        rows = [(each.figure, *before_and_after(each)) for each in comparison.scenario_changes]
        yield Table(("scenario key", "was", "is"), rows)
    kernels = [each for each in comparison.differences if each.is_of_a_kernel]
    shown = [each for each in comparison.differences if not each.is_of_a_kernel]
    shown.sort(key=lambda each: each.figure != "verdict")
    shown += kernels if everything else kernels[:MOST_KERNEL_ROWS]
    if shown:
        yield change_table(shown)
    if len(shown) < count:
        yield Text(f"{counted(count - len(shown), 'more micro-kernel')} moved. --json and --out list them.", "quiet")
    if comparison.not_in_baseline:
        yield Text(f"Not in the baseline, so not compared: {listed(comparison.not_in_baseline)}.", "quiet")
    if comparison.not_checked:
        yield Text(f"In the baseline, but not checked: {listed(comparison.not_checked)}.", "quiet")


def _what_changed(record: ClaimsRecord, comparison: BaselineComparison) -> str:
    version = f"v7xsim went from {comparison.version} to {record.version}"
    if comparison.version != record.version:
        return f"{version}, and the scenario {'changed too' if comparison.scenario_changes else 'is the same'}."
    if comparison.scenario_changes:
        return "The scenario changed; the version is the same."
    return "The version and the scenario are the same, so the code, a preset or a claim's definition changed."
