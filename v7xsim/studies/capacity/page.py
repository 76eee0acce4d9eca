"""What `capacity` found, as a report."""

from collections.abc import Iterator

from v7xsim.config.sides import chips_text
from v7xsim.counts import counted
from v7xsim.report.document import Block, Document, Text
from v7xsim.report.numbers import number
from v7xsim.studies.attempts_page import attempt_blocks
from v7xsim.studies.capacity.study import STEADY_METRICS, CapacityRecord
from v7xsim.studies.wording import amount, value_text


def capacity_document(found: CapacityRecord) -> Document:
    goals, run = " and ".join(found.goals), found.result
    blocks: list[Block]
    if found.rate_per_s is None:
        lowest = number(found.attempts[0].value)
        blocks = [Text(f"No rate meets {goals}: even at {lowest} requests/s, {found.limit}.", "answer")]
    else:
        rate = value_text(found.rate_per_s)
        tokens, mfu, cost, _ = (amount(metric, found.metrics[metric].mean) for metric in STEADY_METRICS)
        blocks = [
            Text(f"{rate} requests/s meets {goals} without overload. At 10% more, {found.limit}.", "answer"),
            Text(
                f"In steady state that gives {tokens} tokens/s, an MFU of {mfu}, and {cost} per million tokens. "
                f"With a full queue and no targets, the node sustains {number(found.sustainable_per_s)} requests/s."
            ),
            *_method(found),
        ]
    blocks += attempt_blocks("requests/s", found.attempts, found.rate_per_s, run)
    return Document(f"Capacity of {chips_text(run.scenario)} for {run.model}", blocks)


def _method(found: CapacityRecord) -> Iterator[Text]:
    run, edges = found.result, [each for each in found.over_seeds.samples if each is not None]
    repeats = run.scenario.workload.repeats
    length = counted(run.requests.total, "request") + (f" (the trace, {repeats:,} times over)" if repeats else "")
    if len(edges) == 1:
        yield Text(f"It held on one run of {length}. With --seeds 3, the rate must hold on three.")
    elif found.over_seeds.is_exact:
        yield Text(f"It held on {len(edges)} seeds, each with {length}. All of them give the same rate.")
    else:
        yield Text(
            f"It held on {len(edges)} seeds, each with {length}. Alone, the seeds would allow {number(min(edges))} "
            f"to {number(max(edges))} requests/s. The table shows the strictest."
        )
