"""Runs a search from start to end.

First, `space.py` lists the designs, from `--vary`, `deployments.py` and (with `--ports`) `topologies.py`. Then:

1. `screen.py` rules out designs without running them: by whether the model fits, by price and by physical bounds.
2. `explore.py` chooses which of the other designs to run. If the workload is long, it uses a shortened one.
3. `confirmation.py` runs the leading designs on the whole workload.
4. `front.py` chooses a few more designs to run for the Pareto front.
5. `confirmation.py` runs the leading designs on new seeds.
6. `robustness.py` runs the winner at other values of the assumed parameters. It also runs the runner-up there, unless
   that takes too long to simulate.

Stages 2 to 6 run their designs through `evaluator.py`, or through `capacity_evaluator.py` if `--at-capacity` is given.
`ranking.py` sorts the designs for the `SearchRecord`, and finds the Pareto front.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from v7xsim.config.parallel import ROLES
from v7xsim.config.scenario import Scenario
from v7xsim.config.side_files import SIDE_HARDWARE_KEYS
from v7xsim.config.sides import require_one_chip
from v7xsim.counts import check_count
from v7xsim.errors import InputError
from v7xsim.experiments.runner import Runner
from v7xsim.experiments.variants import MAX_SEEDS, at_a_fixed_rate, variant
from v7xsim.studies.axes import Grid, read_axes
from v7xsim.studies.naming import plain
from v7xsim.studies.search.capacity_evaluator import CapacityEvaluator
from v7xsim.studies.search.confirmation import confirm, run_every_graph, run_leaders_in_full
from v7xsim.studies.search.deployments import deployment_dimensions
from v7xsim.studies.search.evaluator import Evaluator
from v7xsim.studies.search.explore import Ending, Explorer
from v7xsim.studies.search.front import designs_for_the_front
from v7xsim.studies.search.objective import Evaluation, Objective
from v7xsim.studies.search.ranking import Ranking
from v7xsim.studies.search.record import Finalist, RankedGraph, SearchRecord
from v7xsim.studies.search.robustness import robustness
from v7xsim.studies.search.screen import Screen
from v7xsim.studies.search.short_runs import is_timed_trace
from v7xsim.studies.search.space import DesignOption, Dimension, Space, dimensions_of
from v7xsim.studies.search.topologies import graph_stem, ranked_graphs

MOST_RUNS = 1000
_DEFAULT_RUNS = (48, 150)  # the default budget is a third of the designs, within these limits
_SEEDS = 3
_FULL_RUNS = 6
_FINALISTS = 6
_MOST_FRONT_RUNS = 6
_MOST_SAMPLES = 100
_RUNS_WHEN_HOPELESS = 12  # if the bounds rule out every design, a few runs show how far off the targets are


@dataclass(frozen=True)
class SearchOptions:
    """What to vary and how many runs to spend, as `v7xsim.search` takes them."""

    vary: Grid | None
    deployment: bool
    ports: int | None
    link_gb_s: float | None
    runs: int | None
    seeds: int | None
    samples: int | None
    on_progress: Callable[[int, int], None] | None = None  # for the time before the first run; the runner reports runs


class _Plan(NamedTuple):
    """How the budget of runs is divided between the stages."""

    exploring_runs: int
    full_runs: int
    front_runs: int
    finalists: int  # the most designs to confirm; there are fewer if the earlier stages leave too few runs
    seeds: int  # new seeds for each finalist
    samples: int  # random settings of the assumed parameters


class _Explored(NamedTuple):
    """The runs on the scenario's own seed. If the workload was not shortened, both lists hold the same runs."""

    short: list[Evaluation]
    full: list[Evaluation]
    ending: Ending


