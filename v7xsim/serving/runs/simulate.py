"""From a scenario to the record of its run."""

from v7xsim.config.loading import load_scenario
from v7xsim.config.scenario import Scenario
from v7xsim.errors import InputError
from v7xsim.garbage import rarely_collected
from v7xsim.hardware.simulation import Process
from v7xsim.metrics.record import RunRecord
from v7xsim.runtime.deployment import Deployment
from v7xsim.serving.results.summary import summarise
from v7xsim.serving.runs.builder import build
from v7xsim.serving.runs.run import Hooks
from v7xsim.serving.runs.saturation import sustainable_rate_per_s
from v7xsim.serving.runs.verify import StepSampler
from v7xsim.timing.fast.probe_cache import Probes
from v7xsim.units import MS
from v7xsim.workload.arrivals import Load, open_load

# About ten operators a layer at 100 µs each on every chip make this an hour.
MAX_EVENT_CHIP_LAYERS = 3_000_000


@rarely_collected()
def simulate(
    scenario: Scenario,
    hooks: Hooks | None = None,
    verify: int = 0,
    load: Load | None = None,
    probes: Probes | None = None,
) -> RunRecord:
    """`verify` replays that many sampled steps at event level. A `load` takes the place of the scenario's.

    `probes` are those of earlier runs on the same design.
    """
    hooks, deployment = hooks or Hooks(), Deployment(scenario)
    sampler = StepSampler(verify, scenario.seed)
    if scenario.fidelity == "event":
        _rehearse_fast(deployment, sampler if verify else None)
    elif verify:
        hooks = hooks.also_on_step(sampler.see)
    run = build(deployment, load or open_workload(scenario, probes), hooks, probes=probes)
    run.play()
    return summarise(run, sampler.verify(deployment.planner))


def open_workload(scenario: Scenario, probes: Probes | None = None) -> Load:
    load = open_load(scenario.workload, scenario.seed, lambda: sustainable_rate_per_s(scenario, probes))
    if (scenario.workload.prefix or load.has_sessions) and not scenario.scheduler.prefix_cache:
        shared = "a session's earlier turns" if load.has_sessions else "the tokens of workload.prefix"
        load.warnings.append(
            f"The prefix cache is off, so every request computes {shared} again. Set scheduler.prefix_cache = true."
        )
    return load


def _rehearse_fast(deployment: Deployment, sampler: StepSampler | None) -> None:
    """Refuses a run that would take hours at event level, by counting its steps at the fast resolution."""
    scenario, replica = deployment.scenario, deployment.instances[0].replica
    most_steps = MAX_EVENT_CHIP_LAYERS // (deployment.shape.layer_count * replica.tensor)
    fast = load_scenario(scenario, {"fidelity": "fast"})
    run = build(Deployment(fast), open_workload(fast), Hooks())

    def check_steps() -> None:
        if run.metrics.steps > most_steps:
            raise InputError(
                f'fidelity = "event" would take hours: this run has over {most_steps:,} steps. '
                "Use fewer requests or tokens, or the fast resolution with --verify N."
            )

    def keep_checking() -> Process:
        while True:
            yield run.env.timeout(run.env.now // 16 + round(MS))
            check_steps()

    run.env.process(keep_checking())
    run.play()
    check_steps()
    if sampler:
        build(Deployment(fast), open_workload(fast), Hooks(on_step=sampler.see)).play()
