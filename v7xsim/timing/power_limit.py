"""Keeps the chips of a pipeline stage within their power limit, by choosing a clock for each step.

Energy is measured here in picoseconds: the time in which the *spare power* supplies it. The spare power is what the
limit leaves after the power of an idle chip. So a step is within the limit if its energy is no more than its time.
"""

import numpy as np
import simpy

from v7xsim.config.hardware import Hardware
from v7xsim.hardware.power.clock import energy_share, lower_clocks
from v7xsim.hardware.power.energy import BUSY_ENERGY, LOGIC_ENERGY, work_energy_j
from v7xsim.metrics import packing
from v7xsim.metrics.cost import Cost
from v7xsim.metrics.entries import Entries
from v7xsim.units import MS, S

# The values that are kept for each entry, in this order. The time lost at each lower clock follows them.
_ENERGY, _LOGIC, _BUSY, _SLACK, _FIRST_LOSS = range(5)
_MOST_ROUNDS = 20
_PRECISION = 1e-6  # The search for a clock ends when the energy is within this share of the step's time of its budget.


class Throttle:
    """What a lower clock does to one step."""

    def __init__(self, clock: float, lost_ps: float, logic_change_j: float, busy_change_j: float) -> None:
        self.clock = clock  # as a share of the top clock
        self.lost_ps = lost_ps
        self.logic_change_j, self.busy_change_j = logic_change_j, busy_change_j  # over all the stage's chips
        self.pause_ps = 0.0  # If even the lowest clock draws too much, the chips also pause for this long.


