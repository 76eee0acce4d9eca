"""Tests whether the winner still wins when the assumed parameters have other values."""

from collections.abc import Sequence

from v7xsim.config.loading import load_scenario
from v7xsim.errors import InputError
from v7xsim.experiments.metrics import figure
from v7xsim.experiments.ties import ONE_SEED_TIE
from v7xsim.runtime.deployment import Deployment
from v7xsim.studies.search.evaluator import Evaluator, RunSpec
from v7xsim.studies.search.objective import Evaluation
from v7xsim.studies.search.record import Robustness
from v7xsim.studies.search.space import Design, Values
from v7xsim.studies.sensitivity.study import assumed_ranges, latin_hypercube
from v7xsim.studies.wording import metric_name


def robustness(evaluator: Evaluator, winner: Design, rival: Design | None, samples: int) -> Robustness | None:
    """Runs the winner and its rival at the same random settings of the assumed parameters.

    Parameters that the search itself varies keep their values. Returns None if no parameter or no run is left.
    """
    designs = [winner] if rival is None else [winner, rival]
    varied = set(evaluator.space.keys)
    scenarios = [load_scenario(evaluator.scenario, evaluator.space.values(design)) for design in designs]
    if any(each.parallel.is_mixed for each in scenarios):
        return None  # A key under [hardware] would give one chip's assumed value to both sides.
    first, *others = ([span for span in assumed_ranges(each) if span.key not in varied] for each in scenarios)
    ranges = [span for span in first if all(span in other for other in others)]
    samples = min(samples, evaluator.runs_left // len(designs))
    if not ranges or not samples:
        return None
    settings = latin_hypercube(ranges, samples, evaluator.scenario.seed)
    fitting = [setting for setting in settings if _fits(evaluator, winner, setting)]
    evaluations = evaluator.run([RunSpec(design, True, 0, setting) for setting in fitting for design in designs])
    winners, rivals = evaluations[:: len(designs)], evaluations[1::2] if rival else []
    values = [value for each in winners if (value := figure(each.run, evaluator.objective.asked_metric)) is not None]
    return Robustness(
        parameters=len(ranges),
        samples=samples,
        runs_in=len(fitting),
        meets_in=sum(each.meets for each in winners),
        rival=evaluator.space.name(rival) if rival else None,
        beaten_in=sum(map(_is_beaten, winners, rivals)),
        objective_span=(min(values), max(values)) if values else None,
        commonest_fault=_commonest_fault(evaluator, winners),
    )


def _fits(evaluator: Evaluator, design: Design, setting: Values) -> bool:
    scenario, _ = evaluator.prepare(RunSpec(design, assumptions=setting))
    try:
        return not isinstance(scenario, InputError) and bool(Deployment(scenario))
    except InputError:
        return False


def _is_beaten(winner: Evaluation, rival: Evaluation) -> bool:
    """If only one of them meets the targets, that one wins. Otherwise the objective decides."""
    if winner.meets != rival.meets or winner.value is None:
        return rival.meets
    return rival.signed_objective < winner.signed_objective - ONE_SEED_TIE * abs(winner.signed_objective)


def _commonest_fault(evaluator: Evaluator, evaluations: Sequence[Evaluation]) -> str | None:
    """Names what these runs miss most often, or returns None if they all meet the targets."""
    names = [
        *(f"the target for {metric_name(goal.metric)}" for goal in evaluator.objective.goals),
        "serving the whole load",
    ]
    counts = [sum(each.margins[index] > 0 for each in evaluations) for index in range(len(names))]
    return names[counts.index(max(counts))] if any(counts) else None
