"""Finds the edge of one scenario: the highest request rate at which its run meets the targets.

Runs are costly, so each one is aimed. A target's *excess* is the logarithm of its metric over its limit, which is
negative while the target is met. Its *slope* is how fast the excess grows with the logarithm of the rate. The two
together say how far a run is from the edge. All distances between rates are differences of their logarithms.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple

from v7xsim.config.scenario import Scenario
from v7xsim.config.section import LARGEST, SMALLEST
from v7xsim.experiments.goals import DIGITS, Attempt, attempt_of
from v7xsim.experiments.metrics import figure
from v7xsim.experiments.runner import Outcome, Runner
from v7xsim.experiments.variants import variant
from v7xsim.metrics.goals import Goal
from v7xsim.metrics.record import RunRecord

RATE = "workload.rate_per_s"
RUNS_FOR_AN_EDGE = 3  # that a caller adds to `Runner.expected_runs`. The search corrects the count as it goes
LIGHTER_LOAD = 0.8  # the share of an edge at which a run is added, if no other shows the slopes below that edge

_METRIC_NOISE = 0.01  # a percentile moves by about this share between runs at nearly the same rate
_WIDEST_TOLERANCE = 0.02  # for a metric that rises so slowly that its noise hides a smaller distance
_SLOPE_SPAN = 0.03  # a slope is measured between rates that are at least this far apart
_TRUSTED_GAP = 0.04  # an interpolation is trusted between rates that are within this, or within two tolerances
_LONGEST_STEP = 4  # an aimed step is at most this many times as long as a blind one
_MOST_AIMED_RUNS = 6  # a metric that jumps misleads the aim, so after this many runs the search bisects
_NOISY_ROOM = 0.05  # the most by which noise alone makes a run at the edge seem to lie below it
_STEADY_LATENCIES = ("ttft_ms.p50", "e2e_ms.mean", "itl_ms.p99")  # which vary little by chance between paired runs
_BRIEF_QUEUE = 0.05  # as a share of the mean end-to-end latency
_SAME = 1e-3  # two runs are the same if their latencies differ by less than this share

Slopes = Mapping[Goal, float]


class Edge(NamedTuple):
    """The result of one search."""

    search: "RateSearch"
    rate_per_s: float | None  # of a run that met the targets. None if even the lowest rate misses one
    tolerance: float  # how far above that rate the targets may still be met
    tried_per_s: tuple[float, ...]
    closing_miss_per_s: float | None = None  # the run just above, if the result rests on its having missed a target

    def slopes(self) -> Slopes:
        """The slopes at the edge. This may take one more run."""
        if not (rate := self.rate_per_s):
            return {}
        rates = list(self.tried_per_s)
        if not any(_SLOPE_SPAN <= math.log(rate / each) <= -math.log(LIGHTER_LOAD) for each in rates):
            rates.append(rounded(LIGHTER_LOAD * rate))
        return self.search.slopes_at(rate, rates)


class Forecast(NamedTuple):
    """Where an edge is expected, and what earlier searches showed near it."""

    rate_per_s: float
    error: float  # how far off that rate may well be
    slopes: Slopes = MappingProxyType({})
    trusts_slopes: bool = False  # they are from much the same design, so they may end the search as well as aim it
    earlier: Edge | None = None  # of another design on the same requests, which may turn out to behave the same


class RateSearch:
    """Runs one scenario at different rates, and remembers what each gave."""

    def __init__(self, runner: Runner, scenario: Scenario, goals: Sequence[Goal], is_short: bool = False) -> None:
        """A run that `is_short` may end while its batches are still filling, which looks like an overload.

        So such a run counts as overloaded only if its requests also queue.
        """
        self._runner, self.scenario, self._goals, self._is_short = runner, scenario, goals, is_short
        self._runs: dict[float, RunRecord] = {}

    def run(self, rate_per_s: float) -> RunRecord:
        if rate_per_s not in self._runs:
            self._runs[rate_per_s] = self._runner.run([variant(self.scenario, {RATE: rate_per_s})])[0].required()
        return self._runs[rate_per_s]

    def attempt(self, rate_per_s: float) -> Attempt:
        run = self.run(rate_per_s)
        if self._is_short and (run.queue_ms.mean or 0) < _BRIEF_QUEUE * (run.e2e_ms.mean or 0):
            run = run.model_copy(update={"overloaded": False, "overload": None})
        return attempt_of(rate_per_s, Outcome(run), self._goals)

    def meets(self, rate_per_s: float) -> bool:
        return self.attempt(rate_per_s).meets

    def attempts(self) -> list[Attempt]:
        return [self.attempt(rate_per_s) for rate_per_s in sorted(self._runs)]

    def agrees_with(self, other: "RateSearch", rate_per_s: float, share: float, *metrics: str) -> bool:
        """Whether the two runs at this rate differ by at most `share`, in the steady latencies and these metrics."""
        runs = self.run(rate_per_s), other.run(rate_per_s)
        pairs = ([figure(run, metric) or 0 for run in runs] for metric in (*_STEADY_LATENCIES, *metrics))
        return all(math.isclose(own, others, rel_tol=share) for own, others in pairs)

    def excesses(self, rate_per_s: float) -> dict[Goal, float]:
        """The excess of each target whose metric and limit are both above 0."""
        metrics = self.attempt(rate_per_s).metrics
        return {
            goal: math.log(value / goal.limit) * (1 if goal.comparison[0] == "<" else -1)
            for goal in self._goals
            if (value := metrics[goal.metric] or 0) > 0 and goal.limit > 0
        }

    def slopes_at(self, rate_per_s: float, tried_per_s: Sequence[float]) -> Slopes:
        """The slopes at one rate, from the nearest runs on each side. There are none without a run below it.

        A metric can stay level and then jump. So a steep rise above the rate counts only if there is a rise below too.
        """
        below = self._secants(rate_per_s, (each for each in tried_per_s if each < rate_per_s))
        above = self._secants(rate_per_s, (each for each in tried_per_s if each > rate_per_s))
        return {goal: min(math.sqrt(slope * above.get(goal, slope)), 2 * slope) for goal, slope in below.items()}

    def edge(self, forecast: Forecast, tolerance: float, clamp: Callable[[float], float]) -> Edge:
        """Runs at aimed rates, until one meets the targets within `tolerance` of the edge.

        `clamp` keeps a rate within the range to be searched.
        """
        tried: list[float] = []
        rate = rounded(clamp(forecast.rate_per_s))
        if twin := self._repeated_edge(forecast, rate):
            self._runner.expected_runs += len(twin.tried_per_s) - RUNS_FOR_AN_EDGE
            return twin
        meeting = missing = closing_miss = None
        while rate not in tried:
            tried.append(rate)
            self._runner.expected_runs += len(tried) > RUNS_FOR_AN_EDGE
            meeting, missing = (rate, missing) if self.meets(rate) else (meeting, rate)
            best = meeting or rate
            trusted = {**(forecast.slopes if forecast.trusts_slopes else {}), **self.slopes_at(best, tried)}
            close = self._widened(tolerance, best, {**self._secants(best, tried), **trusted})
            if meeting and min(self._rooms(meeting, trusted).values(), default=math.inf) < close:
                closing_miss = None
            elif meeting and missing:
                closing_miss, rate = missing, self._between(meeting, missing, close, tried)
            else:
                further = rounded(clamp(rate * math.exp(self._step(forecast, close, tried))))
                is_at_the_top = meeting and 0 < math.log(further / rate) < close / 2
                rate = rate if is_at_the_top else further
        self._runner.expected_runs -= max(RUNS_FOR_AN_EDGE - len(tried), 0)
        return Edge(self, meeting, close, tuple(tried), closing_miss)

    def _repeated_edge(self, forecast: Forecast, rate_per_s: float) -> Edge | None:
        """The earlier design's edge, if this design behaves the same there. Equal designs thus tie exactly.

        Much the same design also takes that edge if only the noise of a percentile would set the two apart.
        """
        earlier = forecast.earlier
        if not earlier or earlier.rate_per_s != rate_per_s or not self.meets(rate_per_s):
            return None
        room = min(self._rooms(rate_per_s, forecast.slopes).values(), default=math.inf)
        is_near = forecast.trusts_slopes and room < _NOISY_ROOM
        if is_near and self.agrees_with(earlier.search, rate_per_s, _METRIC_NOISE):
            return Edge(self, rate_per_s, earlier.tolerance, (rate_per_s,))
        if not self.agrees_with(earlier.search, rate_per_s, _SAME, *(goal.metric for goal in self._goals)):
            return None
        if (miss := earlier.closing_miss_per_s) and self.meets(miss):
            return None
        return earlier._replace(search=self, tried_per_s=(rate_per_s, miss) if miss else (rate_per_s,))

    def _secants(self, rate_per_s: float, others_per_s: Iterable[float]) -> Slopes:
        """The rising slopes from one rate to the nearest of the others that is far enough away."""
        spans = {other: span for other in others_per_s if abs(span := math.log(other / rate_per_s)) >= _SLOPE_SPAN}
        if not spans:
            return {}
        nearest = min(spans, key=lambda other: abs(spans[other]))
        here, there = self.excesses(rate_per_s), self.excesses(nearest)
        slopes = {goal: (there[goal] - here[goal]) / spans[nearest] for goal in here if goal in there}
        return {goal: slope for goal, slope in slopes.items() if slope > 0}

    def _rooms(self, rate_per_s: float, slopes: Slopes) -> dict[Goal, float]:
        """How far above this rate each target reaches its limit. That is negative for a target that is missed."""
        return {goal: -excess / slopes[goal] for goal, excess in self.excesses(rate_per_s).items() if goal in slopes}

    def _widened(self, tolerance: float, rate_per_s: float, slopes: Slopes) -> float:
        """The tolerance, or a wider one if the target that binds is too noisy to resolve it."""
        if not (rooms := self._rooms(rate_per_s, slopes)):
            return tolerance
        return max(tolerance, min(_METRIC_NOISE / slopes[min(rooms, key=rooms.__getitem__)], _WIDEST_TOLERANCE))

    def _step(self, forecast: Forecast, tolerance: float, tried: Sequence[float]) -> float:
        """The distance to the next rate, while all runs so far are on one side of the edge.

        Both its limits double with each run, so that wrong slopes cannot make the search creep.
        """
        rate, growth = tried[-1], 1 << (len(tried) - 1)
        room = min(self._rooms(rate, {**forecast.slopes, **self._secants(rate, tried)}).values(), default=None)
        sign = 1 if self.meets(rate) else -1
        if room is None or sign * room < 0:  # no slope is known, or the run misses for a reason that has none
            return sign * forecast.error * growth
        # The aim is a little below the edge, so that the next run is likely to meet the targets and be the last.
        length = max(sign * (room - tolerance / 2), tolerance * growth * (0.9 if sign > 0 else 0.5))
        return sign * min(length, _LONGEST_STEP * forecast.error * growth)

    def _between(self, meeting: float, missing: float, tolerance: float, tried: Sequence[float]) -> float:
        """The next rate between one that meets the targets and one that misses. It is `meeting` if that will do."""
        gap = math.log(missing / meeting)
        low, high = self.excesses(meeting), self.excesses(missing)
        crossings = [low[goal] / (low[goal] - high[goal]) for goal in low if low[goal] < 0 < high.get(goal, 0)]
        room = gap * min(crossings, default=1)
        if gap <= tolerance or (room < tolerance and gap < max(_TRUSTED_GAP, 2 * tolerance)):
            return meeting
        if not crossings or len(tried) > _MOST_AIMED_RUNS:
            return rounded(meeting * math.exp(gap / 2))
        step = min(max(room - tolerance / 2, 0.9 * tolerance, 0.1 * gap), 0.9 * gap)
        return rounded(meeting * math.exp(step))


def rounded(rate_per_s: float) -> float:
    return float(f"{min(max(rate_per_s, SMALLEST), LARGEST / 2):.{DIGITS}g}")
