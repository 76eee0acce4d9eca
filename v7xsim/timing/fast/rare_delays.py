"""Draws the random effects that probes leave out: memory errors, bank conflicts and the expert routing.

They come from the same distributions that the hardware components use at event level. Every step of the fast
resolution passes through here once, so this is also where the power limit and the mean wait for shared links
delay it.
"""

import math
from functools import cache

from v7xsim.hardware.dispatch.car import hazard_ps
from v7xsim.hardware.hbm import ecc
from v7xsim.hardware.state import NodeState
from v7xsim.memo import Memo
from v7xsim.metrics.cost import Cost
from v7xsim.metrics.counters import new_counters
from v7xsim.metrics.entries import BANK_COLUMNS, Entries
from v7xsim.metrics.packing import pairs
from v7xsim.randomness import Random
from v7xsim.runtime.batch_shape import BatchShape
from v7xsim.runtime.program import Program
from v7xsim.timing.fast.layer_tables import MAX_DEVIATIONS
from v7xsim.timing.mean_wait import MeanWait
from v7xsim.timing.power_limit import Governor, slowed_share
from v7xsim.units import NS, ps_per_byte


class RareDelays:
    def __init__(
        self,
        program: Program,
        entries: Entries,
        state: NodeState,
        random: Random,
        governor: Governor | None = None,
        link_wait: MeanWait | None = None,
    ) -> None:
        self._governor, self.link_wait = governor, link_wait
        self._ranks, self._slowed_share = program.shard.ranks, 1.0
        self._hardware = hardware = program.hardware
        self._program, self._graphs = program, program.graphs
        self._routing_varies = Memo(program.router.varies) if program.router else None  # by the tokens that are routed
        self._entries = entries
        self._state = state
        self._random = random
        # Candidate errors are drawn as if the banks always ran at their peak rate. Each is then kept with the share of
        # that rate which the step really uses. Most steps have no candidate, and so need no draw.
        self._peak_bytes_per_ps = len(program.stage.chips) / ps_per_byte(hardware.hbm.peak_gb_s)
        self._candidates_per_ps = self._peak_bytes_per_ps * ecc.errors_per_byte(hardware.hbm)
        self._until_candidate = float(random.exponential())
        self._descriptors_in = cache(lambda entry: entries.expand([(entry, 1)])["descriptors"])
        places_at_random = hardware.car.enabled and not hardware.car.bank_isolation
        self._same_bank_chance = places_at_random / len(hardware.hbm.regions.activations.banks)

    def undisturbed_ps(self, tokens: int) -> float:
        """Returns for how long steps of this size can run before any random effect applies, or the power limit."""
        if self._governor is not None and self._governor.is_at_limit:
            return 0.0
        varies = self._routing_varies
        if self._same_bank_chance or (varies is not None and varies[tokens + self._graphs.padding(tokens)]):
            return 0.0
        rate = self._candidates_per_ps * self._state.error_scale
        return self._until_candidate / rate if rate else math.inf

    def draw_routing(self, shape: BatchShape) -> BatchShape:
        """Returns the shape with a random expert routing, if the routing can change the step's time.

        Every step starts with this call, so it also notes how evenly the step loads data-parallel ranks.
        """
        if self._ranks > 1:
            self._slowed_share = slowed_share(shape.tokens, shape.group_tokens, self._ranks)
        if self._routing_varies is None or not self._routing_varies[self._graphs.routed_rows(shape, self._ranks)]:
            return shape
        routing = min(max(self._random.standard_normal(), -MAX_DEVIATIONS), MAX_DEVIATIONS)
        decodes, drafts = shape.decodes, shape.drafts
        return BatchShape(decodes, shape.kv_tokens, shape.chunks, shape.logit_rows, routing, drafts, shape.group_tokens)

    def add_to(self, cost: Cost, steps: int = 1) -> None:
        """Adds the delays of one step to its cost. Several `steps` are allowed only within `undisturbed_ps`."""
        if self._governor is not None:
            self._governor.govern(cost, steps, self._slowed_share)
        error_scale = self._state.error_scale
        self._until_candidate -= cost.time_ps * steps * self._candidates_per_ps * error_scale
        if self._until_candidate < 0.0 and steps == 1:
            self._add_errors(cost)
        if self._same_bank_chance:
            self._add_conflicts(cost)
        if self.link_wait is not None:
            self.link_wait.add_to(cost, steps)

    def _add_errors(self, cost: Cost) -> None:
        random = self._random
        candidates = 1 + int(random.poisson(min(-self._until_candidate, ecc.MOST_EXPECTED)))
        self._until_candidate = float(random.exponential())
        moved_bytes = self._entries.sum(cost.whole())[BANK_COLUMNS].sum()
        busy_share = moved_bytes / (cost.time_ps * self._peak_bytes_per_ps)
        if errors := int(random.binomial(candidates, min(max(busy_share, 0), 1))):
            counters = new_counters()
            delay_ps = ecc.correct(self._hardware.hbm, errors, random, counters)
            cost.spend(self._entries.unit(("time", "ecc", "ecc")), delay_ps)
            for name, count in counters.items():
                cost.count(self._entries.unit(name), count)

    def _add_conflicts(self, cost: Cost) -> None:
        """Adds the descriptors whose source and destination fall into the same bank.

        Without validation each of them stalls the chips. With it they are sent again, and because the host runs ahead,
        only the retries of the step's first descriptor cost time.
        """
        hardware, random, unit = self._hardware, self._random, self._entries.unit
        descriptors = sum(self._descriptors_in(entry) * weight for entry, weight in pairs(cost.whole()))
        pending = first_attempts = int(random.binomial(round(descriptors), self._same_bank_chance))
        if not hardware.car.validation:
            stall_ps = first_attempts * hazard_ps(hardware)
            cost.spend(unit(("time", "launch", "dispatch")), stall_ps)
            cycles = stall_ps * hardware.mxu.clock_mhz / 1e6 * len(self._program.stage.chips)
            cost.count(unit("EXECUTION_STALL_CYCLES"), cycles)
            return
        rejections = 0
        for _ in range(hardware.car.max_retries):
            rejections += pending
            pending = int(random.binomial(pending, self._same_bank_chance))
        cost.count(unit("first_attempts_rejected"), first_attempts)
        cost.count(unit("CAR_COUNTER_DISPATCH_REJECT"), rejections)
        cost.count(unit("rejected_bank"), rejections)
        retries = min(int(random.geometric(1 - self._same_bank_chance)) - 1, hardware.car.max_retries)
        round_trip_ns = 2 * hardware.host.latency_ns + hardware.car.validate_ns
        cost.spend(unit(("time", "launch", "dispatch")), retries * round_trip_ns * NS)
