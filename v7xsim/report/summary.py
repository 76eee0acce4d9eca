"""The summary of a run, which fits on one screen, and the breakdown of a step by operator."""

from collections.abc import Iterator

from v7xsim.config.sides import chips_text, validation_text
from v7xsim.counts import counted
from v7xsim.metrics.record import FaultOutcome, Latency, RunRecord, StepRecord
from v7xsim.report.document import Block, Document, Heading, Table, Text, cause_name
from v7xsim.report.fabric import fabric_name, main_collective
from v7xsim.report.numbers import dollars, number, percent
from v7xsim.report.setup import overload_text, workload_text
from v7xsim.report.write_up import documented_results, goal_rows

_TERMS = (
    "TTFT: time to first token. ITL: inter-token latency, each gap between two tokens. TPOT: time per output token, "
    "a request's mean gap. P99: the 99th percentile. MFU: model FLOPs utilisation. HBM: the chips' memory."
)


def run_title(run: RunRecord) -> str:
    scenario, group = run.scenario, run.groups[-1]
    degrees = {
        "tensor": group.tensor,
        "pipeline": group.pipeline,
        "data": len(run.groups),
        "expert": group.expert,
        "context": group.context,
    }
    split = " × ".join(f"{name} {degree}" for name, degree in degrees.items() if degree > 1)
    if group.attention == "data":
        split += ", data-parallel attention"
    if group.role != "both":
        split = "disaggregated"
    node = ", ".join(filter(None, [counted(run.chips_used, "chip"), split.removeprefix(", ")]))
    engine = f" with {scenario.engine.preset}" if scenario.engine.preset != "none" else ""
    return f"{run.model} on {chips_text(scenario)} ({node}){engine}, {scenario.workload.kind} workload"


def run_summary(run: RunRecord, says_how_to_save: bool = True) -> Document:
    latencies = {"TTFT": run.ttft_ms, "ITL": run.itl_ms, "TPOT": run.tpot_ms, "end to end": run.e2e_ms}
    if run.sessions:
        latencies |= {"session": run.session_ms, "session, less thinking": run.session_wait_ms}
    for label, each in run.classes.items():
        latencies |= {f"TTFT, {label}": each.ttft_ms, f"TPOT, {label}": each.tpot_ms}
    blocks: list[Block] = [
        Text(f"Workload: {workload_text(run.scenario.workload)}."),
        *_requests(run),
        Table(("ms", "mean", "P50", "P90", "P99", "max", "samples"), [_row(*item) for item in latencies.items()]),
        Text(_TERMS, "quiet"),
        *_overload(run),
        Table(("", ""), list(_figures(run)), "ll"),
    ]
    if run.bottleneck:
        blocks.append(Text(run.bottleneck.sentence, "answer"))
    blocks += _troubles(run)
    if check := run.verification:
        verdict = "agrees with" if check.agrees else "DISAGREES with"
        contended = f" ({check.contended_steps} of them shared a link or a bank)" if check.contended_steps else ""
        errors = f"mean error {percent(check.mean_error)}, worst {percent(check.worst_error)} (step {check.worst_step})"
        blocks.append(Text(f"fast {verdict} event on {counted(check.steps, 'sampled step')}{contended}: {errors}."))
    blocks.append(Text(validation_text(run.scenario), "quiet"))
    if run.accuracy:
        blocks.append(Text(run.accuracy.sentence, "warning" if run.accuracy.outside else "plain"))
    blocks += documented_results(run)
    if says_how_to_save:
        blocks.append(Text("For a report with plots, run again with --out DIR (in Python, out=DIR).", "quiet"))
    return Document(run_title(run), blocks)


