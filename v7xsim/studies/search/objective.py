"""The objective and the targets of a search, and the evaluation of one run against them."""

import math
import operator
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from v7xsim.errors import InputError
from v7xsim.experiments.capacity import read_targets
from v7xsim.experiments.metrics import CAPACITY, P99, PER_CHIP, checked_metrics, direction, figure, is_latency
from v7xsim.experiments.validity import FlawCode, allowed_by_targets, allowed_for, flaws
from v7xsim.metrics.goals import Goal
from v7xsim.metrics.record import RunRecord
from v7xsim.studies.search.space import Design
from v7xsim.studies.wording import amount, metric_name

Reader = Callable[[RunRecord, str], float | None]

_TOTAL_RATES = ("throughput.requests_per_s", "throughput.output_tokens_per_s")
NO_FIGURE = 3.0  # the margin of a metric that a run lacks, as if it were 20 times its limit
_INVALID_MARGIN = 0.1  # `Evaluation.margins[-1]` of a run that loses requests or falls behind
_TOO_NEAR = "it met the targets about as narrowly as a design that then missed them in a full run"
# Under a fixed load these objectives follow the size of the design, which is known without a run.
_STAND_INS = {("cost.usd_per_million_tokens", -1): "cost.usd_per_hour", (PER_CHIP, 1): "chips_used"}
# A lower rate does not help a design to meet a target on one of these. At capacity, they are checked afterwards.
_NOT_HELPED_BY_LESS_LOAD = (
    *(CAPACITY, PER_CHIP, "chips_used", "cost.usd", "cost.joules", "power.tokens_per_j"),
    *("fabric.", "throughput.", "steady.", "mfu"),
)


@dataclass(frozen=True, eq=False)
class Evaluation:
    """One run of one design, judged against the objective and the targets.

    A margin says how far the run is from a target. It is above 0 if the target is missed: see the function `margin`.
    """

    design: Design
    run: RunRecord | None
    value: float | None  # of the objective
    margins: tuple[float, ...]  # one for each target, and a last one for whether the run counts
    misses: tuple[str, ...]  # each way in which it misses the targets, in words
    signed_objective: float  # `value`, negated if it is to be maximised, so that less is always better

    @property
    def meets(self) -> bool:
        return not self.misses

    @property
    def is_valid(self) -> bool:
        """Whether it ran, served its requests and kept up with them."""
        return self.run is not None and self.margins[-1] < _INVALID_MARGIN

    @property
    def worst_margin(self) -> float:
        """Of two designs that meet the targets, the one with the lower value has more to spare."""
        return max(self.margins[:-1] if self.meets else self.margins, default=0.0)

    def with_reserves(self, reserves: Sequence[float]) -> "Evaluation":
        """The same run, judged as if each target were tighter by its reserve."""
        margins = tuple(map(operator.add, self.margins, reserves))
        is_too_near = self.meets and any(reserve and each > 0 for reserve, each in zip(reserves, margins, strict=True))
        return replace(self, margins=margins, misses=(_TOO_NEAR,) if is_too_near else self.misses)

    @property
    def rank(self) -> tuple[bool, float, float]:
        """A key for sorting. Runs that meet the targets come first, by objective, and the others by margin."""
        return (
            (False, self.signed_objective, self.worst_margin)
            if self.meets
            else (True, self.worst_margin, self.signed_objective)
        )


