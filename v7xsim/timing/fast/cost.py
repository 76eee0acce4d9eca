"""A lone step's cost at the fast resolution, added up from tables of probes."""

from collections.abc import Callable, Hashable, Mapping
from functools import cache, partial

from v7xsim.hardware.fabric.collectives.planner import Planner
from v7xsim.hardware.simulation import Condition
from v7xsim.memo import Memo
from v7xsim.metrics import packing
from v7xsim.metrics.cost import Cost, Part
from v7xsim.metrics.counters import CAUSES
from v7xsim.metrics.entries import Entries
from v7xsim.metrics.statistics import Renamed
from v7xsim.runtime.batch_shape import BatchShape, KvTokens
from v7xsim.runtime.program import Program
from v7xsim.timing.fast.host_lag import HostLag
from v7xsim.timing.fast.overlap import apply_overlap
from v7xsim.timing.fast.probe import Prober, Twin
from v7xsim.timing.fast.probe_cache import Measurements, Probes
from v7xsim.timing.fast.probe_table import TOLERANCE
from v7xsim.timing.fast.stage_tables import StageTables
from v7xsim.timing.fast.whole_step_correction import WholeStepCorrection
from v7xsim.timing.power_limit import PowerLimit


class FastStepCost:
    """The fast resolution's `StepCost`.

    `cost` works in two passes. `_parts` adds up what the tables hold for the step's decodes, drafts, prompt chunks and
    experts. `_add_interactions` then corrects for the effects that are not a sum of parts.
    """

    def __init__(
        self,
        program: Program,
        planner: Planner,
        condition: Condition,
        entries: Entries,
        known: Callable[..., Measurements],
        *,
        twin: Twin | None = None,
        exact: bool = False,
        prefetches: bool = True,
        is_whole_step: bool = True,
        limit: PowerLimit | None = None,
    ) -> None:
        """`known()` gives the measurements so far, perhaps of earlier runs, and `known(label)` those of a helper.

        With `exact`, the tables probe each size that is asked for. A `twin` makes their probes for them.
        All costs are those at the top clock. `limit` is the chips' power limit, which only `decode_ps` reads.

        `prefetches` and `is_whole_step` are for the helpers that this class makes for itself. `prefetches=False` turns
        off the prefetching of weights. `is_whole_step=False` leaves out both drafting and the host's lag.
        """
        helper = partial(
            FastStepCost, planner=planner, condition=condition, entries=entries, exact=exact, is_whole_step=False
        )
        self.prober = Prober(
            program, planner, condition, overlaps=False, prefetches=prefetches, known=known(), twin=twin
        )
        self._without_prefetch = None
        if self.prober.prefetches:
            self._without_prefetch = helper(program, known=partial(known, "without prefetch"), prefetches=False)
        self._program = program
        self._entries = entries
        self._tables_with = cache(lambda special: StageTables(self.prober, entries, special, exact))
        self._tables_for = Memo(self._choose_tables)
        # Without special kernels, one set of tables serves steps of every size.
        self._only_tables = None if program.software.kernels else self._tables_with(())
        self._waiting_for_host = entries.add({("time", "launch", "dispatch"): 1.0, ("slack",): 1.0})
        self._limit = limit
        self._drafting = {
            each: helper(each, known=partial(known, "draft pass", number))
            for number, (each, _, _) in enumerate(program.draft_passes(self._smallest_step()))
            if is_whole_step
        }
        self._host_lag = (
            HostLag(self.prober.with_overlap(), self.prober) if is_whole_step and self._host_may_lag() else None
        )
        may_be_eager = is_whole_step and program.graphs.hold_only_some
        self._eager_lag = HostLag(self.prober.without_graph(), self.prober) if may_be_eager else None
        self._graphs = program.graphs
        self._ranks = program.shard.ranks
        # Prefetch and overlap hide one part of a step behind another.
        hides_work = self._without_prefetch or program.hardware.collectives.overlap or program.split.two_batch_overlap
        self._whole_step = None
        if hides_work and program.shard.chips > program.shard.tensor:
            self._whole_step = WholeStepCorrection(self.prober.with_overlap(), entries, self._parts_of_both_halves)
        self._parts_add_up = not (self._host_lag or hides_work or self._drafting or self._ranks > 1)

    def cost(self, shape: BatchShape) -> Cost:
        cost = self._parts_of_both_halves(shape) if self._whole_step else self._parts(shape)
        is_eager = self._eager_lag is not None and not self._graphs.hold(shape)
        if (is_eager or not self._parts_add_up) and shape.tokens:
            self._add_interactions(cost, shape, is_eager)
        return cost

    def _add_interactions(self, cost: Cost, shape: BatchShape, is_eager: bool) -> None:
        """Corrects for prefetching and overlapped collectives, and adds the drafter's passes and the host's lag.

        `is_eager` says that the host launches this step's kernels one by one, because no captured graph fits it.
        """
        tables = self._tables_for[shape.tokens]
        if self._whole_step:
            _add_part(cost, self._whole_step.correction(shape, cost.time_ps), bool(shape.chunks))
        else:
            if self._without_prefetch:
                self._limit_prefetch(cost, shape, self._without_prefetch)
            if tables.overlaps:
                self._hide_collectives(cost, shape, tables)
        if self._drafting:
            self._add_drafting(cost, shape, tables)
        host_lag = self._eager_lag if is_eager else self._host_lag
        if host_lag and (lag_ps := host_lag.lag_ps(shape, cost.time_ps - tables.launch_latency()[1])) > 0:
            _add_part(cost, (packing.term(self._waiting_for_host, lag_ps), lag_ps), not shape.decodes)

    def _parts_of_both_halves(self, shape: BatchShape) -> Cost:
        """Adds up the parts of a step that two-batch overlap may split into two halves."""
        cost = Cost()
        for half in self._program.halves(shape) or [shape]:
            cost.add_cost(self._parts(half))
        return cost

    def _parts(self, shape: BatchShape) -> Cost:
        """Adds up the tables' values for a step, as if no part of it affected another."""
        decodes, chunks, logit_rows = shape.decodes, shape.chunks, shape.logit_rows
        tables = self._only_tables or self._tables_for[shape.tokens]
        terms, time_ps = b"", 0.0
        if decodes:
            terms, time_ps = tables.decodes[decodes]
            for reads in tables.kv_reads:
                more, more_ps = reads.at(shape.kv_tokens, decodes)
                terms = packing.join(terms, more)
                time_ps += more_ps
        cost = Cost(terms, time_ps)
        if shape.drafts:
            more, more_ps = tables.with_drafts[decodes, shape.drafts, decodes + shape.drafts if chunks else logit_rows]
            cost.add(more, more_ps)
        if chunks:
            terms, time_ps = tables.prefill(decodes + shape.drafts, chunks, logit_rows)
            cost.add_prefill(terms, time_ps)
        if self._ranks > 1 or shape.routing:
            self._add_experts(cost, shape, tables)
        return cost

    def _add_experts(self, cost: Cost, shape: BatchShape, tables: StageTables) -> None:
        """Adds the experts' work for all data-parallel ranks, and the effect of this step's random routing."""
        decodes, chunks, tokens = shape.decodes, shape.chunks, self._graphs.routed_rows(shape, self._ranks)
        if self._ranks > 1:
            if not shape.tokens:
                _add_part(cost, tables.idle(), False)
            _add_part(cost, tables.experts[tokens], bool(chunks) and not decodes)
        if shape.routing:
            for layer in tables.layers:
                _add_part(cost, layer.routing(tokens, shape.routing), bool(chunks))

    def decode_ps(self, decodes: int, kv_tokens: KvTokens) -> float:
        """A quicker way to get `cost(...).time_ps`, for a step with only decodes and the typical expert routing.

        If the step draws more than the power limit, this returns a longer time: the step's energy divided by the power
        that the limit allows. Fast-forward then sees that this time differs from the cost, and runs steps one by one.
        """
        if self._limit is not None:
            cost = self.cost(BatchShape(decodes, kv_tokens, (), decodes))
            return max(cost.time_ps, self._limit.energy_j(cost) * self._limit.usual_ps_per_j)
        tables = self._only_tables or self._tables_for[decodes]
        if not self._parts_add_up or decodes > self._graphs.most_tokens:
            return self.cost(BatchShape(decodes, kv_tokens, (), decodes)).time_ps
        time_ps = tables.decodes[decodes][1]
        for reads in tables.kv_reads:
            time_ps += reads.time_ps(kv_tokens, decodes)
        return time_ps

    def _add_drafting(self, cost: Cost, shape: BatchShape, tables: StageTables) -> None:
        """Adds the drafter's passes. They pay no launch latency, because their descriptors follow the model's own."""
        for program, pass_shape, passes in self._program.draft_passes(shape):
            drafter = self._drafting[program]
            one = drafter.cost(pass_shape)
            if not shape.decodes:
                one, whole = Cost(), one
                one.add_prefill(whole.whole(), whole.time_ps)
            _add_part(one, tables.without_launch_latency(), not shape.decodes)
            cost.add_cost(one if passes == 1 else one.scaled(passes))

    def _attention_ps(self, cost: Cost, shape: BatchShape) -> float:
        tables = self._tables_for[shape.tokens]
        return (
            cost.time_ps
            - tables.tokens[shape.tokens][1]
            - tables.head[shape.logit_rows][1]
            - tables.launch_latency()[1]
        )

    def _limit_prefetch(self, cost: Cost, shape: BatchShape, without_prefetch: "FastStepCost") -> None:
        """Takes back any gain from prefetching beyond what a step of this size can have. See `prefetch.py`."""
        gained_ps = without_prefetch._attention_ps(without_prefetch._parts(shape), shape) - self._attention_ps(
            cost, shape
        )
        padded = shape.tokens + self._program.padding(shape.tokens)
        most_ps = sum(layer.prefetch_gain.at(padded)[1] for layer in self._tables_for[shape.tokens].layers)
        if gained_ps > most_ps:
            reads = packing.term(self._entries.unit(("time", "attention_out", "weight_reads")), gained_ps - most_ps)
            _add_part(cost, (reads, gained_ps - most_ps), bool(shape.chunks))

    def _hide_collectives(self, cost: Cost, shape: BatchShape, tables: StageTables) -> None:
        tokens, (head, head_ps) = shape.tokens, tables.head[shape.logit_rows]
        attention_ps = max(self._attention_ps(cost, shape), 0.0)
        kernels_ps = head_ps - self._entries.sum(head)[CAUSES.index("collectives")]
        padded = tokens + self._program.padding(tokens)
        apply_overlap(cost, tables.overlaps, self._entries, padded, attention_ps, kernels_ps)

    def _choose_tables(self, tokens: int) -> StageTables:
        """Returns the tables for a step of that many tokens. The number of tokens decides if special kernels apply."""
        return self._tables_with(self._program.special(tokens + self._program.padding(tokens)))

    def _smallest_step(self) -> BatchShape:
        return BatchShape(1, ((1.0,) * len(self._program.pools),) * len(self._program.windows), ((1, 0),), 1)

    def least_ps(self, tokens: int) -> float:
        """Returns a lower bound on the time of a step with that many tokens."""
        passes = self._program.draft_passes(self._smallest_step()) if self._drafting else []
        drafting_ps = sum(self._drafting[program].least_ps(tokens) * times for program, _, times in passes)
        return self._tables_for[tokens].tokens[tokens][1] + drafting_ps

    def car_share(self) -> float:
        """Returns the largest share of a step's time for which the step keeps the CAR busy."""
        return self.prober.car_busy_ps(self._smallest_step()) / self.least_ps(1)

    def _host_may_lag(self) -> bool:
        """Whether the smallest step's wait for the host could exceed the tables' interpolation error (`TOLERANCE`)."""
        step_ps, dispatch_ps = self.least_ps(1), self.prober.dispatch_ps(self._smallest_step())
        layers = sum(count for _, count in self._program.stage.layers)
        return dispatch_ps > step_ps / 2 or dispatch_ps / layers > TOLERANCE * step_ps