def step_summary(step: StepRecord, what: str) -> Document:
    limit = max(step.bounds_ms, key=step.bounds_ms.__getitem__)
    operators = [
        (
            each.name,
            number(each.time_ms),
            percent(each.share),
            number(each.flops / 1e9),
            number(each.hbm_bytes / 1e6),
            cause_name(max(each.causes_ms, key=each.causes_ms.__getitem__, default="")),
        )
        for each in step.operators
    ]
    causes = [
        (cause_name(cause), number(time_ms), percent(time_ms / step.time_ms))
        for cause, time_ms in sorted(step.causes_ms.items(), key=lambda item: -item[1])
    ]
    return Document(
        f"{step.model} on {step.hardware} ({counted(step.chips_used, 'chip')}): {what}, at {step.fidelity} resolution",
        [
            Text(
                f"{number(step.time_ms, 'ms')}, {percent(step.time_ms / step.bound_ms - 1)} above the physical bound "
                f"of {number(step.bound_ms, 'ms')}, which is set by {limit}.",
                "answer",
            ),
            Text(f"MFU {percent(step.mfu)}; duty cycle (mfu_counter) {percent(step.mfu_counter)}."),
            Text(f"Repeated without a pause, a chip draws {number(step.power_w, 'W')} at {step.clock_mhz:,.0f} MHz."),
            Table(("operator", "ms", "share", "GFLOP", "HBM MB", "main cause"), operators, "lrrrrl"),
            Heading("By cause"),
            Table(("cause", "ms", "share"), causes),
            Text(step.validation, "quiet"),
        ],
    )


def _row(name: str, latency: Latency) -> tuple[str, ...]:
    figures = (latency.mean, latency.p50, latency.p90, latency.p99, latency.max)
    return name, *map(number, figures), f"{latency.count:,}"


def _requests(run: RunRecord) -> Iterator[Block]:
    requests = run.requests
    yield Text(
        f"It took {number(run.duration_s, 's')} of simulated time and {counted(run.steps, 'step')}. Requests: "
        f"{requests.completed:,} completed, {requests.rejected:,} rejected, {requests.failed:,} failed."
    )
    if sessions := run.sessions:
        yield Text(
            f"The requests are the turns of {counted(sessions.total, 'session')}, of which {sessions.completed:,} "
            "completed."
        )
    for reason, count in requests.reasons.items():
        yield Text(f"  {count:,} not served: {reason}.", "warning")
    if "kv-too-large" in requests.codes:
        yield Text("  To make room for their KV, raise parallel.tensor or choose a smaller model.kv_dtype.", "warning")


def _overload(run: RunRecord) -> Iterator[Block]:
    if overload := overload_text(run):
        yield Text(
            f"OVERLOADED: {overload} TTFT and end-to-end percentiles grow with the length of the run.",
            "warning",
        )


def _figures(run: RunRecord) -> Iterator[tuple[str, str]]:
    rates, fabric = run.throughput, run.fabric
    load = {True: "; overloaded", False: "; not overloaded", None: ""}[run.overloaded]
    yield (
        "Throughput",
        f"{number(rates.requests_per_s)} requests/s, {number(rates.output_tokens_per_s)} tokens/s{load}",
    )
    if run.tokens_per_s_per_user:
        yield "Each user", f"{number(run.tokens_per_s_per_user)} tokens/s"
    if rates.goodput_per_s is not None:
        yield "Goodput", f"{number(rates.goodput_per_s)} requests/s met the targets"
    yield "MFU", f"{percent(run.mfu)} of peak FLOPs; duty cycle (mfu_counter) {percent(run.mfu_counter)}"
    banks = " ".join(f"{bank}:{share:.0%}" for bank, share in enumerate(run.bank_utilization))
    yield "HBM use", f"{percent(run.hbm_utilization)}; by bank {banks}"
    if fabric.exposed_communication_s:
        exposed = fabric.exposed_communication_s / sum(run.time_s.values())
        crossed = f"; {number(fabric.cross_pair_bytes / 1e9, 'GB')} crossed between pairs"
        where = crossed if fabric.kind == "ring-tree" else f", on {fabric_name(fabric)}"
        yield "Links", f"{percent(exposed)} of step time{where}"
    if collective := main_collective(fabric):
        yield "Collectives", ", ".join(collective)
    if drafts := run.speculation:
        drafted = f"{drafts.draft_tokens:.3g}"
        gained = (
            f"{drafts.acceptance_length:.2f} tokens per step from {drafted} {'draft' if drafted == '1' else 'drafts'}"
        )
        yield "Speculation", f"{gained}; ITL is the gap between steps"
    if run.memory.prefix_hit_rate is not None:
        yield "Prefix cache", f"{percent(run.memory.prefix_hit_rate)} of prompt tokens were found in the cache"
    if tiers := run.kv_tiers:
        hits = (
            f"{percent(tiers.hbm_hit_rate)} hit in HBM, {percent(tiers.host_hit_rate)} on the host, "
            f"{percent(tiers.storage_hit_rate)} in storage; "
        )
        down, up = (number(run.counters[f"kv_{way}_bytes"] / 1e9, "GB") for way in ("offloaded", "fetched"))
        traffic = f"{down} left HBM and {up} came back"
        yield "KV tiers", traffic if tiers.hbm_hit_rate is None else hits + traffic
    yield (
        "Power",
        f"{number(run.power.mean_w, 'W')} for the chips, {number(run.power.tokens_per_j)} tokens/J, "
        f"peak {run.power.peak_temperature_c:.0f} °C{_power_limit(run)}",
    )
    if cost := run.cost:
        yield (
            "Cost",
            f"{dollars(cost.usd_per_hour)} per hour, {dollars(cost.usd_per_million_tokens)} per million tokens "
            f"({price_basis(run)}); {number(cost.watts, 'W')} with fabric and host",
        )
    for side in run.sides:
        yield (
            f"{side.role.capitalize()} side",
            f"{counted(side.chips_used, f'{side.hardware} chip')}: {number(side.chips_w, 'W')}, "
            f"{dollars(side.usd_per_hour)} per hour",
        )
    yield from goal_rows(run)


