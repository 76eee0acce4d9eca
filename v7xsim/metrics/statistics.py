"""Everything that a run accumulates, in memory that does not grow with its length."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import cache

import numpy as np

from v7xsim.config.scenario import Instruments
from v7xsim.metrics.counters import Counters, Key, add_into, new_counters
from v7xsim.metrics.distribution import Distribution, Floats
from v7xsim.metrics.entries import SAMPLED, SAMPLED_BANKS, Entries
from v7xsim.metrics.tail import TailCauses
from v7xsim.metrics.timeline import Timeline
from v7xsim.units import MS

# A gauge's column holds its integral over time.
GAUGES = ("waiting", "running", "temperature_c", "power_w")
_ACTIVITY = (*SAMPLED, *(f"bank_{bank}" for bank in range(SAMPLED_BANKS)), "port_bytes", "energy_j")
TIMELINE_COLUMNS = (*_ACTIVITY, "output_tokens", "busy", *GAUGES)
PHASES = ("decode", "prefill")
ONE_CHIP = "one chip"  # both phases, on one chip of each stage
_TOTALS = (*PHASES, ONE_CHIP)

Renamed = tuple[tuple[Key, Key], ...]  # a counter in borrowed entries, and the borrower's own name for it


class Statistics:
    """The figures that a warm-up is left out of."""

    def __init__(self, start_ps: float = 0, start_step: int = 0) -> None:
        self.start_step = start_step
        self.start_ps = start_ps
        self.latencies: defaultdict[str, Distribution] = defaultdict(Distribution)
        self.class_latencies: defaultdict[tuple[str, str], Distribution] = defaultdict(Distribution)
        self.token_causes = TailCauses()
        self.first_token_causes = TailCauses()
        self.output_tokens = 0
        self.completed = 0
        self.on_target = 0
        self.energy_j_by_side: defaultdict[str, float] = defaultdict(float)  # see `RunMetrics.side`
        self.steps_by_side: defaultdict[str, int] = defaultdict(int)  # only in a run with several zones
        self._entry_uses: defaultdict[Renamed, Floats] = defaultdict(lambda: np.zeros((len(_TOTALS), 0)))

    @property
    def energy_j(self) -> float:
        return sum(self.energy_j_by_side.values(), 0.0)

    def use(self, uses: Floats, tensor: int, renamed: Renamed) -> None:
        """Adds the weight of each entry in each phase, from a group of that tensor degree."""
        totals = self._entry_uses[renamed]
        if (missing := uses.shape[1] - totals.shape[1]) > 0:
            totals = self._entry_uses[renamed] = np.hstack([totals, np.zeros((len(_TOTALS), missing))])
        totals[: len(PHASES), : uses.shape[1]] += uses
        totals[-1, : uses.shape[1]] += uses.sum(axis=0) / tensor

    def counters(self, entries: Entries, total: str) -> Counters:
        """Those of the steps, for a phase or for `ONE_CHIP`."""
        all_uses, moved, table_of = np.zeros(len(entries)), new_counters(), cache(entries.table)
        for renamed, by_total in self._entry_uses.items():
            uses = by_total[_TOTALS.index(total)]
            all_uses[: len(uses)] += uses
            if renamed:
                borrowed, own = zip(*renamed, strict=True)
                for old, new, amount in zip(
                    borrowed, own, (uses @ table_of(borrowed)[: len(uses)]).tolist(), strict=True
                ):
                    moved[old] -= amount
                    moved[new] += amount
        return add_into(entries.expand(enumerate(all_uses.tolist())), moved)


class RunMetrics:
    """What all parts of one run write to."""

    def __init__(self, instruments: Instruments) -> None:
        self.side = "both"  # In a mixed deployment, each side writes through a view that has its role here.
        self.entries = Entries()
        self.statistics = Statistics()
        self.timeline = Timeline(instruments.sample_ms * MS, instruments.max_samples, len(TIMELINE_COLUMNS))
        self.counters = new_counters()  # of what happens outside steps
        self.put_off: list[Callable[[], None]] = []  # each adds a number of finished transfers to the counters
        self.counters_when_warm = new_counters()
        self.activity = np.zeros(len(_ACTIVITY))  # since the power model last looked
        self.outages_ps: list[tuple[float, float]] = []  # from when to when; an open one has no end yet
        self.steps = 0
        self.tokens_corrupted = 0
        self.tokens_flagged = 0

    def end_warmup(self, now_ps: float) -> None:
        self.statistics = Statistics(now_ps, self.steps)
        self.counters_when_warm = self.counters.copy()

    def count_transfers(self, counters: Counters, bank_bytes: Mapping[int, float], times: float) -> None:
        """Adds that many times the counters of a KV transfer, and the bytes that it moves through the banks."""
        add_into(self.counters, counters, times)
        for bank, size_bytes in bank_bytes.items():
            self.counters["bank", bank, "kv_copies"] += size_bytes * times
            self.counters["bytes", "kv_transfer"] += size_bytes * times
            self.activity[bank_column(bank)] += size_bytes * times

    def catch_up(self) -> None:
        """Does the counting that was put off."""
        while self.put_off:
            self.put_off.pop()()


def bank_column(bank: int) -> int:
    """The column of a bank's bytes, in the timeline and in the activity."""
    return len(SAMPLED) + bank % SAMPLED_BANKS
