"""Checks the leading designs: first on the whole workload, if they had only short runs, and then on new seeds."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from v7xsim.experiments.estimates import Estimate, estimates
from v7xsim.experiments.metrics import figure
from v7xsim.experiments.ties import Standings
from v7xsim.metrics.record import RunRecord
from v7xsim.studies.search.evaluator import Evaluator, RunSpec
from v7xsim.studies.search.explore import Explorer
from v7xsim.studies.search.front import is_no_worse, signed_means, unbeaten
from v7xsim.studies.search.objective import Evaluation, Objective
from v7xsim.studies.search.screen import Screen

# A design also gets a full run if its short run missed a target by under 15%, or came within 3% of the leader.
_NEAR_MISS = math.log(1.15)
_NEAR_THE_LEADER = 0.03
# Two designs whose runs agree in these metrics, and in the search's own, are taken to behave the same.
_FINGERPRINT = ("e2e_ms.mean", "itl_ms.std", "cost.usd_per_hour", "cost.watts")


@dataclass(eq=False)
class Contender:
    """A design with all its runs."""

    first: Evaluation  # on the scenario's own seed
    repeats: list[Evaluation] = field(default_factory=list)  # on new seeds

    @property
    def runs(self) -> list[RunRecord | None]:
        return [each.run for each in (self.first, *self.repeats)]

    @property
    def is_refuted(self) -> bool:
        """Whether it missed the targets on every new seed, or lost requests or fell behind on any of them."""
        misses_always = bool(self.repeats) and not any(each.meets for each in self.repeats)
        return misses_always or not all(each.is_valid for each in self.repeats)

    @property
    def meets(self) -> bool:
        return self.first.meets and not self.is_refuted

    def figures(self, metrics: Sequence[str]) -> dict[str, Estimate]:
        return estimates(self.runs, metrics)


def run_leaders_in_full(evaluator: Evaluator, explorer: Explorer, most_runs: int) -> list[Evaluation]:
    """Runs the whole workload on the best design of the short runs, and then on those that might still beat it."""
    full: list[Evaluation] = []
    while len(full) < most_runs and (chosen := _next_for_a_full_run(explorer.evaluations, full)):
        full += evaluator.run([RunSpec(chosen.design)])
        if chosen.meets and not full[-1].meets:
            explorer.tighten(chosen, full[-1])
    return full


def _next_for_a_full_run(short: list[Evaluation], full: list[Evaluation]) -> Evaluation | None:
    short_run_of, done = {each.design: each for each in short}, {each.design for each in full}
    waiting = sorted((each for each in short if each.run and each.design not in done), key=lambda each: each.rank)
    if not full:
        return next(iter(waiting), None)
    # If a design missed the targets in its full run, skip those whose short run missed by more than its short run.
    widest_miss = min([_NEAR_MISS, *(short_run_of[each.design].worst_margin for each in full if not each.meets)])
    hopeful = [each for each in waiting if each.meets or each.worst_margin < widest_miss]
    if (best := min(full, key=lambda each: each.rank)).meets:
        to_beat = short_run_of[best.design].signed_objective
        # An objective that was the same in the short and the full run, such as a price, has no noise to allow for.
        slack = 0 if to_beat == best.signed_objective else _NEAR_THE_LEADER * abs(to_beat)
        hopeful = [each for each in hopeful if each.signed_objective < to_beat + (slack if each.meets else 0)]
    return next(iter(hopeful), None)


def run_every_graph(
    evaluator: Evaluator, screen: Screen, short: list[Evaluation], full: list[Evaluation]
) -> tuple[list[Evaluation], list[Evaluation]]:
    """Runs each graph with the best options found for the other dimensions. Returns the new short and full runs."""
    _, *other_options = min(full, key=lambda each: each.rank).design
    designs = [(graph, *other_options) for graph in range(evaluator.space.lengths[0])]
    had_short, had_full = ({each.design for each in evaluations} for evaluations in (short, full))
    missing = [each for each in designs if each not in had_full and screen.screening(each).estimate]
    missing = missing[: evaluator.runs_left // evaluator.runs_for_a_design]
    more_short = evaluator.run_short([each for each in missing if each not in had_short])
    return more_short, evaluator.run(list(map(RunSpec, missing)))


def confirm(
    evaluator: Evaluator, full: list[Evaluation], seeds: int, finalists: int, spare_runs: int
) -> list[Contender]:
    """Returns the designs whose full run met the targets, best first, after running the leaders on new seeds.

    Those that the new seeds refute come last. It tries to leave `spare_runs` of the budget for the next stage.
    """
    objective = evaluator.objective
    contenders = list(map(Contender, _distinct([each for each in full if each.meets], objective)))
    if not contenders or not seeds:
        return contenders

    def repeat(chosen: list[Contender]) -> None:
        chosen = chosen[: evaluator.runs_left // seeds]
        requests = [RunSpec(each.first.design, replicate=1 + step) for each in chosen for step in range(seeds)]
        repeats = evaluator.run(requests)
        for index, each in enumerate(chosen):
            each.repeats = repeats[index * seeds : (index + 1) * seeds]

    repeat(_finalists(contenders, objective, min(finalists, max((evaluator.runs_left - spare_runs) // seeds, 2))))
    # If all the leaders were refuted, the next design takes the lead, and must be confirmed too.
    while (leader := next((each for each in contenders if not each.is_refuted), None)) and not leader.repeats:
        if evaluator.runs_left < seeds:
            break
        repeat([leader])
    contenders.sort(key=lambda each: each.is_refuted)
    # The leader on the first seed gives way to a design that is significantly better over all the seeds.
    verdicts = standings(contenders, objective).against(0)
    better = [each for each, verdict in zip(contenders, verdicts, strict=True) if verdict > 0 and each.repeats]
    if winner := next((each for each in better if not each.is_refuted), None):
        contenders.sort(key=lambda each: each is not winner)
    return contenders


def standings(contenders: Sequence[Contender], objective: Objective) -> Standings:
    metric, runs = objective.metric, [each.first.run for each in contenders if each.first.run]
    return Standings(metric, objective.sign, [each.figures([metric])[metric] for each in contenders], runs)


def fingerprint(evaluation: Evaluation, objective: Objective) -> tuple[float | None, ...]:
    """The figures of a run that show whether two designs behave the same."""
    return tuple(figure(evaluation.run, name) for name in (*objective.metrics, *_FINGERPRINT))


def _distinct(evaluations: list[Evaluation], objective: Objective) -> list[Evaluation]:
    """Sorts the runs, best first, and keeps one of each set that gave the same figures.

    Designs give the same figures if they differ only in a limit that is never reached, such as a large batch size.
    """
    distinct: dict[tuple[object, ...], Evaluation] = {}
    for each in sorted(evaluations, key=lambda each: (each.rank, each.design)):
        distinct.setdefault(fingerprint(each, objective), each)
    return list(distinct.values())


def _finalists(contenders: list[Contender], objective: Objective, count: int) -> list[Contender]:
    """Chooses the two best designs, then the far end of the Pareto front, then its middle, and then the next best."""
    means = {each: signed_means(objective, each.runs) for each in contenders}
    front = unbeaten(contenders, lambda a, b: is_no_worse(means[a], means[b]))
    rest_of_front = [each for each in front if each not in contenders[:2]]
    stride = max(len(rest_of_front) // max(count - 2, 1), 1)
    return list(dict.fromkeys([*contenders[:2], *rest_of_front[::-stride], *contenders]))[:count]
