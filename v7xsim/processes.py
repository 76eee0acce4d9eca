"""Worker processes on this machine. They end with their parent, and the work of one that dies starts again."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, suppress
from multiprocessing.connection import Connection
from multiprocessing.context import SpawnContext, SpawnProcess
from types import ModuleType
from typing import TypeVar

from v7xsim.errors import InputError

MAX_JOBS = 1024
_MOST_DEATHS_IN_A_ROW = 3
_MOST_ON_WINDOWS = 61

Item = TypeVar("Item")
Answer = TypeVar("Answer")

log = logging.getLogger("v7xsim")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool:
    """Workers are spawned on every system: a fork is not safe beside a notebook's or a progress bar's threads."""

    def __init__(self, jobs: int, *, saves_runs: bool = False) -> None:
        self._jobs = min(jobs, _MOST_ON_WINDOWS) if os.name == "nt" else jobs
        self._run_again = "Finished runs are saved: run" if saves_runs else "Run"
        self._pool: ProcessPoolExecutor | None = None
        self._lifeline: tuple[Connection, ...] = ()

    @property
    def is_started(self) -> bool:
        return self._pool is not None

    def run(self, work: Callable[[Item], Answer], items: Sequence[Item]) -> Iterator[tuple[Item, Answer]]:
        """Starts the items in order, and yields each with its answer as it ends."""
        left, deaths = dict(enumerate(items)), 0
        while left:
            futures = self._submit(work, left)
            for future in as_completed(futures):
                with suppress(BrokenProcessPool):
                    answer = future.result()
                    deaths = 0
                    yield left.pop(futures[future]), answer
            if left:
                self.close()
                if (deaths := deaths + 1) == _MOST_DEATHS_IN_A_ROW:
                    raise InputError(
                        f"Workers keep dying, perhaps for lack of memory. {self._run_again} "
                        "the same command with fewer --jobs, or with --jobs 1 to see the cause."
                    )
                log.warning("A worker died. Its runs start again; finished ones are kept.")

    def close(self) -> None:
        for end in self._lifeline:
            end.close()
        if self._pool:
            self._pool.shutdown(cancel_futures=True)
        self._pool = None

    def _submit(self, work: Callable[[Item], Answer], items: Mapping[int, Item]) -> dict[Future[Answer], int]:
        if not self._pool:
            self._lifeline = multiprocessing.Pipe(duplex=False)
            self._pool = ProcessPoolExecutor(self._jobs, _Context(), _serve_until_cut, self._lifeline[:1])
        futures = {}
        with suppress(BrokenProcessPool):
            for index, item in items.items():
                futures[self._pool.submit(work, item)] = index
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