class PowerLimit:
    """Works out the energy of a step, and the clock at which it fits a budget. It keeps no state of a run."""

    def __init__(self, hardware: Hardware, chips: int, entries: Entries) -> None:
        self._hardware, self._power, self._entries = hardware, hardware.power, entries
        self._chips = chips
        self._periods = [each.others for each in lower_clocks(hardware.power)]  # the inverses of those clocks
        self._busy_j_per_ps = hardware.power.busy_w * chips / S
        self.usual_ps_per_j = self.ps_per_j(hardware.power.limit_w - hardware.resting_w_at_limit)
        self._values: list[list[float]] = [[] for _ in range(_FIRST_LOSS + len(self._periods))]
        self._rows = np.zeros((0, len(self._values)))  # the same values, for blending
        self._lost = entries.unit(("time", "power_limit", "power_limit"))
        self._paused = entries.unit(("time", "power_pause", "power_limit"))
        self._logic, self._busy = entries.unit(LOGIC_ENERGY), entries.unit(BUSY_ENERGY)
        self._deficit = entries.unit(("clock_deficit",))

    def ps_per_j(self, spare_w: float) -> float:
        """The time in which this spare power of each chip supplies one joule to the stage."""
        return S / (spare_w * self._chips)

    def energy_j(self, cost: Cost) -> float:
        return self._sum(cost, _ENERGY)

    def sustained(self, cost: Cost) -> Throttle | None:
        """Returns the throttle of a step that is repeated without a pause, or None if it keeps the top clock."""
        return self.throttle(cost, 0.0, self.usual_ps_per_j)

    def throttle(self, cost: Cost, credit_ps: float, ps_per_j: float) -> Throttle | None:
        """Finds the highest clock at which the step's energy is at most its time plus `credit_ps`.

        `cost` is that of the step at the top clock. Returns None if that clock is within the budget.
        """
        excess_ps = self._sum(cost, _ENERGY) * ps_per_j - cost.time_ps - credit_ps
        if excess_ps <= 0.0:
            return None
        logic_j, busy_j, slack_ps = self._sum(cost, _LOGIC), self._sum(cost, _BUSY), self._sum(cost, _SLACK)
        # Try the lower clocks in turn, until one is slow enough. Between two clocks the loss is linear in the period.
        fast, fast_loss_ps, fast_excess_ps = 1.0, 0.0, excess_ps
        for index in range(len(self._periods)):
            slow, slow_loss_ps = self._periods[index], max(self._sum(cost, _FIRST_LOSS + index), fast_loss_ps)
            found = self._at(slow, slow_loss_ps, logic_j, busy_j, slack_ps)
            slow_excess_ps = excess_ps + self._excess_change_ps(found, ps_per_j)
            if slow_excess_ps <= 0.0:
                break
            fast, fast_loss_ps, fast_excess_ps = slow, slow_loss_ps, slow_excess_ps
        else:
            found.pause_ps = slow_excess_ps
            return found
        # Narrow the interval by the method of false position.
        left_ps = 0.0
        for _ in range(_MOST_ROUNDS):
            share = fast_excess_ps / (fast_excess_ps - slow_excess_ps)
            period, loss_ps = fast + share * (slow - fast), fast_loss_ps + share * (slow_loss_ps - fast_loss_ps)
            found = self._at(period, loss_ps, logic_j, busy_j, slack_ps)
            left_ps = excess_ps + self._excess_change_ps(found, ps_per_j)
            if abs(left_ps) <= _PRECISION * cost.time_ps:
                break
            if left_ps > 0.0:
                fast, fast_loss_ps, fast_excess_ps = period, loss_ps, left_ps
            else:
                slow, slow_loss_ps, slow_excess_ps = period, loss_ps, left_ps
        found.lost_ps += max(left_ps, 0.0)
        return found

    def at_clock(self, cost: Cost, clock: float) -> Throttle:
        """Returns what a given clock does to a step whose `cost` is that at the top clock."""
        losses_ps = [self._sum(cost, _FIRST_LOSS + index) for index in range(len(self._periods))]
        loss_ps = float(np.interp(1 / clock, [1.0, *self._periods], [0.0, *losses_ps]))
        return self._at(1 / clock, loss_ps, self._sum(cost, _LOGIC), self._sum(cost, _BUSY), self._sum(cost, _SLACK))

    def apply(self, cost: Cost, throttle: Throttle, slowed_share: float) -> None:
        """Turns the cost of a step at the top clock into its cost under the throttle.

        `slowed_share` is the mean chip's arithmetic as a share of that in `cost`. Only so much energy can be saved.
        """
        terms = packing.four_terms(
            self._lost,
            throttle.lost_ps,
            self._logic,
            throttle.logic_change_j * slowed_share,
            self._busy,
            throttle.busy_change_j,
            self._deficit,
            (1.0 - throttle.clock) * (cost.time_ps + throttle.lost_ps),
        )
        if throttle.pause_ps:
            terms = packing.join(terms, packing.term(self._paused, throttle.pause_ps))
        if cost.prefill_ps > 0.0:
            cost.add_prefill(terms, throttle.lost_ps + throttle.pause_ps)
        else:
            cost.add(terms, throttle.lost_ps + throttle.pause_ps)

    def _at(self, period: float, loss_ps: float, logic_j: float, busy_j: float, slack_ps: float) -> Throttle:
        """`loss_ps` is the time that the operators lose. It lengthens the step only once it exceeds the slack."""
        clock = 1.0 / period
        share = energy_share(self._power, clock)
        slowed_busy_j = (busy_j + loss_ps * self._busy_j_per_ps) * clock * share
        return Throttle(clock, max(loss_ps - slack_ps, 0.0), logic_j * (share - 1.0), slowed_busy_j - busy_j)

    def _excess_change_ps(self, throttle: Throttle, ps_per_j: float) -> float:
        return (throttle.logic_change_j + throttle.busy_change_j) * ps_per_j - throttle.lost_ps

    def _sum(self, cost: Cost, which: int) -> float:
        values = self._values[which]
        try:
            return packing.weighted_sum(cost.terms, values) + packing.weighted_sum(cost.prefill_terms, values)
        except IndexError:
            self._read_new_entries()
            return self._sum(cost, which)

    def _read_new_entries(self) -> None:
        known, count = len(self._values[0]), len(self._entries)
        if count > len(self._rows):
            self._rows = np.concatenate([self._rows, np.zeros((count, len(self._values)))])
        rows = self._rows
        keys = [LOGIC_ENERGY, BUSY_ENERGY, ("slack",), *[("slower", index) for index in range(len(self._periods))]]
        for entry in range(known, count):
            counters, blended = self._entries.contents(entry)
            if blended:
                parts, weights = zip(*blended, strict=True)
                rows[entry] = np.dot(weights, rows.take(parts, axis=0))
            else:
                rows[entry] = [work_energy_j(self._hardware, counters), *[counters.get(key, 0.0) for key in keys]]
        for values, new in zip(self._values, rows[known:count].T.tolist(), strict=True):
            values.extend(new)


