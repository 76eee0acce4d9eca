"""From a scenario to the record of its run."""

from dataclasses import replace

from v7xsim.config.loading import load_scenario
from v7xsim.config.scenario import Scenario
from v7xsim.errors import InputError
from v7xsim.metrics.record import RunRecord
from v7xsim.runtime.deployment import Deployment
from v7xsim.serving.run import Hooks, Run
from v7xsim.serving.saturation import sustainable_rate_per_s
from v7xsim.serving.summary import summarise
from v7xsim.serving.verify import StepSampler
from v7xsim.workload.arrivals import Load, open_load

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
