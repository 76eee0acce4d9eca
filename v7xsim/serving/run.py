"""A run: the parts that `builder.py` has wired together, played to the end."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import simpy

from v7xsim.metrics.statistics import RunMetrics
from v7xsim.runtime.deployment import Deployment
from v7xsim.serving.engine import Engine
from v7xsim.serving.faults import FaultProcess
from v7xsim.serving.frontend import Frontend
from v7xsim.serving.monitor import Monitor
from v7xsim.serving.observer import ObservedStep
from v7xsim.serving.outages import Outages
from v7xsim.serving.outcomes import Outcomes, RequestRow
from v7xsim.serving.warmup import Warmup
from v7xsim.timing.stage import Stage
from v7xsim.workload.arrivals import Load


@dataclass(frozen=True)
class Hooks:
    """Ways to watch a run. None of them changes its result."""

    on_request: Callable[[RequestRow], None] | None = None
    on_step: Callable[[ObservedStep], None] | None = None
    on_progress: Callable[[int, int], None] | None = None  # requests ended, and expected

    def also_on_step(self, second: Callable[[ObservedStep], None]) -> "Hooks":
        def both(step: ObservedStep) -> None:
            if self.on_step:
                self.on_step(step)
            second(step)

        return replace(self, on_step=both)


@dataclass(frozen=True)
class Run:
    env: simpy.Environment
    deployment: Deployment
    load: Load
    frontend: Frontend
    engines: list[Engine]
    stages: list[Stage]
    faults: list[FaultProcess]
    monitor: Monitor
    outages: Outages
    warmup: Warmup
    outcomes: Outcomes
    metrics: RunMetrics
    warnings: list[str]

    @property
    def peak_queue_depth(self) -> int:
        return max(stage.peak_queue_depth for stage in self.stages)

    def play(self) -> None:
        # SimPy raises if the events run out first, which would be a bug.
        self.env.run(self.frontend.all_ended)
        self.outcomes.flush()
        self.monitor.flush()
