"""Advice as a document."""

import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING

from v7xsim.config.scenario import SpecialKernel
from v7xsim.config.workload import MAX_TOKENS
from v7xsim.counts import counted
from v7xsim.explain.advise.operators import HOT_SHARE
from v7xsim.explain.advise.record import METRICS, Advice, KernelAdvice, OperatorAdvice
from v7xsim.report.document import Block, Document, Heading, Plot, Table, Text
from v7xsim.report.numbers import number, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEAST_SHARE_SHOWN = 0.005
_UNITS = ("ms", "ms", "tokens/s", "GB")


def advice_document(advice: Advice) -> Document:
    blocks: list[Block] = [Text(advice.verdict, "answer"), *_remedies(advice), *_operators(advice)]
    for kernel in advice.kernels:
        blocks += _kernel(kernel)
    yours = "Numerical checks, and a staged roll-out with a switch back, are yours to do: only time is simulated."
    blocks += [Text(advice.setup, "quiet"), Text(yours, "quiet")]
    return Document(f"Advice for {advice.model} on {advice.hardware}", blocks)


def _remedies_plot(advice: Advice) -> "Figure":
    from v7xsim.report.canvas import fixed_canvas

    names = [remedy.name for remedy in advice.remedies]
    figure, (axes,) = fixed_canvas(
        1.2 + 0.45 * len(names), left=0.4 + 0.075 * max(map(len, names), default=0), top=0.35
    )
    for index, (metric, title) in enumerate(METRICS.items()):
        rows = [row + 0.2 * index - 0.3 for row in range(len(names))]
        axes.barh(rows, [100 * (remedy.changes[metric] or 0) for remedy in advice.remedies], 0.2, label=title)
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="change from the baseline (%)", ylim=(len(names) - 0.5, -0.5))
    axes.set_xlim(max(axes.get_xlim()[0], -100), min(axes.get_xlim()[1], 100))
    axes.grid(False, axis="y")
    figure.legend(loc="upper right", ncols=len(METRICS), frameon=False)
    return figure


def _change(change: float | None, threshold: float = 0.0) -> str:
    """A change that is just under `threshold` gets enough digits to show that, such as -4.96% under 5%."""
    if change is None:
        return "–"
    if abs(change) < 0.0005:
        return "0"
    digits = next((n for n in range(1, 5) if abs(change) >= threshold or abs(round(change, n + 2)) < threshold), 5)
    return f"{change:+.{digits}%}"


def _remedies(advice: Advice) -> Iterator[Block]:
    yield Heading("Remedies, each simulated end to end")
    baseline = [number(advice.baseline[metric], unit) for metric, unit in zip(METRICS, _UNITS, strict=True)]
    rows = [
        (
            remedy.name,
            _change(remedy.score),
            *(_change(remedy.changes[metric], advice.min_gain) for metric in METRICS),
            " to ".join(dict.fromkeys(map(_change, remedy.step_changes or [None]))),
            f"{'yes' if remedy.worth_it else 'no'}: {remedy.reason}",
        )
        for remedy in advice.remedies
    ]
    columns = ("remedy", "mean gain", *METRICS.values(), "step time", "worth it")
    yield Table(columns, [("baseline", "", *baseline, "", ""), *rows], "lrrrrrrl")
    yield Text(
        f"The mean gain is the average improvement over the {len(METRICS)} figures beside it. A remedy is worth it if "
        f"it improves a latency or the throughput by at least {percent(advice.min_gain)}, its mean gain is above 0, "
        "and the gain is not chance: it also shows in the time of a step, or in a mean.",
        "quiet",
    )
    caption = "Each remedy alone. Lower is better, except for throughput. Bars end at 100%."
    yield Plot("remedies", caption, lambda: _remedies_plot(advice))
    if worthy := [remedy.options for remedy in advice.remedies if remedy.worth_it]:
        yield Text("To try one that is worth it, add its line:")
        yield Text("\n".join(worthy), "code")


