"""The evaluator of a search with `--at-capacity`, which judges each design at the highest rate that it can serve."""

from collections.abc import Sequence

from v7xsim.config.scenario import Scenario
from v7xsim.errors import InputError
from v7xsim.experiments.at_capacity import at_capacity
from v7xsim.experiments.capacity import ROUGH_RUNS, RUNS_FOR_A_SEED, rough_capacity
from v7xsim.experiments.runner import Outcome, Runner, RunOutcome
from v7xsim.experiments.steady import in_steady_state
from v7xsim.studies.search.evaluator import Evaluator, RunSpec
from v7xsim.studies.search.objective import Evaluation, Objective
from v7xsim.studies.search.space import Space

_RATE_KEYS = ("workload.rate_per_s", "workload.rate_scale", "workload.load", "workload.concurrency")


class CapacityEvaluator(Evaluator):
    """Here a "run" of a design is a search for its capacity, which takes several simulations.

    A short run finds the capacity roughly, on a few hundred requests. A full run finds it on a long workload.
    """

    def __init__(self, runner: Runner, scenario: Scenario, space: Space, objective: Objective, budget: int) -> None:
        if varied := [key for key in space.keys if key in _RATE_KEYS]:
            raise InputError(f"--at-capacity chooses each design's rate, so {varied[0]} cannot be varied too.")
        super().__init__(runner, scenario, space, objective, budget)
        self._searches = 0
        runner.expected_runs = budget * (ROUGH_RUNS + RUNS_FOR_A_SEED)

    @property
    def has_short_runs(self) -> bool:
        return self.budget > 1

    @property
    def runs(self) -> int:
        return self._searches

    def run(self, requests: Sequence[RunSpec]) -> list[Evaluation]:
        self._searches += len(requests)
        self.short_runs += sum(request.is_short and self.has_short_runs for request in requests)
        outcomes = self._runner.side_by_side(self._run_at_capacity, requests)
        return [
            self.objective.judge(request.design, outcome.result, str(outcome.error))
            for request, outcome in zip(requests, outcomes, strict=True)
        ]

    def _run_at_capacity(self, request: RunSpec) -> RunOutcome:
        scenario, _ = self.prepare(request._replace(replicate=0))
        if isinstance(scenario, InputError):
            return Outcome(error=scenario)
        if request.is_short and self.has_short_runs:
            return self._run_at_rough_capacity(scenario)
        # This also asks for the earlier replicates, but the runner has those already.
        return at_capacity(self._runner, scenario, self.objective.rate_goals, request.replicate + 1).outcomes[-1]

    def _run_at_rough_capacity(self, scenario: Scenario) -> RunOutcome:
        try:
            rough = rough_capacity(self._runner, scenario, self.objective.rate_goals)
        except InputError as error:
            return Outcome(error=error)
        if rough.rate_per_s is None:
            lowest = rough.edge.search.attempt(rough.lowest_per_s)
            return Outcome(error=InputError(f"even at {lowest.value:g} requests/s, {lowest.reason}"))
        run = in_steady_state(rough.run)
        return Outcome(run.model_copy(update={"capacity_per_s": rough.rate_per_s}))
