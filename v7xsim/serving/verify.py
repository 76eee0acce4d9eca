"""Checks the fast resolution: sampled steps of a run are replayed at event level."""

from collections.abc import Callable

from v7xsim.metrics.counters import total
from v7xsim.metrics.record import Verification
from v7xsim.randomness import stream
from v7xsim.runtime.deployment import Deployment
from v7xsim.serving.pacing import ObservedStep
from v7xsim.timing.event import replay_step

TOLERANCE = 0.02


class StepSampler:
    """Keeps a uniform sample of a run's steps, however many there are."""

    def __init__(self, size: int, seed: int, also: Callable[[ObservedStep], None] | None = None) -> None:
        self._size = size
        self._random = stream(seed, "verify")
        self._also = also
        self._steps: list[ObservedStep] = []

    def see(self, step: ObservedStep) -> None:
        if self._also:
            self._also(step)
        if len(self._steps) < self._size:
            self._steps.append(step)
        elif (slot := int(self._random.random() * (step.number + 1))) < self._size:
            self._steps[slot] = step

    def verify(self, deployment: Deployment) -> Verification | None:
        errors = {step.number: abs(step.operators_ps / event_time_ps(deployment, step) - 1) for step in self._steps}
        if not errors:
            return None
        worst = max(errors, key=errors.__getitem__)
        return Verification(
            steps=len(errors),
            mean_error=sum(errors.values()) / len(errors),
            worst_error=errors[worst],
            worst_step=worst,
            tolerance=TOLERANCE,
            agrees=errors[worst] <= TOLERANCE,
        )


def event_time_ps(deployment: Deployment, step: ObservedStep) -> float:
    """Of the operators; sends between stages are the same code at both resolutions."""
    counters = replay_step(step.instance, deployment.planner, step.condition, step.plan)
    return total(counters, "time") - counters["time", "send", "collectives"]
