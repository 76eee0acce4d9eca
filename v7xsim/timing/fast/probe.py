"""Probes. Each one measures a few operators on the event-level hardware, alone and with nothing random."""

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import NamedTuple, TypeVar, cast

import simpy

from v7xsim.hardware.dispatch.descriptor import Descriptor
from v7xsim.hardware.dispatch.host import Instruction
from v7xsim.hardware.fabric.collectives.planner import Planner
from v7xsim.hardware.flow import Flow
from v7xsim.hardware.simulation import Condition, Process, Simulation
from v7xsim.metrics.counters import Counters, Key, add_into, new_counters, total
from v7xsim.models.operators import Kernel, Operator
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.runtime.launcher import Launcher, numbered
from v7xsim.runtime.program import Program
from v7xsim.timing.fast.demands import Demand, Layers, Pattern
from v7xsim.timing.fast.probe_cache import Measurements
from v7xsim.units import S

# The host and the CAR add to these counters before a descriptor executes. When a probe runs its operators twice, the
# counts of the two passes cannot be told apart, so they are halved.
_COUNTED_AHEAD = (
    "descriptors",
    "CAR_COUNTER_DISPATCH_REJECT",
    "CAR_COUNTER_ARBITRATION_STALL",
    "first_attempts_rejected",
)
# A *gated* probe holds the chips back for this long, so that the host is far ahead and they never wait for it.
_HEAD_START_PS = 10 * S

IDLE = Kernel("launch", "vector", ())  # a descriptor with no work


Value = TypeVar("Value")


class Twin(NamedTuple):
    """The prober of an identical stage on other chips."""

    prober: "Prober"
    own_names: Mapping[Key, Key]  # for each counter of one of the twin's links, that of this stage's matching link


