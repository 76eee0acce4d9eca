"""The `v7xsim` command. Commands import what they need when they run, so that help is instant."""

import atexit
import gc
import io
import os
import sys
import traceback

import typer

from v7xsim.cli import catalogue, claims, explain, runs, studies, teach, validation
from v7xsim.cli.output import warn
from v7xsim.cli.signals import ending_as_on_ctrl_c
from v7xsim.errors import InputError
from v7xsim.version import __version__

BAD_INPUT, BUG, INTERRUPTED = 2, 3, 130
_BY_SIGNAL = 128  # plus its number, as shells report it

app = typer.Typer(
    help="Simulate LLM serving on the v7x, an 8-chip TPU-style node, and on real chips. Start with: v7xsim run",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for module in (runs, catalogue, claims, studies, explain, validation, teach):
    app.add_typer(module.commands)


@app.callback(invoke_without_command=True)
def _show_version(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        print(__version__)
        raise typer.Exit


def main() -> None:
    # The matrices here are tiny, and idle BLAS threads would burn more CPU than the work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Runs make many short-lived tuples and few cycles, so the collector need not look so often.
    gc.set_threshold(50_000, 10, 100)
    atexit.register(gc.freeze)  # nor at all on the way out
    bytes(16 << 20)  # once glibc has freed a block this large, it keeps smaller ones instead of mapping them anew
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="replace")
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
        pass  # until this block ends, the traceback holds the run's memory, and printing could fail too
    except Exception:
        traceback.print_exc()
        warn("This is a bug in v7xsim, or in a plugin. Please report it with the scenario.", "Error")
        sys.exit(BUG)
    else:
        return
    gc.collect()
    warn("Out of memory. Use fewer requests at once, chips or --jobs. Earlier results are untouched.", "Error")
    sys.exit(BAD_INPUT)
