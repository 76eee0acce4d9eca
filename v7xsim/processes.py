"""Worker processes on this machine. They end with their parent, and the work of one that dies starts again."""

import logging
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from typing import Any, TypeVar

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
    """loky's workers are fresh interpreters that skip the main script: safe beside threads, and without a guard."""

    def __init__(self, jobs: int, *, saves_runs: bool = False) -> None:
        self._jobs = min(jobs, _MOST_ON_WINDOWS) if os.name == "nt" else jobs
        self._run_again = "Finished runs are saved: run" if saves_runs else "Run"
        self._pool: Any = None  # loky has no types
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
        if self._pool:
            self._pool.shutdown(kill_workers=True)
        for end in self._lifeline:
            end.close()
        self._pool = None

    def _submit(self, work: Callable[[Item], Answer], items: Mapping[int, Item]) -> dict[Future[Answer], int]:
        if not self._pool:
            from loky import ProcessPoolExecutor

            # loky replaces a worker that has grown large, which loses no work.
            warnings.filterwarnings("ignore", "A worker stopped while some jobs", module="loky")
            self._lifeline = multiprocessing.Pipe(duplex=False)
            self._pool = ProcessPoolExecutor(self._jobs, initializer=_serve_until_cut, initargs=self._lifeline[:1])
        futures = {}
        with _ctrl_c_held_back(), suppress(BrokenProcessPool):
            for index, item in items.items():
                futures[self._pool.submit(work, item)] = index
        return futures


@contextmanager
def _ctrl_c_held_back() -> Iterator[None]:
    """Workers that start meanwhile inherit the mask, so Ctrl-C cannot catch them in their imports."""
    with ExitStack() as undo:
        if hasattr(signal, "pthread_sigmask"):
            resource_tracker.ensure_running()  # starting it would lift the mask
            blocked = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
            undo.callback(signal.pthread_sigmask, signal.SIG_SETMASK, blocked)
        yield


def _serve_until_cut(lifeline: Connection) -> None:
    """loky's workers would outlive a killed parent. These end when its end of the pipe closes."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout = sys.stderr  # what a plugin prints must not spoil --json

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
