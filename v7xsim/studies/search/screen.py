"""Rules out designs without running them: by whether the model fits, by their price, and by physical bounds."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from v7xsim.config.loading import load_scenario
from v7xsim.config.scenario import Scenario
from v7xsim.errors import DoesNotFitError, InputError
from v7xsim.experiments.variants import variant
from v7xsim.metrics.distribution import Floats
from v7xsim.randomness import stream
from v7xsim.studies.search.objective import Objective, holds, margin, shortfall
from v7xsim.studies.search.space import Design, Space, Values, rescaled, sample_of_grid
from v7xsim.studies.search.static_estimate import StaticEstimate, WorkloadSummary, missing_chips, overflow_gb
from v7xsim.studies.wording import metric_name

MISFIT = "they cannot run"
_SCHEDULER_LIMITS = ("max_batch_tokens", "max_batch_size")
_TABLE_OF_ROLE = {"both": "parallel", "prefill": "parallel.prefill", "decode": "parallel.decode"}
_MOST_LAYOUTS = 20_000
# An estimate takes longer on more chips. So once `_FEWEST_ESTIMATES` are made, screening also stops when the chips of
# all estimates add up to more than `_MOST_CHIPS_IN_ESTIMATES`.
_FEWEST_ESTIMATES, _MOST_ESTIMATES, _MOST_CHIPS_IN_ESTIMATES = 150, 1000, 100_000
_NEAREST = 3  # this many layouts are run even if the bounds rule out all of them
_SURE_OVERLOAD = 1.5  # this is well above 1, because the load is estimated from a sample of the prompts
_AFFORDABLE = 4  # a design that cannot win may take at most this many times as long to simulate as the winner


class Objection(NamedTuple):
    """Why a design cannot meet the targets."""

    summary: str  # about all the designs that it rules out
    reason: str  # about this design, with its figures
    margin: float  # how far off the design is, as in `objective.margin`


class Screening(NamedTuple):
    """What the screen found out about one layout."""

    estimate: StaticEstimate | None  # None if it cannot run
    objection: Objection | None
    signed_bound: float = math.inf
    is_exact: bool = False  # the objective is known without a run, so its bound is exact
    is_nearest: bool = False  # all layouts have an objection, and this one is run anyway

    def is_open(self, to_beat: float) -> bool:
        return (self.is_nearest or not self.objection) and self.signed_bound < to_beat


class Screen:
    """The `DesignScreen` of a search.

    The scheduler's limits on a step's tokens and requests change neither fit nor bounds. So the screen looks only at
    layouts. A layout is a design with the first option for each of those limits, and it stands for all the designs
    that differ from it only in them.
    """

    def __init__(
        self,
        scenario: Scenario,
        space: Space,
        objective: Objective,
        show_progress: Callable[[], None],
        bounds_throughput: bool,
    ) -> None:
        self._scenario, self._space, self._objective = scenario, space, objective
        self._random, self._bounds_throughput = stream(scenario.seed, "search"), bounds_throughput
        self._is_limit = [all(key.endswith(_SCHEDULER_LIMITS) for key in each.keys) for each in space.dimensions]
        self._limit_lengths = [n if is_limit else 1 for n, is_limit in zip(space.lengths, self._is_limit, strict=True)]
        self._designs_per_layout = math.prod(self._limit_lengths)
        self._workloads: dict[str, WorkloadSummary] = {}
        self._estimates: dict[str, StaticEstimate | InputError] = {}
        self._errors: dict[Design, InputError] = {}
        self._by_layout: dict[Design, Screening] = {}
        self._screen_layouts(show_progress)
        self._refuse_options_that_never_work()
        self.is_hopeless = not self._open_layouts(math.inf)
        if self.is_hopeless:
            self._open_the_nearest()
        layouts = self._open_layouts(math.inf)
        self.open_count = len(layouts) * self._designs_per_layout
        self.knows_the_objective = bool(layouts) and all(self.screening(each).is_exact for each in layouts)
        follows_the_size = self.knows_the_objective or objective.follows_the_size
        self.prices = sorted(filter(math.isfinite, set(map(self.signed_bound, layouts)))) if follows_the_size else []
        self.bounds_the_objective = any(math.isfinite(self.signed_bound(each)) for each in layouts)
        self._features_of_open_layouts = self._estimate_features(layouts)

    @property
    def screened(self) -> int:
        return len(self._by_layout) * self._designs_per_layout

    @property
    def is_complete(self) -> bool:
        return self.screened == self._space.size

    def screening(self, design: Design) -> Screening:
        layout = tuple(0 if is_limit else index for index, is_limit in zip(design, self._is_limit, strict=True))
        if layout not in self._by_layout:
            self._by_layout[layout] = self._screen(layout)
        return self._by_layout[layout]

    def signed_bound(self, design: Design) -> float:
        return self.screening(design).signed_bound

    def best_possible(self, design: Design, metric: str, sign: int) -> float:
        """The best value of the metric that the bounds allow a design that can run. `sign` is 1 if more is better."""
        estimate = self.screening(design).estimate
        assert estimate
        return estimate.best_possible(metric, sign)

    def effort(self, design: Design) -> float:
        return estimate.effort if (estimate := self.screening(design).estimate) else math.inf

    def is_affordable(self, design: Design, winner: Design) -> bool:
        return self.effort(design) <= _AFFORDABLE * self.effort(winner)

    def features(self, designs: Sequence[Design]) -> Floats:
        of_estimates = rescaled(self._estimate_features(designs), self._features_of_open_layouts)
        return np.hstack([self._space.features(designs), of_estimates])

    def is_open(self, design: Design, to_beat: float) -> bool:
        return self.screening(design).is_open(to_beat)

    def open_designs(self, to_beat: float, most: int) -> list[Design]:
        """The designs that could meet the targets and get below `to_beat`, or a sample of `most` of them."""
        layouts = self._open_layouts(to_beat)
        cells = sample_of_grid([len(layouts), *self._limit_lengths], most, self._random)
        return [_with_limits(layouts[index], limits) for index, *limits in cells]

    def open_designs_like(self, design: Design) -> list[Design]:
        """Every layout that could meet the targets, each with the scheduler's limits of this design."""
        limits = [index if is_limit else 0 for index, is_limit in zip(design, self._is_limit, strict=True)]
        return [_with_limits(layout, limits) for layout in self._open_layouts(math.inf)]

    def ruled_out(self, best_signed_objective: float, tried: Iterable[Design]) -> dict[str, int]:
        """Counts the designs that needed no run, by reason."""
        beaten = f"even at best, their {metric_name(self._objective.metric)} loses"

        def reasons(screenings: Iterable[Screening]) -> Counter[str]:
            out = (each for each in screenings if each.objection or each.signed_bound > best_signed_objective)
            return Counter(each.objection.summary if each.objection else beaten for each in out)

        run_anyway = reasons(map(self.screening, tried))
        layouts = reasons(self._by_layout.values())
        designs = Counter({reason: count * self._designs_per_layout for reason, count in layouts.items()})
        return dict((designs - run_anyway).most_common())

    def nearest_misfit(self) -> Design:
        """The design that comes nearest to fitting. The scheduler's limits do not matter, so they are mid-range."""
        one_for_each_error = {id(error): layout for layout, error in self._errors.items()}.values()
        layout = min(one_for_each_error, key=self._distance_from_fitting)
        return _with_limits(layout, [count // 2 for count in self._limit_lengths])

    def _open_layouts(self, to_beat: float) -> list[Design]:
        return [layout for layout, screening in self._by_layout.items() if screening.is_open(to_beat)]

    def _open_the_nearest(self) -> None:
        """Opens the layouts whose bounds come nearest to the targets, so that a run can show how far off they are."""
        margins = {
            key: each.objection.margin for key, each in self._by_layout.items() if each.objection and each.estimate
        }
        for layout in sorted(margins, key=lambda each: (margins[each], self.effort(each)))[:_NEAREST]:
            self._by_layout[layout] = self._by_layout[layout]._replace(is_nearest=True)

    def _estimate_features(self, designs: Sequence[Design]) -> Floats:
        return np.array([estimate.features() for design in designs if (estimate := self.screening(design).estimate)])

    def _screen_layouts(self, show_progress: Callable[[], None]) -> None:
        """Screens every layout, or a random sample of them if there are too many."""
        lengths = [n // limits for n, limits in zip(self._space.lengths, self._limit_lengths, strict=True)]
        chips_in_estimates = 0
        for layout in sample_of_grid(lengths, _MOST_LAYOUTS, self._random):
            made = len(self._estimates)
            if made >= _MOST_ESTIMATES or (made >= _FEWEST_ESTIMATES and chips_in_estimates > _MOST_CHIPS_IN_ESTIMATES):
                break
            estimate = self.screening(layout).estimate
            if len(self._estimates) > made:
                show_progress()
                chips_in_estimates += estimate.hardware_chips if estimate else self._scenario.hardware.chips

    def _screen(self, layout: Design) -> Screening:
        options = zip(self._space.options(layout), self._is_limit, strict=True)
        values = {key: value for each, is_limit in options if not is_limit for key, value in each.values.items()}
        estimate = self._estimate_from_one_replica(values)
        if isinstance(estimate, InputError):
            self._errors[layout] = estimate
            return Screening(None, Objection(MISFIT, str(estimate), math.inf))
        objective = self._objective
        worst = max(self._objections(estimate), key=lambda objection: objection.margin, default=None)
        signed_bound = objective.signed(estimate.best_possible(objective.metric, objective.sign))
        return Screening(estimate, worst, signed_bound, estimate.knows(objective.metric))

    def _objections(self, estimate: StaticEstimate) -> Iterator[Objection]:
        for goal in self._objective.goals:
            best = estimate.best_possible(goal.metric, -1 if goal.comparison[0] == "<" else 1)
            if not holds(goal, best):
                name = metric_name(goal.metric)
                summary = f"even at best, their {name} misses the target"
                if estimate.knows(goal.metric):
                    summary = f"their {name} is past its limit"
                yield Objection(summary, shortfall(goal, best, "is at best"), margin(goal, best))
        if self._objective.forbids_overload and estimate.least_load > _SURE_OVERLOAD:
            reason = f"the prompts need {estimate.least_load:.3g} times the arrays' peak"
            yield Objection("their arrays cannot keep up with the prompts", reason, math.log(estimate.least_load))

    def _estimate_from_one_replica(self, values: Values) -> StaticEstimate | InputError:
        """Estimates a design from one replica of each role, so other replica counts can reuse that estimate."""
        tables = {
            role: table
            for role, table in _TABLE_OF_ROLE.items()
            if type(values.get(f"{table}.tensor")) is type(values.get(f"{table}.data")) is int
        }
        replicas = {role: values[f"{table}.data"] for role, table in tables.items()}
        single = self._estimate(values | {f"{table}.data": 1 for table in tables.values()})
        if isinstance(single, InputError) or not replicas:
            return single
        if single.is_mixed:
            return self._estimate(values)
        whole = single.with_replicas(replicas)
        is_valid = replicas.keys() == single.replicas.keys() and min(replicas.values()) > 0
        # If the replica counts are invalid or need too many chips, estimate the whole design, to get the right error.
        return whole if is_valid and whole.chips <= single.hardware_chips else self._estimate(values)

    def _estimate(self, values: Values) -> StaticEstimate | InputError:
        if (key := repr(values)) not in self._estimates:
            scenario = variant(self._scenario, values)
            try:
                self._estimates[key] = scenario if isinstance(scenario, InputError) else self._estimate_of(scenario)
            except InputError as error:
                self._estimates[key] = error
        return self._estimates[key]

    def _estimate_of(self, scenario: Scenario) -> StaticEstimate:
        if (key := scenario.workload.model_dump_json()) not in self._workloads:
            self._workloads[key] = WorkloadSummary.of(scenario.workload, scenario.seed, self._bounds_throughput)
        with_fabric = any(name.startswith("fabric.") for name in self._objective.metrics)
        return StaticEstimate.of(scenario, self._workloads[key], with_fabric)

    def _distance_from_fitting(self, layout: Design) -> tuple[float, float]:
        try:
            scenario = load_scenario(self._scenario, self._space.values(layout))
        except InputError:
            return math.inf, math.inf
        return overflow_gb(scenario), missing_chips(scenario)

    def _refuse_options_that_never_work(self) -> None:
        """Raises the error of an option that is invalid in every design, since that is a mistake of the user's.

        An option that is invalid only together with certain others is no mistake, and those designs are ruled out.
        """
        invalid = {layout: error for layout, error in self._errors.items() if not isinstance(error, DoesNotFitError)}
        if len(invalid) == len(self._by_layout):
            raise next(iter(invalid.values()))
        # An option is written here as the index of its dimension and its own index.
        working = {option for layout in self._by_layout if layout not in invalid for option in enumerate(layout)}
        suspects = {option for layout in invalid for option in enumerate(layout)} - working
        suspects |= {(axis, index) for axis, count in enumerate(self._limit_lengths) for index in range(count)}
        for axis, index in sorted(suspects):
            if self._is_limit[axis] or (axis, index) not in working:
                alone = variant(self._scenario, self._space.dimensions[axis].options[index].values)
                if isinstance(alone, InputError) and not isinstance(alone, DoesNotFitError):
                    raise alone


def _with_limits(layout: Design, limits: Sequence[int]) -> Design:
    """`limits` has an option for each dimension that is a scheduler's limit, and 0 for the other dimensions."""
    return tuple(map(sum, zip(layout, limits, strict=True)))