def _operators(advice: Advice) -> Iterator[Block]:
    columns = (
        "operator",
        "share",
        "of a step",
        "hot spot",
        "FLOP/B",
        "of roof",
        "bottleneck",
        "gain at roof",
        "remedy",
    )
    for phase in ("decode", "prefill"):
        operators = [each for each in advice.operators if each.phase == phase]
        if shown := [each for each in operators if max(each.share, each.shape_shares[1] / 10) >= _LEAST_SHARE_SHOWN]:
            yield Heading(f"{phase.capitalize()}: {percent(sum(each.share for each in operators))} of step time")
            yield Table(columns, [_operator_row(each) for each in shown], "lrrlrrlrl")
    yield Text(
        "The share is the operator's part of all step time, and so the most that removing it could save. In a step "
        "that mixes both phases, only the extra time counts as prefill. The other columns come from small, typical "
        f"and large steps of one phase. A stable hot spot takes at least {HOT_SHARE:.0%} of each of those steps. "
        "The roof is the peak rate of the arrays, or the rate of all banks together.",
        "quiet",
    )


def _operator_row(operator: OperatorAdvice) -> tuple[str, ...]:
    least, most = operator.shape_shares
    return (
        operator.name,
        percent(operator.share),
        "–".join(dict.fromkeys(f"{100 * share:.0f}" for share in (least, most))) + "%",
        "stable" if operator.stable_hot_spot else "at times" if most >= HOT_SHARE else "no",
        number(operator.flops_per_byte and float(f"{operator.flops_per_byte:.3g}")),
        percent(operator.roof_share),
        operator.bottleneck,
        percent(operator.most_gain.at_roof),
        next((remedy.name for remedy in operator.remedies if remedy.worth_it), "not worth it"),
    )


def _kernel(advice: KernelAdvice) -> Iterator[Block]:
    yield Heading(f"Special kernel: {_describe(advice.kernel)}")
    gain = (
        f"over the fleet it gains {percent(advice.fleet_gain)} end to end, against an upkeep of "
        f"{percent(advice.upkeep)}. {percent(advice.fallback_rate)} of steps fall back to the generic kernel."
    )
    flawed = next((use for use in advice.fleet if use.flaw), None)
    if advice.decision == "invalid" and flawed:
        yield Text(f"It cannot be judged, because on {flawed.hardware} the node {flawed.flaw}.", "answer")
    else:
        yield Text(f"{advice.decision.capitalize()} it: {gain}", "answer")
    uses = [
        (
            use.hardware,
            *map(percent, (use.fleet_share, use.fallback_rate, use.gain)),
            *map(_change, use.changes.values()),
        )
        for use in advice.fleet
    ]
    yield Table(("hardware", "of fleet", "fallback", "gain", *METRICS.values()), uses)
    shapes = dict.fromkeys(f"{cell.phase} {cell.batch:,} × {cell.context:,}" for cell in advice.matrix)
    rows = [
        (*names, *(f"{cell.gain:.1%}" if cell.supported else "generic" for cell in cells))
        for names, cells in itertools.groupby(advice.matrix, lambda cell: (cell.hardware, cell.dtype))
    ]
    yield Text("Time saved in one step of batch × context:")
    yield Table(("hardware", "dtype", *shapes), rows, "ll" + "r" * len(shapes))


def _describe(kernel: SpecialKernel) -> str:
    parts = [f"{kernel.operator} at {kernel.speedup:g}×", " or ".join(kernel.hardware), " or ".join(kernel.dtypes)]
    if kernel.max_tokens < MAX_TOKENS:
        parts.append(f"{kernel.min_tokens:,} to {counted(kernel.max_tokens, 'token')}")
    elif kernel.min_tokens > 1:
        parts.append(f"from {kernel.min_tokens:,} tokens")
    if kernel.alignment > 1:
        parts.append(f"multiples of {kernel.alignment:,}")
    return ", ".join(filter(None, parts))