def run_search(runner: Runner, scenario: Scenario, objective: Objective, options: SearchOptions) -> SearchRecord:
    _check(options)
    if options.ports is not None:
        require_one_chip(scenario, "search --ports")
    graphs = ranked_graphs(scenario, options.ports, options.link_gb_s) if options.ports is not None else []
    simulated_graphs = [each for each in graphs if each.is_simulated]
    space = _space(scenario, options, simulated_graphs)
    if not (space.varies_workload or objective.is_at_capacity):
        scenario = at_a_fixed_rate(scenario)
    fewest_runs, most_runs = _DEFAULT_RUNS
    if objective.is_at_capacity:
        evaluator: Evaluator = CapacityEvaluator(runner, scenario, space, objective, options.runs or fewest_runs)
    else:
        budget = options.runs or min(max(space.size // 3, fewest_runs), most_runs)
        evaluator = Evaluator(runner, scenario, space, objective, budget)
    objective = evaluator.objective

    def show_progress() -> None:
        if options.on_progress:
            options.on_progress(0, runner.expected_runs)

    # A bound on the throughput holds only if every run has the scenario's own requests and rate.
    screen = Screen(scenario, space, objective, show_progress, bounds_throughput=not evaluator.changes_the_workload)
    plan = _plan(evaluator, screen, options)

    explored = _explore(evaluator, screen, plan, len(simulated_graphs))
    contenders = confirm(evaluator, explored.full, plan.seeds, plan.finalists, spare_runs=2 * plan.samples)
    ranking = Ranking(evaluator, contenders, explored.full, explored.short)
    ranked, runners_up, winner = list(ranking.by_design), ranking.runners_up(), ranking.winner
    robust = None
    if winner:
        rival = next((each for each in runners_up[:1] if screen.is_affordable(each, winner.design)), None)
        robust = robustness(evaluator, winner.design, rival, plan.samples)

    leader = ranking.finalist(ranked[0]) if ranked else _nearest_misfit(space, screen)
    # The graph is a design's first dimension. Going from the worst design to the best leaves each graph with its best.
    best_on = {simulated_graphs[design[0]].name: design for design in reversed(ranked)} if simulated_graphs else {}
    finalists = {name: _named(ranking.finalist(design), graph_stem(name)) for name, design in best_on.items()}
    return SearchRecord(
        objective=objective.metric,
        maximise=objective.sign > 0,
        goals=list(map(str, objective.goals)),
        at_capacity=objective.is_at_capacity,
        trade_off=objective.trade_off[0],
        best=_named(leader, "best") if winner else None,
        nearest=None if winner else _named(leader, "nearest"),
        front=list(map(ranking.finalist, ranking.front())),
        tied_with=ranking.ties(),
        runners_up=list(map(ranking.tried, runners_up)),
        robustness=robust,
        graphs=[each.model_copy(update={"best": finalists.get(each.name)}) for each in graphs],
        designs=space.size,
        screened=screen.screened,
        ruled_out=screen.ruled_out(winner.signed_objective if winner else math.inf, ranked),
        budget=evaluator.budget,
        runs=evaluator.runs,
        short_runs=evaluator.short_runs,
        short_requests=evaluator.short_run.requests if evaluator.short_run else None,
        ending="exhausted" if len(ranked) == space.size else explored.ending,
        tried=list(map(ranking.tried, ranked)),
        warnings=[*_warnings(leader, graphs), *(leader.result.warnings if leader.result else ())],
    )


def _named(finalist: Finalist, name: str) -> Finalist:
    """Names a design's scenario after the file in which it is saved, so that `compare` can tell the files apart."""
    if not (run := finalist.result):
        return finalist
    scenario = run.scenario.model_copy(update={"name": name})
    return finalist.model_copy(update={"result": run.model_copy(update={"scenario": scenario})})


def _explore(evaluator: Evaluator, screen: Screen, plan: _Plan, graph_count: int) -> _Explored:
    is_shortened = evaluator.has_short_runs
    most_runs = max(plan.exploring_runs - graph_count * evaluator.runs_for_a_design, 1)
    explorer = Explorer(
        evaluator.space,
        screen,
        evaluator.run_short,
        most_runs=min(most_runs, _RUNS_WHEN_HOPELESS) if screen.is_hopeless else most_runs,
        margin_count=len(evaluator.objective.goals) + 1,
        seed=evaluator.scenario.seed,
        is_shortened=is_shortened,
    )
    explorer.explore()
    short = explorer.evaluations
    full = run_leaders_in_full(evaluator, explorer, plan.full_runs) if is_shortened else short
    if graph_count and full:
        more_short, more_full = run_every_graph(evaluator, screen, short, full)
        short, full = short + more_short, full + more_full
    front_runs = min(plan.front_runs, evaluator.runs_left)
    for_the_front = evaluator.run_short(designs_for_the_front(screen, evaluator.objective, short, full, front_runs))
    return _Explored(short + for_the_front, full if is_shortened else full + for_the_front, explorer.ending)


def _check(options: SearchOptions) -> None:
    limits = {"runs": (1, MOST_RUNS), "seeds": (0, MAX_SEEDS), "samples": (0, _MOST_SAMPLES)}
    for name, (least, most) in limits.items():
        if (count := getattr(options, name)) is not None:
            check_count(name, count, least, most)
    if options.link_gb_s is not None and options.ports is None:
        raise InputError("--link-gb-s sets the link budget of a search over topologies. Give --ports too.")


def _space(scenario: Scenario, options: SearchOptions, graphs: list[RankedGraph]) -> Space:
    dimensions = dimensions_of(read_axes(options.vary)) if options.vary else []
    keys = [key for dimension in dimensions for key in dimension.keys]
    if graphs:
        replaced = ("hardware.topology", "hardware.preset", "hardware.collectives.all_reduce", *SIDE_HARDWARE_KEYS)
        if clashing := [key for key in keys if key.startswith(replaced)]:
            raise InputError(f"--ports chooses the topology, so {clashing[0]} cannot be varied too. Use --set.")
        dimensions.insert(0, Dimension([DesignOption(each.name, each.values) for each in graphs]))
    if options.deployment or not dimensions:
        dimensions += deployment_dimensions(scenario, _most_chips(scenario, dimensions), keys)
    return Space(dimensions)


def _most_chips(scenario: Scenario, dimensions: list[Dimension]) -> int:
    """The number of chips in the largest hardware that these dimensions can make of the scenario."""
    largest = scenario
    for dimension in dimensions:
        if any(
            key.endswith(("hardware.preset", ".hardware", ".topology", ".chips", ".nodes", ".file"))
            for key in dimension.keys
        ):
            variants = (variant(largest, option.values) for option in dimension.options)
            valid = [each for each in variants if isinstance(each, Scenario)]
            largest = max(valid, key=_chips_in, default=largest)
    return _chips_in(largest)


def _chips_in(scenario: Scenario) -> int:
    """The number of chips. If prefill and decode use different hardware, it is the larger of their two counts."""
    return max(scenario.of_side(role).hardware.chips for role in ROLES)


def _plan(evaluator: Evaluator, screen: Screen, options: SearchOptions) -> _Plan:
    budget = evaluator.budget
    seeds, finalists = _SEEDS if options.seeds is None else options.seeds, _FINALISTS
    if options.seeds is None and evaluator.short_run and is_timed_trace(evaluator.scenario):
        # A full run of a long trace is slow and varies little, so by default only the winner is run again, once.
        seeds = finalists = 1
    samples = min(max(budget // 16, 3), 5) if options.samples is None else options.samples
    full_runs = min(_FULL_RUNS, (budget + 1) // 2) if evaluator.has_short_runs else 0
    # The front gets its own runs only if the screen can rule out designs by the objective, such as too high a price.
    front_runs = min(budget // 12, _MOST_FRONT_RUNS) if screen.bounds_the_objective else 0
    later_runs = min(front_runs + min(finalists, max(budget // 20, 2)) * seeds + 2 * samples, budget // 2)
    exploring_runs = max(budget - full_runs - later_runs, min(screen.open_count, budget // 3))
    return _Plan(exploring_runs, full_runs, front_runs, finalists, seeds, samples)


def _nearest_misfit(space: Space, screen: Screen) -> Finalist:
    """Describes the design that comes nearest to fitting, for a search in which no design can run."""
    design = screen.nearest_misfit()
    objection = screen.screening(design).objection
    values = {key: plain(value) for key, value in space.values(design).items()}
    return Finalist(
        name=space.name(design), values=values, metrics={}, meets=False, reason=objection.reason if objection else ""
    )


def _warnings(leader: Finalist, graphs: list[RankedGraph]) -> Iterator[str]:
    run = leader.result
    if graphs and not any(each.bound_ms for each in graphs):
        yield "The scenario's parallel split has no collectives, so the graphs were ranked by their hops alone."
    if run and run.overloaded and leader.meets:
        yield "The best design is overloaded, so only its throughput counts: its waits grow with the run's length."
