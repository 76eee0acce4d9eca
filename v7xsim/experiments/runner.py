"""The one way to run many scenarios: it reuses saved runs, and gives the others to an executor."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from greenlet import getcurrent, greenlet

from v7xsim.config.scenario import Scenario
from v7xsim.counts import check_count
from v7xsim.errors import DoesNotFitError, InputError
from v7xsim.experiments.cluster import DaskCluster
from v7xsim.experiments.executors import LocalExecutor, TaskExecutor
from v7xsim.experiments.pool import MAX_JOBS, log
from v7xsim.experiments.store import Store
from v7xsim.experiments.tasks import Measure, Packer, Refusal, Task, Value
from v7xsim.experiments.variants import Variant
from v7xsim.metrics.record import RunRecord
from v7xsim.serving.runs.simulate import simulate

MAX_RUNS = 5_000  # every record stays in memory, at about 0.2 MB

Item = TypeVar("Item")
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Outcome(Generic[Value]):
    """The result of a run or another measurement, or else the error that prevented it."""

    result: Value | None = None
    error: InputError | None = None

    def required(self) -> Value:
        if self.error:
            raise self.error
        assert self.result is not None
        return self.result

    @property
    def is_bad_input(self) -> bool:
        """Whether the user made a mistake. A design that cannot hold the model is a finding instead."""
        return self.error is not None and not isinstance(self.error, DoesNotFitError)


RunOutcome = Outcome[RunRecord]


def warnings_of(runs: Iterable[RunRecord | None]) -> list[str]:
    """The warnings of all the runs. Of several that differ only in their figures, the first is kept."""
    warnings = (warning for run in runs if run for warning in run.warnings)
    kinds: dict[str, str] = {}
    for warning in warnings:
        kinds.setdefault("".join(filter(str.isalpha, warning)), warning)
    return list(kinds.values())


def check_size(runs: int) -> None:
    if runs > MAX_RUNS:
        raise InputError(f"This study has {runs:,} runs, and the limit is {MAX_RUNS:,}. Use fewer values or seeds.")


class Runner:
    """Use it in a `with` block. It runs each distinct scenario once, and results do not depend on where they ran."""

    def __init__(
        self,
        jobs: int | None = None,
        cluster: str | None = None,
        folder: Path | None = None,
        on_progress: Callable[[int, int], None] | None = None,
    ) -> None:
        if jobs is not None:
            check_count("jobs", jobs, 1, MAX_JOBS)
        if cluster is not None and (jobs is not None or not cluster.strip()):
            raise InputError("Give --cluster an address and no --jobs: a cluster's own workers set the parallelism.")
        self._jobs, self._cluster, self._on_progress = jobs, cluster, on_progress
        self._store, self._packer = Store(folder), Packer()
        self._executor: TaskExecutor | None = None
        self._outcomes: dict[str, Outcome[Any] | None] = {}  # by the task's key; None while it runs
        self._simulated = self._reused = 0
        self.expected_runs = 0  # the caller's own guess, for the progress bar

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if self._executor:
            self._executor.close()
        if self._reused:
            log.warning(f"Reused {self._reused:,} saved runs, and simulated {self._simulated:,}.")
        if failure is None:
            self._store.finish()
        elif failure is KeyboardInterrupt and self._simulated:
            log.warning("Finished runs are saved: the same command resumes.")

    @property
    def runs(self) -> int:
        """The distinct runs that were asked for so far, whether simulated or reused."""
        return len(self._outcomes)

    def run(self, variants: Sequence[Variant]) -> list[RunOutcome]:
        """Simulates the scenarios. The outcomes are in the same order."""
        return self.measure_each(simulate, variants)

    def measure(self, measure: Measure[Value], scenario: Scenario, *arguments: Any) -> Value:
        """The result of `measure(scenario, *arguments)`. It raises what that raises."""
        return self.measure_each(measure, [scenario], *arguments)[0].required()

    def measure_each(
        self, measure: Measure[Value], variants: Sequence[Variant], *arguments: Any
    ) -> list[Outcome[Value]]:
        check_size(len(variants))
        tasks = [it if isinstance(it, InputError) else self._packer.pack(it, measure, arguments) for it in variants]
        for task in tasks:
            if isinstance(task, Task) and task.key not in self._outcomes:
                self._start(task)
        return [self._await(task) if isinstance(task, Task) else Outcome(error=task) for task in tasks]

    def side_by_side(self, job: Callable[[Item], Answer], items: Iterable[Item]) -> list[Answer]:
        """Calls `job` on each item. While one call waits for its runs the others go on, which keeps all workers busy.

        A job is plain sequential code, such as a bisection. Only one executes at a time, so jobs need no locks.
        """
        answers: dict[int, Answer] = {}

        def call(at: int, item: Item) -> None:
            answers[at] = job(item)

        jobs = [_Job(partial(call, at, item)) for at, item in enumerate(items)]
        while True:
            for each in jobs:
                if not each.dead:
                    each.switch()
            if len(answers) == len(jobs):
                return [answers[at] for at in range(len(jobs))]
            self._let_one_task_end()

    def _start(self, task: Task) -> None:
        if (saved := self._store.load(task)) is not None:
            self._outcomes[task.key] = Outcome(saved)
            self._reused += 1
            return
        if not self._executor:
            self._executor = DaskCluster(self._cluster) if self._cluster else LocalExecutor(self._jobs)
        self._outcomes[task.key] = None
        self._executor.submit(task)

    def _await(self, task: Task) -> Outcome[Any]:
        while not (outcome := self._outcomes[task.key]):
            self._let_one_task_end()
        return outcome

    def _let_one_task_end(self) -> None:
        """Inside a `side_by_side` job, switches back to the job's caller. Otherwise, waits until one task ends."""
        if isinstance(current := getcurrent(), _Job):
            assert current.parent
            current.parent.switch()
            return
        assert self._executor
        task, reply = self._executor.next_finished()
        self._packer.check_unchanged(task)
        if isinstance(reply, Refusal):
            self._outcomes[task.key] = Outcome(error=reply.as_error())
        else:
            if task.can_be_saved:
                self._store.save(task.key, reply)
            self._outcomes[task.key] = Outcome(task.unpack(reply))
        self._simulated += 1
        if self._on_progress:
            self._on_progress(self._simulated, max(self.expected_runs, self.runs) - self._reused)


class _Job(greenlet):
    """One call of `Runner.side_by_side`'s job, as a coroutine."""
