"""Presents the result of a search as a report, and as rows for a CSV file."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from v7xsim.config.hardware import LABEL_KEYS
from v7xsim.config.layers import choices_of
from v7xsim.config.settings import as_options
from v7xsim.config.tables import is_within
from v7xsim.counts import counted
from v7xsim.experiments.metrics import CAPACITY, is_latency
from v7xsim.experiments.ties import ONE_SEED_TIE
from v7xsim.metrics.goals import Goal
from v7xsim.report.document import Block, Document, Heading, Table, Text
from v7xsim.report.numbers import dollars, number
from v7xsim.studies.search.graph_table import graph_blocks
from v7xsim.studies.search.record import Finalist, Robustness, SearchRecord, TriedDesign
from v7xsim.studies.wording import Row, amount, estimate_columns, metric_name, setup_of, value_text, with_margin

_ENDINGS = {
    "exhausted": "Every design that could win was tried.",
    "converged": "It stopped when no untried design promised a gain.",
    "budget": "It stopped at its budget, so a better design may remain: raise --runs.",
}
_LONGEST_COMMAND = 1200
_NOT_OPTIONS = ("name", *LABEL_KEYS, "workload.sha256")


def search_document(found: SearchRecord, saved_in: Path | None = None) -> Document:
    """`saved_in` is the folder that holds `best.toml`, if the search was saved."""
    leader = found.best or found.nearest
    assert leader
    blocks: list[Block] = [*(_answer(found, leader) if found.best else _no_answer(found, leader))]
    if found.robustness:
        blocks.append(Text(_robustness(found, found.robustness)))
    if found.best:
        blocks += _how_to_run(found.best, saved_in)
    if len(found.front) > 1:
        blocks += _front(found)
    if found.runners_up:
        blocks += [Heading("How the runners-up compare" if found.best else "The next nearest")]
        blocks += [Table(("design", "why"), [(each.name, _why(each)) for each in found.runners_up], "ll")]
    blocks += [*graph_blocks(found), Heading("How it searched"), *_method(found)]
    if leader.result:
        blocks.append(setup_of(leader.result))
    subject = f" for {leader.result.model}" if leader.result else ""
    at_capacity = ", with each design at its capacity" if found.at_capacity else ""
    return Document(f"Search for the {_what_is_sought(found)}{subject}{at_capacity}", blocks)


def search_rows(found: SearchRecord) -> list[Row]:
    tried: Sequence[TriedDesign] = found.tried or [each for each in [found.nearest] if each]
    keys = dict.fromkeys(key for each in tried for key in each.values)
    on_front, rows = {each.name for each in found.front}, []
    for each in tried:
        row = {"design": each.name} | {key: each.values.get(key) for key in keys}
        for metric, estimate in each.metrics.items():
            row |= estimate_columns(metric, estimate, 2) | {f"{metric}.first_seed": estimate.samples[0]}
        flags = {
            "seeds": 1 + each.fresh_seeds,
            "meets": each.meets,
            "pareto": each.name in on_front,
            "short_run": each.is_short,
            "confirmed": each.is_confirmed,
        }
        rows.append(row | flags | {"bottleneck": each.bottleneck, "reason": each.reason})
    return rows


def _what_is_sought(found: SearchRecord) -> str:
    return f"{'highest' if found.maximise else 'lowest'} {metric_name(found.objective)}"


def _targets(found: SearchRecord) -> str:
    goals = map(Goal.parse, found.goals)
    return " and ".join(f"{metric_name(it.metric)} {it.comparison} {amount(it.metric, it.limit, True)}" for it in goals)


def _unit(metric: str) -> str:
    return " ms" if is_latency(metric) else " requests/s" if metric == CAPACITY else ""


def _answer(found: SearchRecord, best: Finalist) -> Iterator[Block]:
    figures = [f"{metric_name(name)} {with_margin(name, it)}{_unit(name)}" for name, it in best.metrics.items()]
    targets = f" that meets {_targets(found)}" if found.goals else ""
    tie = f", in a tie with {counted(len(found.tied_with), 'other')}," if found.tied_with else ""
    means = f" (means over {_all_seeds(best)})" if best.fresh_seeds else ""
    yield Text(f"The best design found{targets}{tie} is {best.name}: {', '.join(figures)}{means}.", "answer")
    if (run := best.result) and (cost := run.cost):
        prices = "a quoted rent" if cost.is_quoted else "assumed prices"
        when = "At its capacity" if found.at_capacity else "On the first seed"
        yield Text(
            f"{when}, on {counted(run.chips_used, 'chip')}, it costs {dollars(cost.usd_per_hour)} per hour and "
            f"{dollars(cost.usd_per_million_tokens)} per million tokens, at {prices}, "
            f"and draws {number(cost.watts, 'W')}. {run.bottleneck.sentence if run.bottleneck else ''}".strip()
        )
    seeds = counted(best.fresh_seeds, "fresh seed")
    if not best.fresh_seeds:
        yield Text("It was not confirmed on fresh seeds.", "warning")
    elif best.fresh_seeds_met == best.fresh_seeds:
        yield Text(f"It was confirmed on {seeds}, which the search did not use to find it.")
    else:
        safer = next((each for each in found.tried if 0 < each.fresh_seeds == each.fresh_seeds_met), None)
        hint = f" {safer.name} met them on every seed." if safer else " Search with tighter targets to leave room."
        yield Text(
            f"It is at the edge of the targets: it met them on {best.fresh_seeds_met} of {seeds}.{hint}", "warning"
        )


def _how_to_run(best: Finalist, saved_in: Path | None) -> Iterator[Block]:
    yield Heading("How to run the best design")
    yield Table(
        ("key", "value"), [(key, value_text(each)) for key, each in best.values.items() if each is not None], "ll"
    )
    where = "beside the report" if saved_in else "beside the report, if the search is saved with --out"
    yield Text(f"The file best.toml is your scenario with these keys set. It is {where}. To run it:")
    path = Path(saved_in or "", "best.toml").as_posix()
    yield Text(f'v7xsim run "{path}"' if " " in path else f"v7xsim run {path}", "code")
    choices = choices_of(best.result.scenario) if best.result and not saved_in else {}
    values = {key: each.value for key, each in choices.items() if not any(is_within(key, it) for it in _NOT_OPTIONS)}
    if values and len(command := f"v7xsim run {as_options(values)}") <= _LONGEST_COMMAND:
        yield Text("This command runs the same without that file:")
        yield Text(command, "code")


def _no_answer(found: SearchRecord, nearest: Finalist) -> Iterator[Block]:
    if not nearest.result and not (found.at_capacity and found.tried):
        screened = " that were screened" if found.screened < found.designs else ""
        yield Text(
            f"None of the designs{screened} can run. The nearest is {nearest.name}: {nearest.reason.rstrip('.')}.",
            "answer",
        )
        return
    which = "No design" if found.ending == "exhausted" else "No design that was tried"
    wanted = f"meets {_targets(found)}" if found.goals else "serves this workload"
    limit = nearest.result.bottleneck.sentence if nearest.result and nearest.result.bottleneck else ""
    yield Text(f"{which} {wanted}: the nearest is {nearest.name}, but {nearest.reason}. {limit}".strip(), "answer")


def _robustness(found: SearchRecord, test: Robustness) -> str:
    text = f"Over {counted(test.samples, 'random setting')} of {counted(test.parameters, 'assumed parameter')}"
    if not test.runs_in:
        return f"{text}, it can run in none."
    text += f", it can run in {test.runs_in}, and" if test.runs_in < test.samples else ", it"
    text += f" {'meets the targets' if found.goals else 'serves this workload'} in {test.meets_in}"
    text += f" (it most often misses {test.commonest_fault})." if found.goals and test.commonest_fault else "."
    if test.rival:
        outcome = f"beats it in {test.beaten_in}, so the choice rests on the assumptions" if test.beaten_in else ""
        text += f" The runner-up ({test.rival}) {outcome or 'beats it in none'}."
    low, high = (amount(found.objective, each, True) for each in test.objective_span or (None, None))
    return (
        text + f" In those settings its {metric_name(found.objective)} ranges from {low} to {high}."
        if low != high
        else text
    )


def _front(found: SearchRecord) -> Iterator[Block]:
    """All designs ran on the first seed, and only a few on more. So the means get a table of their own."""
    metrics = list(found.front[0].metrics)
    columns = ["design", *(metric_name(metric, with_unit=True) for metric in metrics)]
    rows = [
        [each.name, *(amount(metric, each.metrics[metric].samples[0]) for metric in metrics), _confirmation(each)]
        for each in found.front
    ]
    yield Heading(f"Pareto front of {metric_name(found.objective)} and {metric_name(found.trade_off)}")
    rivals = "No design that was tried and meets the targets" if found.goals else "No design that was tried"
    yield Text(f"{rivals} beats these in both metrics. On the first seed, they give:")
    yield Table([*columns, ""], rows, "l" + "r" * len(metrics) + "l")
    repeated = [each for each in found.front if each.fresh_seeds]
    if any(not estimate.is_exact for each in repeated for estimate in each.metrics.values()):
        yield Text(f"Those that also ran on fresh seeds have these means over {_all_seeds(repeated[0])}:")
        means = [[each.name, *(with_margin(metric, each.metrics[metric]) for metric in metrics)] for each in repeated]
        yield Table(columns, means)


def _all_seeds(design: TriedDesign) -> str:
    return counted(1 + design.fresh_seeds, "seed")


def _confirmation(design: TriedDesign) -> str:
    if design.is_confirmed:
        return "confirmed"
    if design.fresh_seeds:
        return f"not confirmed: met on {design.fresh_seeds_met} of {counted(design.fresh_seeds, 'fresh seed')}"
    return "not confirmed: short run only" if design.is_short else "not confirmed: one seed only"


def _why(design: TriedDesign) -> str:
    limit = f"; bottleneck: {design.bottleneck}" if design.bottleneck else ""
    return ("in a short run, " if design.is_short and not design.meets else "") + design.reason + limit


def _method(found: SearchRecord) -> Iterator[Block]:
    sample = f", of which a sample of {found.screened:,} was screened" if found.screened < found.designs else ""
    short = (
        f" Short runs, of {counted(found.short_requests or 0, 'request')}: {found.short_runs:,}."
        if found.short_runs
        else ""
    )
    if found.at_capacity:
        short = f" Each run is a search for one design's capacity, and {found.short_runs:,} of them were rough ones."
    space, ending = "The space", _ENDINGS[found.ending]
    if (simulated := sum(each.is_simulated for each in found.graphs)) < len(found.graphs):
        space = f"Only {simulated} of the {len(found.graphs)} graphs were chosen for simulation, so the space"
        if found.ending == "exhausted":
            ending = "A graph that was not simulated may still be better."
    yield Text(
        f"{space} has {counted(found.designs, 'design')}{sample}. The search tried {len(found.tried):,}. It made "
        f"{counted(found.runs, 'run')}, and was allowed {found.budget:,}.{short} {ending}"
    )
    figures = (each for design in found.front for each in design.metrics.values())
    has_intervals = any(each.high is not None and not each.is_exact for each in figures)
    legend = "± is a 95% interval over seeds. " if has_intervals else ""
    for reason, count in found.ruled_out.items():
        yield Text(f"{count:,} {'is' if count == 1 else 'are'} ruled out: {reason}.")
    yield Text(
        f"{legend}A tie is a difference within noise, which on one seed is taken as {ONE_SEED_TIE:.0%}.",
        "quiet",
    )
