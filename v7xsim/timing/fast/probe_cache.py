"""Keeps probes after a run has ended, so that later runs of other workloads on the same design can reuse them."""

from collections.abc import Hashable
from functools import lru_cache
from typing import Any

from v7xsim.config.scenario import Scenario

# For each probe, what it measured and the peak depth of its descriptor queue.
Measurements = dict[Hashable, tuple[Any, int]]
Probes = dict[Hashable, Measurements]  # the measurements of one design, by the prober that made them

# These keys decide which probes a run needs, but not what a probe measures. All other keys are part of the design.
_WORK: dict[str, Any] = {
    **dict.fromkeys(("name", "provenance", "seed", "workload", "targets", "instruments"), True),
    "scheduler": {"max_batch_tokens", "max_batch_size", "order", "prefix_cache", "queue_timeout_s"},
}


class ProbeCache:
    """Holds the probes of the designs that ran most recently."""

    def __init__(self, most_designs: int = 16) -> None:
        self._of_design = lru_cache(most_designs)(lambda *design: Probes())

    def of(self, scenario: Scenario, file_digests: tuple[str, ...]) -> Probes:
        return self._of_design(scenario.model_dump_json(exclude=_WORK), file_digests)
