"""Worker processes on this machine. They end with their parent, and the work of one that dies starts again."""

import gc
import logging
import multiprocessing
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import resource_tracker
from multiprocessing.connection import Connection
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from v7xsim.errors import InputError

MAX_JOBS = 1024
_MOST_DEATHS_IN_A_ROW = 3
_MOST_ON_WINDOWS = 61

Item = TypeVar("Item")
Answer = TypeVar("Answer")

log = logging.getLogger("v7xsim")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Pool(Generic[Item, Answer]):
    """Gives items to worker processes, which call `work` on each.

    loky's workers are fresh interpreters that skip the main script, so a user's script needs no `__main__` guard.
    """

    def __init__(self, jobs: int, work: Callable[[Item], Answer]) -> None:
        self._jobs = min(jobs, _MOST_ON_WINDOWS) if os.name == "nt" else jobs
        self._work = work
        self._pool: Any = None  # loky has no types
        self._lifeline: tuple[Connection, ...] = ()
        self._unfinished: dict[Future[Answer], Item] = {}
        self._ended: SimpleQueue[Future[Answer]] = SimpleQueue()

    @property
    def is_started(self) -> bool:
        return self._pool is not None

    def submit(self, item: Item) -> None:
        if not self._pool:
            self._start()
        future: Future[Answer] = Future()
        with _ctrl_c_held_back():
            try:
                future = self._pool.submit(self._work, item)
            except BrokenProcessPool as error:
                future.set_exception(error)
        self._unfinished[future] = item
        future.add_done_callback(self._ended.put)

    def next_finished(self) -> tuple[Item, Answer]:
        """Waits for an item's answer. If a worker dies, the unfinished items start again on new workers."""
        deaths = 0
        while True:
            if (future := self._ended.get()) not in self._unfinished:
                continue  # it was given to the new workers
            if not isinstance(future.exception(), BrokenProcessPool):
                return self._unfinished.pop(future), future.result()
            if (deaths := deaths + 1) == _MOST_DEATHS_IN_A_ROW:
                raise InputError(
                    "Workers keep dying, perhaps for lack of memory. Finished runs are saved: run the same command "
                    "with fewer --jobs, or with --jobs 1 to see the cause."
                )
            log.warning("A worker died. Its runs start again; finished ones are kept.")
            self._restart()

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(kill_workers=True)
        for end in self._lifeline:
            end.close()
        self._pool = None

    def _start(self) -> None:
        from loky import ProcessPoolExecutor

        # loky replaces a worker that has grown large, which loses no work.
        warnings.filterwarnings("ignore", "A worker stopped while some jobs", module="loky")
        self._lifeline = multiprocessing.Pipe(duplex=False)
        self._pool = ProcessPoolExecutor(self._jobs, initializer=_serve_until_cut, initargs=self._lifeline[:1])

    def _restart(self) -> None:
        self.close()
        for future in [each for each in self._unfinished if not each.done() or each.exception()]:
            self.submit(self._unfinished.pop(future))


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
    gc.freeze()  # loky collects garbage between tasks, and this spares it the modules
    sys.stdout = sys.stderr  # what a plugin prints must not spoil --json

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv()
        os._exit(0)

    threading.Thread(target=watch, daemon=True).start()
