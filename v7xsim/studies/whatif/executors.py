"""Where tasks run: in this process, or in several on this machine. `cluster` has the third place."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from multiprocessing.context import SpawnContext, SpawnProcess
from types import ModuleType
from typing import Protocol

from v7xsim.errors import InputError
from v7xsim.studies.whatif.tasks import Reply, Task, perform_here, perform_on_worker

MOST_DEATHS_IN_A_ROW = 3
_MOST_ON_WINDOWS = 61

log = logging.getLogger("v7xsim")


class Executor(Protocol):
    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Reply]]:
        """Yields each task as it ends."""

    def close(self) -> None: ...


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class ThisProcess:
    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Reply]]:
        for task in tasks:
            yield task, perform_here(task)

    def close(self) -> None:
        pass


class LocalProcesses:
    """Workers are spawned on every system: a fork is not safe beside a notebook's or a progress bar's threads."""

    def __init__(self, jobs: int) -> None:
        self._jobs = min(jobs, _MOST_ON_WINDOWS) if os.name == "nt" else jobs
        self._pool: ProcessPoolExecutor | None = None
        self._lifeline: tuple[Connection, ...] = ()

    def run(self, tasks: Sequence[Task]) -> Iterator[tuple[Task, Reply]]:
        if len(tasks) == 1 and not self._pool:
            yield from ThisProcess().run(tasks)
            return
        left, deaths = {task.key: task for task in tasks}, 0
        while left:
            futures = self._submit(list(left.values()))
            for future in as_completed(futures):
                with suppress(BrokenProcessPool):
                    reply = future.result()
                    deaths = 0
                    yield left.pop(futures[future]), reply
            if left:
                self.close()
                if (deaths := deaths + 1) == MOST_DEATHS_IN_A_ROW:
                    raise InputError(
                        "Workers keep dying, perhaps for lack of memory. Finished runs are saved: "
                        "run the same command with fewer --jobs, or with --jobs 1 to see the cause."
                    )
                log.warning("A worker died. Its runs start again; finished ones are kept.")

    def close(self) -> None:
        for end in self._lifeline:
            end.close()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self._pool = None

    def _submit(self, tasks: list[Task]) -> dict[Future[Reply], str]:
        if not self._pool:
            self._lifeline = multiprocessing.Pipe(duplex=False)
            self._pool = ProcessPoolExecutor(self._jobs, _Context(), _serve_until_cut, self._lifeline[:1])
        futures = {}
        with suppress(BrokenProcessPool):
            for task in tasks:
                futures[self._pool.submit(perform_on_worker, task)] = task.key
        return futures


class _Worker(SpawnProcess):
    def start(self) -> None:
        # A spawned process runs its parent's main script again, which needs a guard. Workers need nothing from it.
        main, sys.modules["__main__"] = sys.modules["__main__"], ModuleType("__main__")
        with ExitStack() as undo:
            undo.callback(sys.modules.__setitem__, "__main__", main)
            if hasattr(signal, "pthread_sigmask"):  # Ctrl-C must not catch a worker in its imports
                blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
                undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, blocked)
            super().start()


class _Context(SpawnContext):
    Process = _Worker


def _serve_until_cut(lifeline: Connection) -> None:
    """A worker ends when its parent lets go of the pipe, be that by choice, by Ctrl-C or by being killed."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout = sys.stderr  # what a plugin prints must not spoil --json

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