def _add_part(cost: Cost, part: Part, is_prefill: bool) -> None:
    terms, time_ps = part
    if is_prefill:
        cost.add_prefill(terms, time_ps)
    else:
        cost.add(terms, time_ps)


def _side_of(program: Program) -> int:
    """Tells apart the programs of a deployment whose prefill and decode have different hardware."""
    return id(program.hardware)


class FastStepCosts:
    """Makes a `FastStepCost` for each stage and condition of a run, when it is first needed.

    A stage that has only one chip uses no links, so such stages share one `FastStepCost` if they have the same
    hardware and the same layers.
    """

    def __init__(
        self,
        planner: Planner,
        entries: Entries,
        probes: Probes | None = None,
        representatives: Mapping[Program, Program] | None = None,
        twins: Mapping[Program, tuple[Program, Renamed]] | None = None,
        exact: bool = False,
    ) -> None:
        """Both `representatives` and `twins` map a program to an identical one on other chips.

        A program uses the costs of its representative as they are, so its recorder must rename the links. From a twin
        it takes only the probes, which are renamed here.
        """
        self._planner = planner
        self._probes = {} if probes is None else probes
        self._entries = entries
        self._representatives = representatives or {}
        self._twins = twins or {}
        self._exact = exact
        self._made: dict[object, FastStepCost] = {}
        self._limits: dict[tuple[int, int], PowerLimit] = {}  # by the side, and the number of chips in a stage

    @property
    def peak_queue_depth(self) -> int:
        return max(each.prober.peak_queue_depth for each in self._made.values())

    def power_limit(self, program: Program) -> PowerLimit | None:
        """Returns the power limit of a stage's chips, or None if they have none."""
        key = _side_of(program), len(program.stage.chips)
        if program.hardware.power.limit_w and key not in self._limits:
            self._limits[key] = PowerLimit(program.hardware, len(program.stage.chips), self._entries)
        return self._limits.get(key)

    def of(self, program: Program, condition: Condition) -> FastStepCost:
        """Returns the costs under this condition, but at the top clock."""
        program, condition = self._representatives.get(program, program), condition._replace(clock=1.0)
        stage = program.stage
        uses_links = len(stage.chips) > 1 or program.hardware.kv.mirror
        place = stage.chips if uses_links else _side_of(program)
        key = place, stage.layers, stage.is_last, condition.of(stage.chips)
        if key not in self._made:
            twin = None
            if program in self._twins:
                other, links = self._twins[program]
                twin = Twin(self.of(other, condition).prober, dict(links))
            self._made[key] = FastStepCost(
                program,
                self._planner,
                condition,
                self._entries,
                partial(self._known, stage, condition),
                twin=twin,
                exact=self._exact,
                limit=self.power_limit(program),
            )
        return self._made[key]

    def _known(self, *labels: Hashable) -> Measurements:
        return self._probes.setdefault(labels, {})
