"""Everything that a run accumulates, in memory that does not grow with its length."""

from collections import defaultdict

import numpy as np

from v7xsim.config.scenario import Instruments
from v7xsim.metrics.counters import Counters
from v7xsim.metrics.distribution import Distribution, Floats
from v7xsim.metrics.entries import MAX_BANKS, SAMPLED, Entries
from v7xsim.metrics.tail import TailCauses
from v7xsim.metrics.timeline import Timeline
from v7xsim.units import MS

STEP_GAUGES = ("output_tokens", "waiting", "running", "busy")
NODE_GAUGES = ("temperature_c", "power_w")
TIMELINE_COLUMNS = (*SAMPLED, *(f"bank_{bank}" for bank in range(MAX_BANKS)), *STEP_GAUGES, *NODE_GAUGES)
PHASES = ("decode", "prefill")


class Statistics:
    """The figures that a warm-up is left out of."""

    def __init__(self, start_ps: int = 0, start_step: int = 0) -> None:
        self.start_step = start_step
        self.start_ps = start_ps
        self.latencies: defaultdict[str, Distribution] = defaultdict(Distribution)
        self.class_latencies: defaultdict[tuple[str, str], Distribution] = defaultdict(Distribution)
        self.token_causes = TailCauses()
        self.first_token_causes = TailCauses()
        self.entry_uses: Floats = np.zeros((len(PHASES), 0))
        self.output_tokens = 0
        self.completed = 0
        self.on_target = 0
        self.energy_j = 0.0

    def use(self, uses: Floats) -> None:
        if (missing := uses.shape[1] - self.entry_uses.shape[1]) > 0:
            self.entry_uses = np.hstack([self.entry_uses, np.zeros((len(PHASES), missing))])
        self.entry_uses[:, : uses.shape[1]] += uses

    def counters(self, entries: Entries, phase: str) -> Counters:
        return entries.expand(enumerate(self.entry_uses[PHASES.index(phase)].tolist()))


class Books:
    """What the chip groups of one run all write to."""

    def __init__(self, instruments: Instruments) -> None:
        self.entries = Entries()
        self.statistics = Statistics()
        self.timeline = Timeline(instruments.sample_ms * MS, instruments.max_samples, len(TIMELINE_COLUMNS))
        self.activity = np.zeros(len(SAMPLED) + MAX_BANKS)  # since the power model last looked
        self.steps = 0
        self.tokens_corrupted = 0
        self.tokens_flagged = 0