def price_basis(run: RunRecord) -> str:
    """Says where a run's price comes from."""
    if run.cost and run.cost.is_quoted:
        return "quoted"
    quoted = [hardware.cost.quoted_usd > 0 for hardware, _ in run.chips_by_hardware]
    if any(quoted) and not all(quoted):
        return "one side's stock rent, and the other's assumed prices"
    return "the stock rent, plus changes at assumed prices" if all(quoted) else "assumed prices"


def _power_limit(run: RunRecord) -> str:
    lost_s, limit_w = run.time_s.get("power_limit", 0.0), run.scenario.hardware.power.limit_w
    if lost_s and run.sides:
        return f"; power limits take {percent(lost_s / sum(run.time_s.values()))} of the steps' time"
    if not lost_s or run.power.mean_clock_mhz is None:
        return ""
    return (
        f"; the limit of {limit_w:,g} W takes {percent(lost_s / sum(run.time_s.values()))} of the steps' time, "
        f"at a mean clock of {run.power.mean_clock_mhz:,.0f} MHz"
    )


def _cost_of(fault: FaultOutcome, groups: int) -> str:
    """Returns the sentences that say which groups a fault stopped and which requests it lost, or else nothing."""
    text = ""
    if fault.groups_stopped and groups > 1:
        text = f" It stopped {len(fault.groups_stopped):,} of the {groups:,} groups."
    if fault.groups_stopped and (groups > 1 or fault.requests_lost):
        text += f" It lost {counted(fault.lost_until_detected, 'request')} that arrived before it was detected"
        later = fault.requests_lost - fault.lost_until_detected
        text += f", and {later:,} that arrived later." if later else "."
    return text


def _troubles(run: RunRecord) -> Iterator[Block]:
    health = run.reliability
    if health.stalled:
        what = "the node" if all(run.outages_by_group_s) else "a group of chips"
        yield Text(f"STALLED: {what} stopped, and the watchdog failed its requests.", "warning")
    if health.faults or health.tokens_corrupted or health.tokens_flagged:
        yield Text(
            f"Availability {health.availability:.3%}; {counted(health.tokens_corrupted, 'token')} corrupted, "
            f"{health.tokens_flagged:,} flagged by ECC.",
            "warning",
        )
    for fault in health.faults:
        found = (
            "not detected"
            if fault.time_to_detect_s is None
            else f"detected after {number(fault.time_to_detect_s, 's')}"
        )
        where = f" on node {fault.node}" if run.fabric.nodes > 1 else ""
        yield Text(f"  {fault.kind}{where} at {number(fault.at_s, 's')}: {found}.{_cost_of(fault, len(run.groups))}")
    if preemptions := run.counters["preemptions"]:
        swapped = f", {swaps:,.0f} of them by swapping" if (swaps := run.counters.get("kv_swaps")) else ""
        yield Text(f"KV memory ran out: {counted(preemptions, 'preemption')}{swapped}.", "warning")
    for alarm in run.alarms:
        yield Text(
            f"{alarm.name} exceeded {alarm.above:g} at {number(alarm.first_s, 's')}, and reached {number(alarm.peak)}.",
            "warning",
        )