class Prober:
    """Runs the probes of one stage under one condition."""

    def __init__(
        self,
        program: Program,
        planner: Planner,
        condition: Condition,
        overlaps: bool = True,
        prefetches: bool = True,
        known: Measurements | None = None,
        twin: "Twin | None" = None,
    ) -> None:
        """`overlaps=False` turns off overlapped collectives, and `prefetches=False` the prefetching of weights.

        `known` holds the measurements of an identical prober. This one reuses them, and adds its own. If there is a
        `twin`, that measures the operators instead.
        """
        self._known, self._twin, self._overlaps = known, twin, overlaps
        self.program = program
        self._planner = planner
        self.condition = condition
        hardware = program.hardware
        if hardware.collectives.overlap and not overlaps:
            hardware = hardware.model_copy(
                update={"collectives": hardware.collectives.model_copy(update={"overlap": 0})}
            )
        if hardware.kernel.prefetch_mib and not prefetches:
            hardware = hardware.model_copy(update={"kernel": hardware.kernel.model_copy(update={"prefetch_mib": 0})})
        self._hardware = hardware
        self.peak_queue_depth = 0
        self._replays_graph = program.software.graph_capture
        self.prefetches = hardware.kernel.prefetch_mib > 0
        self._hides_collectives = hardware.collectives.overlap > 0 or (overlaps and program.split.two_batch_overlap)
        # One operator can affect the next only through a postponed refresh, an unfinished collective or a prefetch.
        self.operators_interact = hardware.hbm.refresh == "adaptive" or self._hides_collectives or self.prefetches

    def with_overlap(self) -> "Prober":
        return self._variant(self._replays_graph)

    def without_graph(self) -> "Prober":
        """Returns a prober whose host launches each kernel separately, and does not replay a captured graph."""
        return self._variant(False)

    def _variant(self, replays_graph: bool) -> "Prober":
        twin = self._twin and self._twin._replace(prober=self._twin.prober._variant(replays_graph))
        prober = Prober(self.program, self._planner, self.condition, True, self.prefetches, self._known, twin)
        prober._replays_graph = replays_graph
        return prober

    def measure(self, operators: list[Operator], steady: bool = True, only: tuple[str, ...] = ()) -> Counters:
        """Returns the counters of the operators, which never have to wait for the host.

        With `steady`, the operators run twice and the second pass is measured, like a layer in the middle of a model.
        With `only`, just the operators of those names run, in the banks that they would have among all the operators.
        """
        if self._twin:
            names = self._twin.own_names
            counters = self._twin.prober.measure(operators, steady, only)
            return add_into(new_counters(), {names.get(key, key): value for key, value in counters.items()})
        steady = steady and self.operators_interact
        key = *numbered(operators, only), steady
        return self._remembered(key, lambda: self._measure(operators, steady, only)).copy()

    def _remembered(self, key: Hashable, probe: Callable[[], Value]) -> Value:
        """Returns what the probe gives, and runs it only if it is not among the known measurements."""
        if self._known is None:
            return probe()
        key, peak_before = (self._overlaps, self._replays_graph, key), self.peak_queue_depth
        if not (known := self._known.get(key)):
            self.peak_queue_depth = 0
            known = self._known[key] = probe(), self.peak_queue_depth
        self.peak_queue_depth = max(peak_before, known[1])
        return cast(Value, known[0])

    def _measure(self, operators: list[Operator], steady: bool, only: tuple[str, ...]) -> Counters:
        launcher = self._launcher()
        sim, instructions = launcher.sim, launcher.lower(operators, only)
        passes = 2 if steady else 1
        before = new_counters()
        if steady:
            last = instructions[-1]

            def work_then_read(descriptor: Descriptor) -> Process:
                yield from last.work(descriptor)
                before.update(sim.counters)

            instructions = [*instructions[:-1], last._replace(work=work_then_read), *instructions]
        counters = add_into(self._run(launcher, instructions, gated=True), before, -1)
        for key, value in sim.counters.items():
            if isinstance(key, str) and (key in _COUNTED_AHEAD or key.startswith("rejected_")):
                counters[key] = value / passes
        return counters

    def measure_to_the_end(self, operators: list[Operator]) -> Counters:
        """Measures one pass of the operators, including the wait for their last collective to end."""
        launcher = self._launcher()
        return self._run(launcher, launcher.to_the_end(launcher.lower(operators)), gated=True)

    def ends_ps(self, operators: list[Operator], gated: bool = True, and_collectives: bool = False) -> list[float]:
        """Returns the time at which each operator ends. `and_collectives` appends the end of the last collective."""
        if self._twin:
            return self._twin.prober.ends_ps(operators, gated, and_collectives)
        return self._remembered(
            ("ends", gated, and_collectives, *operators),
            lambda: self._ends_ps(self._launcher(-_HEAD_START_PS * gated), operators, gated, and_collectives),
        ).copy()

    def _ends_ps(
        self, launcher: Launcher, operators: list[Operator], gated: bool, and_collectives: bool
    ) -> list[float]:
        env, ends_ps = launcher.sim.env, list[float]()

        def work_then_note(instruction: Instruction, descriptor: Descriptor) -> Process:
            yield from instruction.work(descriptor)
            ends_ps.append(env.now)
            if and_collectives and len(ends_ps) == len(operators):
                yield from launcher.group.end_collectives()
                ends_ps.append(env.now)

        noting = [each._replace(work=partial(work_then_note, each)) for each in launcher.lower(operators)]
        self._run(launcher, noting, gated)
        return ends_ps

    def patterns(self, shape: BatchShape, shares_banks: bool) -> Layers:
        """Records the traffic of each kind of layer in a step."""
        blocks = self.program.layers(shape, self.condition)
        return [(self._pattern(operators, shares_banks), count) for operators, count in blocks if operators]

    def _pattern(self, operators: list[Operator], shares_banks: bool) -> Pattern:
        """Records the traffic that the operators put on links and banks, and when."""
        launcher, flows = self._launcher(-_HEAD_START_PS), list[Flow]()
        launcher.group.shares_banks, launcher.group.fluid.log = shares_banks, flows
        # Overlap and prefetch reach from one layer into the next, so three passes run and the middle one is used.
        passes = 3 if self._hides_collectives or self.prefetches else 1
        bounds_ps = [0.0, *self._ends_ps(launcher, operators * passes, True, False)][:: len(operators)]
        start_ps, end_ps = bounds_ps[passes // 2 :][:2]
        demands = [
            Demand(flow.start_ps - start_ps, flow.needed_ps - start_ps, flow.load)
            for flow in flows
            if start_ps <= flow.start_ps < end_ps
        ]
        return Pattern(demands, end_ps - start_ps)

    def launch_latency(self) -> Counters:
        """Measures the latency that a step pays once, for its first descriptors and for the report of its end."""
        return self._remembered("launch latency", self._measure_launch_latency).copy()

    def _measure_launch_latency(self) -> Counters:
        launchers = self._launcher(), self._launcher()
        idle = [IDLE] * launchers[0].group.host.packing
        cold, ahead = (
            self._run(each, each.lower(idle), gated) for each, gated in zip(launchers, (False, True), strict=True)
        )
        return add_into(new_counters(), {("time", "launch", "dispatch"): total(cold, "time") - total(ahead, "time")})

    def first_arrival_ps(self) -> float:
        """Measures when a step's first descriptor can start. It waits for the host to fill its packet."""
        return self.ends_ps([IDLE] * self._launcher().group.host.packing, gated=False)[0]

    def dispatch_ps(self, shape: BatchShape) -> float:
        """Returns the time that the host needs to send a step's descriptors, even if they take no time to execute."""
        descriptors = sum(len(operators) * times for operators, times in self.program.layers(shape))
        return self._remembered(("dispatch", descriptors), partial(self._measure_dispatch_ps, descriptors))

    def _measure_dispatch_ps(self, descriptors: int) -> float:
        launcher = self._launcher()
        sampled = min(descriptors, 4 * launcher.group.host.packing)
        self._run(launcher, launcher.lower([IDLE]) * sampled, gated=True)
        return launcher.group.host.busy_ps * descriptors / sampled

    def car_busy_ps(self, shape: BatchShape) -> float:
        """Returns how long a step keeps the CAR's validator or its PCIe link busy, whichever is longer."""
        return sum(
            self._remembered(("CAR", times, *operators), partial(self._measure_car_busy_ps, operators, times))
            for operators, times in self.program.layers(shape)
            if operators
        )

    def _measure_car_busy_ps(self, operators: list[Operator], times: int) -> float:
        launcher = self._launcher()
        self._run(launcher, launcher.lower(operators) * min(times, 2), gated=True)
        return launcher.group.queue.busy_ps * times / min(times, 2)

    def _launcher(self, start_ps: int = 0) -> Launcher:
        sim = Simulation(simpy.Environment(start_ps), self._hardware, self.condition)
        launcher = Launcher(sim, self.program, self._planner, simulate_one_chip=True)
        launcher.group.host.replays_graph = self._replays_graph
        return launcher

    def _run(self, launcher: Launcher, instructions: list[Instruction], gated: bool) -> Counters:
        sim = launcher.sim
        gate = sim.env.timeout(_HEAD_START_PS, sim.env.now + _HEAD_START_PS) if gated else None
        sim.env.run(sim.env.process(launcher.send(instructions, gate)))
        self.peak_queue_depth = max(self.peak_queue_depth, sim.peak_queue_depth)
        counters = sim.counters.copy()
        if gated:
            counters["time", instructions[-1].opcode, "dispatch"] -= launcher.group.host.latency_ps
        return counters