@dataclass(frozen=True)
class Objective:
    """The metric to maximise or minimise, and the targets that a design must meet."""

    metric: str
    sign: int  # 1 to maximise, and -1 to minimise
    goals: tuple[Goal, ...]
    asked_metric: str  # the metric that the user named; `metric` differs only after `under_a_steady_load`
    rate_goals: tuple[Goal, ...] = ()  # only with --at-capacity: those of the goals that set each design's capacity

    @classmethod
    def of(
        cls, maximise: str | None, minimise: str | None, slo: str | Iterable[str], at_capacity: bool = False
    ) -> "Objective":
        if (maximise is None) == (minimise is None):
            raise InputError("Give one of --maximise and --minimise, as in --minimise cost.usd_per_million_tokens.")
        (metric,) = checked_metrics(str(minimise if maximise is None else maximise), at_capacity)
        texts = [slo] if isinstance(slo, str) else list(slo)
        goals = tuple(map(Goal.parse, texts))
        checked_metrics([goal.metric for goal in goals], at_capacity)
        rate_goals: list[Goal] = []
        if at_capacity:
            pairs = zip(texts, goals, strict=True)
            if not (on_rate := [text for text, goal in pairs if not goal.metric.startswith(_NOT_HELPED_BY_LESS_LOAD)]):
                raise InputError('--at-capacity needs a target that limits the rate, such as --slo "ttft_ms.p99<1000".')
            rate_goals = read_targets(on_rate)
        return cls(metric, -1 if maximise is None else 1, goals, metric, tuple(rate_goals))

    @property
    def is_at_capacity(self) -> bool:
        return bool(self.rate_goals)

    @property
    def follows_the_size(self) -> bool:
        """Whether, at a fixed rate, the objective depends mostly on the design's price or its number of chips."""
        return (self.metric, self.sign) in _STAND_INS

    def under_a_steady_load(self) -> "Objective":
        """Replaces the cost of a token by the cost of an hour, and throughput per chip by the number of chips.

        At a fixed rate, all designs that keep up have the same throughput, so both metrics rank them alike. The new
        metric is known without a run.
        """
        stand_in = _STAND_INS.get((self.metric, self.sign))
        return replace(self, metric=stand_in, sign=-1) if stand_in else self

    @cached_property
    def trade_off(self) -> tuple[str, int]:
        """The metric that the Pareto front sets against the objective, and its sign."""
        if self.is_at_capacity:
            # At its capacity every design is close to a latency target, so latency would not tell them apart.
            return ("cost.usd_per_hour", -1) if self.metric in (CAPACITY, *_TOTAL_RATES) else (CAPACITY, 1)
        for goal in sorted(self.goals, key=lambda goal: is_latency(goal.metric) == is_latency(self.metric)):
            if goal.metric not in (self.metric, self.asked_metric):
                return goal.metric, -1 if goal.comparison[0] == "<" else 1
        other = PER_CHIP if is_latency(self.metric) else P99
        return other, direction(other)

    @cached_property
    def metrics(self) -> list[str]:
        names = [self.asked_metric, self.metric, self.trade_off[0], *(goal.metric for goal in self.goals)]
        return list(dict.fromkeys([*names[:3], CAPACITY, *names] if self.is_at_capacity else names))

    @cached_property
    def allowed_flaws(self) -> set[FlawCode]:
        """The flaws that a run may have and still count. Overload is allowed if throughput is maximised.

        That does not apply to the throughput for each chip, which asks how few chips can serve the load.
        """
        wanted = [self.metric] if self.sign > 0 and (self.asked_metric, self.sign) not in _STAND_INS else []
        targets = [goal.metric for goal in self.goals]
        if "loss" in (by_targets := allowed_by_targets(targets)):
            return by_targets
        return allowed_for(wanted) & allowed_for([*wanted, *targets])

    @property
    def forbids_overload(self) -> bool:
        """Whether a design must keep up with the scenario's own rate. At capacity, each has a rate of its own."""
        return not self.is_at_capacity and "overload" not in self.allowed_flaws

    def signed(self, value: float | None) -> float:
        """The value, signed so that less is better. It is rounded, so that equal prices compare as equal."""
        return math.inf if value is None else -self.sign * float(f"{value:.9g}")

    def judge(self, design: Design, run: RunRecord | None, error: str = "", read: Reader = figure) -> Evaluation:
        if run is None:
            return Evaluation(design, None, None, (NO_FIGURE,) * (len(self.goals) + 1), (error.rstrip("."),), math.inf)
        value, pairs = figure(run, self.metric), [(goal, read(run, goal.metric)) for goal in self.goals]
        missed = [
            shortfall(goal, each) for goal, each in pairs if goal not in self.rate_goals and not holds(goal, each)
        ]
        misses = [f"it {flaw.text}" for flaw in flaws(run, self.allowed_flaws)]
        if value is None:
            misses.append(f"it has no {metric_name(self.metric)}")
        # At capacity, the rate was chosen to just meet the `rate_goals`, so their margins would be only noise.
        margins = (
            *(-_INVALID_MARGIN if goal in self.rate_goals else margin(goal, each) for goal, each in pairs),
            _INVALID_MARGIN if misses else self._headroom(run),
        )
        return Evaluation(design, run, value, margins, tuple(dict.fromkeys([*misses, *missed])), self.signed(value))

    def _headroom(self, run: RunRecord) -> float:
        """`margins[-1]` of a valid run. It rises towards 0 as queueing grows, so the optimiser can foresee overload."""
        if not (self.forbids_overload and run.throughput.offered_per_s and run.e2e_ms.mean):
            return -_INVALID_MARGIN
        return _INVALID_MARGIN * (math.log((run.queue_ms.mean or 0) / run.e2e_ms.mean + 0.01) - 0.5)


def holds(goal: Goal, value: float | None) -> bool:
    return value is not None and Goal("value", goal.comparison, goal.limit).is_met({"value": value})


def margin(goal: Goal, value: float | None) -> float:
    """How far a value is past the goal's limit. It is negative if the goal is met.

    It is the logarithm of their ratio if both are positive, and otherwise their relative difference.
    """
    if value is None:
        return NO_FIGURE
    if min(value, goal.limit) > 0:
        excess = math.log(value / goal.limit)
    else:
        excess = (value - goal.limit) / (abs(value) + abs(goal.limit) or 1)
    return excess if goal.comparison[0] == "<" else -excess


def shortfall(goal: Goal, value: float | None, verb: str = "is") -> str:
    """Says in words how a value misses a goal."""
    name = metric_name(goal.metric)
    if value is None:
        return f"it has no {name}"
    return f"{name} {verb} {amount(goal.metric, value, True)}, against {amount(goal.metric, goal.limit, True)}"
