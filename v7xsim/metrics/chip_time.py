"""For how long a run's chips were at work. Counters are summed over chips, so rates need this, not the duration."""

from v7xsim.metrics.record import Operator, RunRecord


def tensor_chips(run: RunRecord, phase: str) -> int:
    """The chips that run an operator of this phase together."""
    return next((group.tensor for group in run.groups if group.role == phase), run.groups[0].tensor)


def chip_seconds(run: RunRecord, operator: Operator) -> float:
    working_ms = operator.time_ms - operator.causes_ms.get("queueing", 0.0)
    return working_ms / 1e3 * tensor_chips(run, operator.phase)


def busy_chip_seconds(run: RunRecord) -> float:
    return sum(chip_seconds(run, operator) for operator in run.operators)
