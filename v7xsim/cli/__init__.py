"""The `v7xsim` command. Commands import what they need when they run, so that help is instant."""

import atexit
import gc
import io
import os
import sys
import traceback

from v7xsim.cli.output import warn
from v7xsim.cli.signals import ending_as_on_ctrl_c
from v7xsim.errors import InputError
from v7xsim.symbols import SPELL_OUT

BAD_INPUT, BUG, INTERRUPTED = 2, 3, 130
_BY_SIGNAL = 128  # shells report a process that a signal ended as 128 plus the signal's number


def main() -> None:
    # The matrices here are tiny, and idle BLAS threads would burn more CPU than the work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Pydantic would read the metadata of every installed package, in search of plugins of its own.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")
    # Imports create many objects, and runs create few reference cycles, so garbage collection can be rare.
    gc.set_threshold(200_000, 10, 100)
    atexit.register(gc.freeze)  # skips the last collection, at exit
    # After glibc has freed a block of this size, it reuses smaller blocks instead of asking the system for each one.
    bytes(16 << 20)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors=SPELL_OUT)
    from v7xsim.cli.app import make_app

    app = make_app(sys.argv[1] if len(sys.argv) > 1 else None)
    try:
        with ending_as_on_ctrl_c() as signals:
            app(prog_name="v7xsim")
    except InputError as error:
        warn(str(error), "Error")
        sys.exit(BAD_INPUT)
    except SystemExit as stop:
        if stop.code == INTERRUPTED:
            warn("Earlier results are untouched.", "Interrupted")
            if signals:
                sys.exit(_BY_SIGNAL + signals[0])
        raise
    except OSError as error:
        warn(str(error), "Error")
        sys.exit(BAD_INPUT)
    except MemoryError:
        pass  # reported below: inside this block the traceback still holds the run's memory, so printing could fail
    except Exception:
        traceback.print_exc()
        warn("This is a bug in v7xsim, or in a plugin. Please report it with the scenario.", "Error")
        sys.exit(BUG)
    else:
        return
    gc.collect()
    warn("Out of memory. Use fewer concurrent requests, chips or --jobs. Earlier results are untouched.", "Error")
    sys.exit(BAD_INPUT)
