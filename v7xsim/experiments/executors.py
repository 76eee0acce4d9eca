"""Runs tasks on this machine, in this process or in a pool. `cluster.py` runs them on other machines."""

import time
from collections import deque
from typing import Protocol

from v7xsim.experiments.pool import Pool, cores
from v7xsim.experiments.tasks import Reply, Task, perform_here, perform_on_worker
from v7xsim.timing.fast.probe_cache import ProbeCache

# A worker takes over half a second to start, so two of them finish later than this process if there is less work.
WORTH_WORKERS_S = 1.2


class TaskExecutor(Protocol):
    def submit(self, task: Task) -> None: ...

    def next_finished(self) -> tuple[Task, Reply]:
        """Waits until one of the submitted tasks has ended."""

    def close(self) -> None: ...


class LocalExecutor:
    """Performs tasks in this process, until starting worker processes is worth the time that it takes."""

    def __init__(self, jobs: int | None) -> None:
        """If the user gave a number of `jobs`, the workers start as soon as there is more than one task to do."""
        workers = jobs or cores()
        self._pool = Pool(workers, perform_on_worker) if workers > 1 else None
        self._may_do_without_workers = jobs is None
        self._probe_cache = ProbeCache()
        self._held: deque[Task] = deque()
        self._spent_s = self._latest_s = 0.0  # on all the tasks that were performed here, and on the latest one

    def submit(self, task: Task) -> None:
        self._held.append(task)

    def next_finished(self) -> tuple[Task, Reply]:
        if self._pool and (self._pool.is_started or self._needs_workers()):
            while self._held:
                self._pool.submit(self._held.popleft())
            return self._pool.next_finished()
        task, start_s = self._held.popleft(), time.monotonic()
        reply = perform_here(task, self._probe_cache)
        self._latest_s = time.monotonic() - start_s
        self._spent_s += self._latest_s
        return task, reply

    def _needs_workers(self) -> bool:
        if len(self._held) == 1:
            return False
        if not (self._may_do_without_workers and self._held[0].looks_quick):
            return True
        return self._spent_s + len(self._held) * self._latest_s > WORTH_WORKERS_S

    def close(self) -> None:
        if self._pool:
            self._pool.close()
