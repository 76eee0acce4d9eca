"""Times one model step on an idle node."""

from typing import Literal, NamedTuple

import simpy

from v7xsim.config.scenario import Scenario
from v7xsim.config.stock import chip_name
from v7xsim.config.transfer_error import validation_with_transfer_error
from v7xsim.config.workload import MAX_TOKENS
from v7xsim.errors import InputError
from v7xsim.hardware.fabric.collectives.planner import Planner
from v7xsim.hardware.fabric.routing.links import Transmission
from v7xsim.hardware.fluid import Fluid
from v7xsim.hardware.hbm.controller import bank_policy
from v7xsim.hardware.power.energy import work_energy_j
from v7xsim.hardware.simulation import Condition, Simulation
from v7xsim.hardware.state import NodeState
from v7xsim.metrics.counters import Counters, add_into, new_counters, total
from v7xsim.metrics.entries import Entries
from v7xsim.metrics.packing import pairs
from v7xsim.metrics.record import StepRecord
from v7xsim.metrics.recorder import Recorder
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.runtime.bounds import step_bounds_ms
from v7xsim.runtime.deployment import Deployment, Instance
from v7xsim.runtime.faulty_parts import timed_fault_warnings
from v7xsim.serving.results.breakdown import causes_ps, mean_clock_mhz, named_counters, operator_rows
from v7xsim.timing.event.cost import EventStepCost
from v7xsim.timing.fast.cost import FastStepCosts
from v7xsim.timing.transfers import activations
from v7xsim.units import MS, NS, S

Phase = Literal["prefill", "decode"]
MAX_BATCH = 65_536
MAX_EVENT_PROMPT_PARTS = 1_000_000  # prompts × layers × chips; this many take a few minutes


def time_step(
    scenario: Scenario, phase: Phase, batch: int, context: int, recorder: Recorder | None = None
) -> StepRecord:
    """Times the operators of one step, without host time, KV copies or random delays.

    On chips with a power limit, the step has the clock that they sustain if it is repeated without a pause.
    If a recorder is given, the step runs at event level, so that there are events to record.
    """
    if phase not in ("prefill", "decode"):
        raise InputError(f"phase is {phase!r}, but must be 'prefill' or 'decode'.")
    if not (1 <= batch <= MAX_BATCH and 1 <= context <= MAX_TOKENS):
        raise InputError(f"batch must be from 1 to {MAX_BATCH:,}, and context from 1 to {MAX_TOKENS:,}.")
    deployment = Deployment(scenario)
    instance = instance_for(deployment, phase)
    shape = instance.uniform_shape(phase, batch, context)
    parts = len(shape.chunks) * deployment.shape.layer_count * instance.replica.tensor
    if (recorder or scenario.fidelity == "event") and parts > MAX_EVENT_PROMPT_PARTS:
        raise InputError(f"{batch:,} prompts are too many for one step at event level. Lower --batch, or use fast.")
    step = describe_step(
        deployment, instance, deployment.partition_of(phase).idle_condition, shape, recorder, is_sustained=True
    )
    return step.model_copy(update={"warnings": step.warnings + timed_fault_warnings(scenario, "step")})


class StepFigures(NamedTuple):
    """The figures of a step that is repeated without a pause. The power and the clock are those of one chip."""

    time_ms: float
    power_w: float
    clock_mhz: float


def exact_step_ms(deployment: Deployment, phase: Phase, batch: int, context: int) -> float:
    return probe_step(deployment, phase, batch, context).time_ms


def probe_step(deployment: Deployment, phase: Phase, batch: int, context: int) -> StepFigures:
    """Times one step as the fast resolution does, with tables that probe only the sizes of this step.

    This takes fewer probes than `time_step`, whose tables interpolate. It is for fits, claims and advice, which time
    one step on each of many designs.
    """
    instance, planner = instance_for(deployment, phase), deployment.planner
    condition = deployment.partition_of(phase).idle_condition
    shape = instance.uniform_shape(phase, batch, context)
    counters = step_counters(planner, instance, condition, shape, is_sustained=True, exact=True)
    return _figures(instance, counters)


def _figures(instance: Instance, counters: Counters) -> StepFigures:
    """In a pipeline every stage is taken to be busy all the time, so each chip works for its stage's time."""
    hardware, time_ps = instance.programs[0].hardware, total(counters, "time")
    working_ps = time_ps - counters.get(("time", "send", "collectives"), 0.0)
    work_w = work_energy_j(hardware, counters) / (len(instance.programs[0].stage.chips) * working_ps / S)
    clock_mhz = mean_clock_mhz(hardware, counters) or hardware.top_clock_mhz
    return StepFigures(time_ps / MS, NodeState(hardware).sustained_w(work_w), clock_mhz)


def instance_for(deployment: Deployment, phase: Phase) -> Instance:
    """Returns the first replica that serves this phase."""
    return next(each for each in deployment.instances if each.replica.role in (phase, "both"))


def resource_bounds_ms(instance: Instance, shape: BatchShape) -> dict[str, float]:
    """Returns the least time that each resource needs for the step, summed over the pipeline's stages."""
    bounds_ms: dict[str, float] = {}
    for program in instance.programs:
        for resource, time_ms in step_bounds_ms(program, shape).items():
            bounds_ms[resource] = bounds_ms.get(resource, 0.0) + time_ms
    return bounds_ms


