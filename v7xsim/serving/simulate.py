"""From a scenario to the record of its run."""

from dataclasses import replace

import numpy as np

from v7xsim.config.loading import load_scenario
from v7xsim.config.scenario import Scenario
from v7xsim.errors import DoesNotFitError, InputError
from v7xsim.metrics.record import RunRecord
from v7xsim.runtime.deployment import Deployment
from v7xsim.serving.outcomes import RequestRow
from v7xsim.serving.run import Hooks, Run
from v7xsim.serving.summary import summarise
from v7xsim.serving.verify import StepSampler
from v7xsim.workload.arrivals import Load, length_sample, open_load

# About ten operators a layer at 100 µs each on every chip make this an hour.
MAX_EVENT_CHIP_LAYERS = 3_000_000


def simulate(scenario: Scenario, hooks: Hooks | None = None, verify: int = 0) -> RunRecord:
    """`verify` replays that many sampled steps at event level, and reports how well they agree."""
    hooks = hooks or Hooks()
    deployment = Deployment(scenario)
    if scenario.fidelity == "event":
        _refuse_hours_of_events(deployment)
    sampler = StepSampler(verify, scenario.seed, hooks.on_step) if verify else None
    run = Run(deployment, _open(scenario), replace(hooks, on_step=sampler.see) if sampler else hooks)
    run.play()
    return summarise(run, sampler.verify(deployment) if sampler else None)


def sustainable_rate_per_s(scenario: Scenario) -> float:
    """Requests a second with a full queue, measured between the ramp up and the ramp down."""
    deployment = Deployment(
        load_scenario(scenario, {"fidelity": "fast", "faults": [], "scheduler.queue_timeout_s": None})
    )
    lanes = sum(len(instance.programs) for instance in deployment.instances if instance.replica.role != "prefill")
    seats = 2 * lanes * min(scenario.scheduler.max_batch_size, 1024)
    sample = length_sample(scenario.workload, scenario.seed, max(3 * seats, 512))
    closed = {"workload": {"kind": "closed", "concurrency": seats, "requests": len(sample)}}
    deployment.scenario = load_scenario(deployment.scenario, closed)
    rows: list[RequestRow] = []
    Run(deployment, replace(_open(deployment.scenario), arrivals=iter(sample)), Hooks(on_request=rows.append)).play()
    served = np.array([(row.arrival_s, row.ttft_ms, row.e2e_ms) for row in rows if row.status == "completed"], float)
    if len(served) < 8:
        raise DoesNotFitError(
            f"workload.load needs a rate that the node sustains, but it refuses these requests: {rows[0].reason}."
        )
    starts_s, ends_s = served[:, 0] + served[:, 1] / 1e3, served[:, 0] + served[:, 2] / 1e3

    def progress(time_s: float) -> float:
        # A request counts in part while it decodes, which smooths out batches that end together.
        return float(np.clip((time_s - starts_s + 1e-12) / (ends_s - starts_s + 1e-12), 0, 1).sum())

    first_s, last_s = (
        float(np.quantile(starts_s, 0.25, method="lower")),
        float(np.quantile(starts_s, 0.9, method="lower")),
    )
    if last_s <= first_s:
        return len(served) / float(ends_s.max())
    return (progress(last_s) - progress(first_s)) / (last_s - first_s)


def _open(scenario: Scenario) -> Load:
    return open_load(scenario.workload, scenario.seed, lambda: sustainable_rate_per_s(scenario))


def _refuse_hours_of_events(deployment: Deployment) -> None:
    scenario, replica = deployment.scenario, deployment.instances[0].replica
    most_steps = MAX_EVENT_CHIP_LAYERS // (deployment.shape.layer_count * replica.tensor)

    def check(steps: int) -> None:
        if steps > most_steps:
            raise InputError(
                f'fidelity = "event" would take hours: this run has over {most_steps:,} steps. '
                "Use fewer requests or tokens, or the fast resolution with --verify N."
            )

    fast = load_scenario(scenario, {"fidelity": "fast"})
    Run(Deployment(fast), _open(fast), Hooks(on_step=lambda step: check(step.number))).play()