class Governor:
    """Chooses the clock of each step that one stage runs, so that its average power stays within the limit.

    The spare power pays for the energy of the steps, one after another. Energy that it supplies while the chips need
    less is saved as credit, but only that of the last `power.limit_window_ms`. So a prompt that follows light work
    starts at the top clock, and a steady heavy load does not. A run starts with no credit, so that even the mean power
    of a very short run is within the limit.
    """

    def __init__(self, env: simpy.Environment, limit: PowerLimit, window_ms: float) -> None:
        self._env = env
        self._limit = limit
        self._window_ps = window_ms * MS
        self._ps_per_j = limit.usual_ps_per_j
        self._paid_until_ps = 0.0  # the time by which the spare power will have paid for all steps so far
        self.booked_start_ps = 0.0  # A pipeline that plans a step before it starts sets this to that step's start.
        self.is_at_limit = False  # The latest step had only decodes, and they drew more than the limit.

    def set_spare_w(self, spare_w: float) -> None:
        self._ps_per_j = self._limit.ps_per_j(spare_w)

    def is_over_limit(self, cost: Cost) -> bool:
        """Whether a step draws more than the limit at the top clock. Only then does it matter when the step starts."""
        return self._limit.energy_j(cost) * self._ps_per_j > cost.time_ps

    def govern(self, cost: Cost, steps: int, slowed_share: float) -> None:
        """Lowers the clock of a step if it must, changes its cost to match, and charges for its energy.

        Several `steps` of the same cost are only charged. Fast-forward forms such a series only within the limit.
        """
        energy_ps = self._limit.energy_j(cost) * self._ps_per_j
        is_over = energy_ps > cost.time_ps
        self.is_at_limit = is_over and not cost.prefill_ps
        # A step within the limit needs no credit, so it does not matter when it started.
        if is_over and steps == 1:
            throttle = self.choose(cost)
            if throttle:
                self._limit.apply(cost, throttle, slowed_share)
                energy_ps += (throttle.logic_change_j + throttle.busy_change_j) * self._ps_per_j
        self._paid_until_ps += energy_ps * steps

    def choose(self, cost: Cost) -> Throttle | None:
        """Returns the throttle of a step that starts now, given its cost at the top clock."""
        now_ps = max(self._env.now, self.booked_start_ps)
        self._paid_until_ps = max(self._paid_until_ps, now_ps - self._window_ps)
        return self._limit.throttle(cost, now_ps - self._paid_until_ps, self._ps_per_j)

    def charge(self, cost: Cost) -> float:
        """Charges for a step that has just ended. Returns the time for which the chips must now pause."""
        self._paid_until_ps += self._limit.energy_j(cost) * self._ps_per_j
        return max(self._paid_until_ps - self._env.now, 0.0)


def slowed_share(tokens: int, group_tokens: int, ranks: int) -> float:
    """Estimates the mean chip's arithmetic, as a share of that of a chip whose batch has `tokens` tokens.

    It is 1, unless data-parallel attention gives each of the `ranks` chips a batch of its own. A rank with no work
    runs one dummy token.
    """
    return min((group_tokens + ranks - 1) / (ranks * tokens), 1.0) if group_tokens and tokens else 1.0
