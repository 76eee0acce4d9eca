"""Signals that ask a command to end, and get the same cleaning up as Ctrl-C."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def ending_as_on_ctrl_c() -> Iterator[list[int]]:
    """Yields a list that gets the number of the signal, if one comes."""
    received: list[int] = []

    def interrupt(number: int, _: object) -> None:
        if not received:  # `timeout` sends two, and the second must not cut the cleaning up short
            received.append(number)
            raise KeyboardInterrupt

    with ExitStack() as undo:
        for number in _ENDING if threading.current_thread() is threading.main_thread() else ():
            if signal.getsignal(number) == signal.SIG_DFL:  # what `nohup` ignores stays ignored
                undo.callback(signal.signal, number, signal.signal(number, interrupt))
        yield received