def describe_step(
    deployment: Deployment,
    instance: Instance,
    condition: Condition,
    shape: BatchShape,
    recorder: Recorder | None = None,
    *,
    is_sustained: bool = False,
) -> StepRecord:
    """Times a step of any shape under any condition, and returns its record.

    With `is_sustained`, the clock is not the condition's, but the one at which the step just meets the power limit.
    """
    hardware, chips = instance.programs[0].hardware, len(instance.replica.chips)
    fidelity = "event" if recorder else deployment.scenario.fidelity
    counters = step_counters(
        deployment.planner,
        instance,
        condition,
        shape,
        recorder,
        at_event_level=fidelity == "event",
        is_sustained=is_sustained,
    )
    time_ps, figures = total(counters, "time"), _figures(instance, counters)
    bounds_ms = resource_bounds_ms(instance, shape)
    active_ps = counters["CAR_COUNTER_TENSORCORE_ACTIVE_CYCLES"] * NS / hardware.tensorcore.clock_ghz
    phase = "mixed" if shape.chunks and shape.decodes else "prefill" if shape.chunks else "decode"
    return StepRecord(
        model=deployment.shape.name,
        hardware=chip_name(hardware),
        validation=validation_with_transfer_error(hardware),
        fidelity=fidelity,
        chips_used=chips,
        time_ms=time_ps / MS,
        bound_ms=max(bounds_ms.values()),
        bounds_ms=bounds_ms,
        flops=total(counters, "flops"),
        hbm_bytes=total(counters, "bytes"),
        mfu=total(counters, "flops") / (instance.peak_flops_per_s * chips * time_ps / S),
        mfu_counter=min(active_ps / (chips * time_ps), 1.0),
        power_w=figures.power_w,
        clock_mhz=figures.clock_mhz,
        causes_ms={cause: spent / MS for cause, spent in causes_ps(counters).items() if spent > 0},
        operators=operator_rows({phase: counters}),
        counters=named_counters(counters),
        warnings=deployment.warnings + _warnings(deployment, instance, shape),
    )


def step_counters(
    planner: Planner,
    instance: Instance,
    condition: Condition,
    shape: BatchShape,
    recorder: Recorder | None = None,
    *,
    at_event_level: bool = False,
    is_sustained: bool = False,
    exact: bool = False,
) -> Counters:
    """Returns the counters of one step through all stages, alone on an idle node.

    With `exact`, the fast resolution probes the sizes of this very step.
    """
    entries, counters, env = Entries(), new_counters(), simpy.Environment()
    costs = FastStepCosts(planner, entries, exact=exact)
    for program, receiver in instance.with_receivers:
        limit, throttle = costs.power_limit(program), None
        if limit or not at_event_level:
            cost = costs.of(program, condition).cost(shape)
        if limit and is_sustained:
            throttle = limit.sustained(cost)
        elif limit and condition.clock < 1:
            throttle = limit.at_clock(cost, condition.clock)
        if at_event_level:
            clocked = condition._replace(clock=throttle.clock if throttle else 1.0)
            cost = EventStepCost(program, planner, clocked, entries, recorder, env).cost(shape)
            counters["clock_deficit",] += (1 - clocked.clock) * cost.time_ps
            if limit and is_sustained and (pause_ps := limit.energy_j(cost) * limit.usual_ps_per_j - cost.time_ps) > 0:
                counters["time", "power_pause", "power_limit"] += pause_ps
        elif limit and throttle:
            limit.apply(cost, throttle, 1.0)
        add_into(counters, entries.expand(pairs(cost.whole())))
        if receiver:
            schedule, sent = activations(planner, condition, program, receiver, shape.tokens)
            add_into(counters, sent)["time", "send", "collectives"] += schedule.duration_ps
            # Play the send as well, so that it appears in the recorder's trace.
            sim = Simulation(env, program.hardware, condition, recorder=recorder)
            idle_links = Fluid(env, bank_policy("fair"), new_counters())
            env.run(env.process(Transmission(sim, idle_links, schedule, "send").arrive()))
    return counters


def _warnings(deployment: Deployment, instance: Instance, shape: BatchShape) -> list[str]:
    """Lists what a reader could misunderstand: a step is that of one replica, and may be too large for a real run."""
    program = instance.programs[0]
    contexts = [new + past for new, past in shape.chunks]
    prefilled = [sum(min(each, window.tokens) if window else each for each in contexts) for window in program.windows]
    decoded = [sum(in_pools) for in_pools in shape.kv_tokens] or [0] * len(prefilled)
    kv_bytes = sum(size * (a + b) for size, a, b in zip(program.kv_bytes_per_token(), prefilled, decoded, strict=True))
    kv_bytes += program.state_bytes() * (shape.decodes + len(contexts))
    longest = max([*contexts, max(decoded) / max(shape.decodes, 1)])
    warnings = []
    for straggler in deployment.scenario.hardware.stragglers:
        if straggler.is_link or straggler.chip in instance.replica.chips:
            warnings.append(f"This hardware has {straggler.part}.")
        else:
            warnings.append(f"This step is that of the first replica, which does not have {straggler.part}.")
    if (ranks := instance.replica.ranks) > 1 and not shape.group_tokens:
        warnings.append(f"With data-parallel attention, each of the {ranks} chips has a batch of this size.")
    if drafter := instance.programs[-1].drafter:
        warnings.append(f"This step includes the work of speculation, with draft_tokens = {drafter.tokens}.")
    if kv_bytes > sum(instance.pool_capacities):
        warnings.append(f"This step's KV, {kv_bytes / 1e9:.3g} GB a chip, would not fit in memory.")
    if longest > deployment.shape.max_context:
        warnings.append(f"The context exceeds the model's {deployment.shape.max_context:,} tokens.")
    return warnings
