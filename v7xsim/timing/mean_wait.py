"""Gives each step its mean wait for the links that it shares with other chip groups, so that it needs no flows.

A step has dozens of short collectives. If the groups' steps start at unrelated times, each collective meets a random
set of the others. The wait of a whole step is then close to the mean, which follows from how busy the others are.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import simpy

from v7xsim.metrics import packing
from v7xsim.metrics.cost import Cost
from v7xsim.metrics.entries import LINKS_BUSY_COLUMN, Entries

# The most that one stage may use the links, as a share of its time. The wait of a busier stage depends too much on
# which step each rival happens to run, and a mean would hide that from the P99.
MOST_BUSY_SHARE = 1 / 3
# The stages' use of the links is measured over this many of the largest steps. Fewer are noisy, and more lag behind.
_STEPS_PER_UPDATE = 4
_MOST_MEASURED_SHARE = 0.5  # of one interval. A stage's use beyond that counts towards the next interval


class SharedLink(NamedTuple):
    """A link, or a switch of limited bandwidth, that a stage has in common with others."""

    rivals: Sequence[int]  # the other stages that use it, each by its first chip
    fill: float  # the share of its bandwidth that one collective takes


class SharedLinks(NamedTuple):
    of_stage: Mapping[int, Sequence[SharedLink]]  # by the stage's first chip
    stretches: Mapping[int, float]  # a stage's collectives take this many times as long as the links alone would need
    longest_step_ps: float


class MeanWaits:
    """Measures how busy each stage keeps the links, and at intervals updates the waits that follow from that."""

    def __init__(self, env: simpy.Environment, entries: Entries, shared: SharedLinks) -> None:
        self._env, self._entries = env, entries
        self._shared = shared.of_stage
        self.of_stage = {stage: MeanWait(self, entries, shared.stretches[stage]) for stage in shared.of_stage}
        self._busy_ps_of_entries: list[float] = []
        self._interval_ps = round(_STEPS_PER_UPDATE * shared.longest_step_ps)
        self._updated_ps: float = 0
        self.next_update_ps: float = round(shared.longest_step_ps)  # early, because no step waits until then

    def busy_ps(self, cost: Cost) -> float:
        """Returns the time for which a step keeps its links busy."""
        values = self._busy_ps_of_entries
        try:
            return packing.weighted_sum(cost.terms, values) + packing.weighted_sum(cost.prefill_terms, values)
        except IndexError:
            values.extend(self._entries.columns[len(values) : len(self._entries), LINKS_BUSY_COLUMN].tolist())
            return self.busy_ps(cost)

    def update_if_due(self) -> None:
        now_ps = self._env.now
        if now_ps < self.next_update_ps:
            return
        shares = {stage: wait.take_busy_share(now_ps - self._updated_ps) for stage, wait in self.of_stage.items()}
        for stage, links in self._shared.items():
            slowdown = 1.0
            for rivals, fill in links:
                busy_share = sum([shares[rival] for rival in rivals]) / len(rivals)
                slowdown += mean_slowdown(len(rivals), busy_share, fill) - 1.0
            self.of_stage[stage].slowdown = slowdown
        # Waits lengthen the steps. The interval grows with them, so that it still holds as many steps.
        waited_ps = max([wait.waited_ps for wait in self.of_stage.values()])
        self._updated_ps, self.next_update_ps = now_ps, now_ps + self._interval_ps + round(waited_ps)


class MeanWait:
    """The waits of one stage."""

    def __init__(self, waits: MeanWaits, entries: Entries, stretch: float) -> None:
        """`stretch` is above 1 if the stage's banks are too slow for its collectives to use the links' full rate."""
        self.waits, self._stretch = waits, stretch
        self.slowdown = 1.0  # of its collectives
        self._entry = entries.unit(("time", "link_wait", "collectives"))
        self._busy_ps = 0.0  # since the last update
        self.waited_ps = 0.0  # between the last two updates

    def wait_ps(self, cost: Cost) -> float:
        """Returns the wait of a step that starts now."""
        self.waits.update_if_due()
        return self.waits.busy_ps(cost) * self._stretch * (self.slowdown - 1.0)

    def add_to(self, cost: Cost, steps: int) -> None:
        """Adds the wait to the cost of a step, and counts that many such steps towards the stage's use of links."""
        self.waits.update_if_due()
        busy_ps = self.waits.busy_ps(cost) * self._stretch
        self._busy_ps += busy_ps * steps
        cost.spend(self._entry, busy_ps * (self.slowdown - 1.0))

    def take_busy_share(self, elapsed_ps: float) -> float:
        """Returns the share of the time, apart from its waits, for which the stage used links. Starts a new count."""
        # A step is counted when it starts, so it can reach far beyond the elapsed time. The excess is kept for later.
        most_ps = elapsed_ps / (1.0 / _MOST_MEASURED_SHARE + self.slowdown - 1.0)
        busy_ps = min(self._busy_ps, most_ps)
        self._busy_ps -= busy_ps
        self.waited_ps = busy_ps * (self.slowdown - 1.0)
        return busy_ps / (elapsed_ps - self.waited_ps)


def mean_slowdown(rivals: int, busy_share: float, fill: float) -> float:
    """Returns how many times longer a collective takes than alone, on a link that the `rivals` use too.

    Each rival would use the link for `busy_share` of the time if it never had to wait.

    While m collectives share the link, each is slower by max(1, m × `fill`). This is a closed queueing network with
    processor sharing. So whatever the collectives' lengths, the chance to meet m rivals is proportional to their
    binomial chance without waits, times the product of the slowdowns of 1 to m collectives.
    """
    mean, chance = 1.0, 1.0  # among the cases so far, of which the last has this chance
    for met in range(1, rivals + 1):
        odds = chance * (rivals - met + 1) / met * busy_share / (1.0 - busy_share) * max(1.0, met * fill)
        chance = odds / (1.0 + odds)
        mean += chance * (max(1.0, (met + 1) * fill) - mean)
    return mean
