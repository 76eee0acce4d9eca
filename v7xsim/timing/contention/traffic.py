"""Probes the traffic that a stage's steps put on links and banks, for the steps that have to compete for them."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from v7xsim.hardware.fabric.collectives.plan import Use
from v7xsim.hardware.fabric.collectives.planner import Planner
from v7xsim.hardware.flow import FlowLoad, Phase, Profile, Resource
from v7xsim.hardware.fluid import Fluid
from v7xsim.hardware.simulation import Condition
from v7xsim.metrics.cost import Cost
from v7xsim.metrics.entries import Entries
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.runtime.program import Program
from v7xsim.timing.fast.demands import Demand, Layers, Pattern, demands_after
from v7xsim.timing.fast.probe import Prober
from v7xsim.timing.sharing import StageTask
from v7xsim.timing.step_cost import StepCosts

_SIZE_BITS = 5  # Context lengths that agree in this many leading bits share one probe of their demands.
# An averaged step needs only the share of its time that each demand takes, which changes slowly with its sizes.
_AVERAGED_SIZE_BITS = 2
_FEWEST_LAYERS_TO_AVERAGE = 8
# Against other steps, a deep model's layers are merged into about this many, and its sizes keep this many leading bits.
_MERGED_LAYERS, _MERGED_SIZE_BITS = 8, 3


class Stretch(NamedTuple):
    """A run of like layers as one flow, whose profile has a phase for each of a layer's demands."""

    end_share: float  # of the step's time
    load: FlowLoad
    profile: Profile


class Outline(NamedTuple):
    """The traffic of a typical step, which stands for all steps of a similar shape."""

    opening: list[Demand]  # the demands of its first layer
    opening_share: float  # of the step's time
    step_ps: float
    stretches: list[Stretch]

    def opening_after(self, step_ps: float, done_ps: float) -> Iterator[Demand]:
        """Yields what remains of the opening after `done_ps`, stretched to fit a step that takes `step_ps`."""
        scale = step_ps / self.step_ps
        for start_ps, needed_ps, load, profile, size in self.opening:
            start_ps, end_ps = max(start_ps * scale, done_ps), (start_ps + load.alone_ps * size) * scale
            if end_ps - start_ps >= 1:
                yield Demand(start_ps, needed_ps * scale, load, profile, (end_ps - start_ps) / load.alone_ps)


class StepTraffic:
    """Describes the traffic of one stage's steps. Its methods are slow, and are called only if other work appears."""

    def __init__(self, planner: Planner, fluid: Fluid, entries: Entries, program: Program, costs: StepCosts) -> None:
        self._planner, self._fluid, self._entries = planner, fluid, entries
        self._program = program
        self._costs = costs
        layers = sum(count for _, count in program.stage.layers)
        # If the bank controller ranks transfers, the outcome depends on when each arrives, and no mean describes it.
        self.can_average = layers >= _FEWEST_LAYERS_TO_AVERAGE and self._fluid.ranks_all_alike
        self._layer_demands = lru_cache(256)(self._probe_layer_demands)
        self._merges_layers = self.can_average and layers >= 2 * _MERGED_LAYERS
        self._merged_demands = lru_cache(1024)(lambda task: _merged(self._layer_demands(task)))
        self._outlines = lru_cache(1024)(self._probe_outline)

    def links_busy_ps(self, cost: Cost) -> float:
        """Returns the time for which a step keeps its links busy."""
        return self._entries.links_busy_ps(cost)

    def demands_after(self, task: StageTask, alone_ps: float, done_ps: float) -> Iterator[Demand]:
        """Yields the demands of a step that remain after the given progress."""
        if self._merges_layers:
            typical = task._replace(shape=task.shape.typical(_MERGED_SIZE_BITS))
            return demands_after(self._merged_demands(typical), alone_ps, done_ps)
        # With data-parallel attention the same token count seldom recurs, so that is rounded too.
        similar = task.shape.rounded(_SIZE_BITS, also_tokens=self._program.shard.ranks > 1)
        return demands_after(self._layer_demands(task._replace(shape=similar)), alone_ps, done_ps)

    def outline(self, task: StageTask) -> Outline:
        program, condition, shape, shares_banks = task
        return self._outlines(program, condition, shape.typical(_AVERAGED_SIZE_BITS), shares_banks)

    def _probe_outline(self, program: Program, condition: Condition, shape: BatchShape, shares_banks: bool) -> Outline:
        layers = self._layer_demands(StageTask(program, condition, shape, shares_banks))
        step_ps = self._costs.of(program, condition).cost(shape).time_ps
        opening_ps = step_ps * layers[0][0].length_ps / sum(pattern.length_ps * count for pattern, count in layers)
        first = takewhile(lambda demand: demand.start_ps < opening_ps - 1, demands_after(layers, step_ps, 0.0))
        return Outline(list(first), opening_ps / step_ps, step_ps, _stretches(layers, step_ps))

    def _probe_layer_demands(self, task: StageTask) -> Layers:
        layers = Prober(task.program, self._planner, task.condition).patterns(task.shape, task.shares_banks)
        for pattern, _ in layers:
            pattern.demands[:] = [each._replace(profile=self._fluid.profile_of(each.load)) for each in pattern.demands]
        return layers


def _merged(layers: Layers) -> Layers:
    """Replaces many short layers by a few long ones, with the same demands in all.

    Two steps that are both merged still take turns on a link, and lose the same share of their time, in fewer events.
    """
    total, merged = sum(count for _, count in layers), []
    for pattern, count in layers:
        fewer = max(round(count * _MERGED_LAYERS / total), 1)
        factor = count / fewer
        demands = [
            Demand(start_ps * factor, needed_ps * factor, load, profile, factor)
            for start_ps, needed_ps, load, profile, _ in pattern.demands
        ]
        merged.append((Pattern(demands, pattern.length_ps * factor), fewer))
    return merged


def _stretches(layers: Layers, step_ps: float) -> list[Stretch]:
    """Averages each run of like layers, and the output head, over its time."""
    layers_ps, end_ps, found = sum(pattern.length_ps * count for pattern, count in layers), 0.0, []
    for pattern, count in layers:
        period_ps = pattern.length_ps * max(step_ps / layers_ps, 1.0)
        phases, uses, request = list[Phase](), dict[Resource, Use](), None
        for demand in pattern.demands:
            load, request = demand.load, request or demand.load.request
            allowed_ps = max(demand.needed_ps - demand.start_ps, load.alone_ps)
            phases.append(Phase(load, load.alone_ps / period_ps, allowed_ps / period_ps))
            for resource, use in load.uses.items():
                busy_ps, size_bytes = uses.get(resource, (0.0, 0.0))
                uses[resource] = Use(busy_ps + use.busy_ps, size_bytes + use.size_bytes)
        end_ps += pattern.length_ps * count
        layer = FlowLoad(uses, period_ps, request)
        found.append(Stretch(end_ps / layers_ps, layer, Profile(layer, phases)))
    return found
