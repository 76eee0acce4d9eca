"""Registers a function as a command, with an example for its help."""

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, cast

import typer
from typer.core import TyperCommand

CommandFunction = Callable[..., None]

# The parameters that cannot name an input file, although their text could be the name of one.
_NOT_INPUTS = {
    *("out", "record", "junit", "markdown", "chrome_trace", "svg", "html", "folder"),
    *("ids", "require", "metrics", "metric"),
}


_UNBREAKABLE_HYPHEN = "\N{NON-BREAKING HYPHEN}"


class _UnbrokenWords:
    """Stands in for the formatter of help, which would break a word such as all-to-all at a hyphen."""

    def __init__(self, formatter: Any) -> None:
        self._formatter = formatter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._formatter, name)

    def write_text(self, text: str) -> None:
        self._formatter.write_text(text.replace("-", _UNBREAKABLE_HYPHEN))

    def write_dl(self, rows: Iterable[tuple[str, str]]) -> None:
        self._formatter.write_dl([(term, text.replace("-", _UNBREAKABLE_HYPHEN)) for term, text in rows])


class _CommandWithUnbrokenHelp(TyperCommand):
    def format_help(self, ctx: Any, formatter: Any) -> None:
        super().format_help(ctx, cast(Any, _UnbrokenWords(formatter)))
        formatter.buffer[:] = [text.replace(_UNBREAKABLE_HYPHEN, "-") for text in formatter.buffer]


def command(commands: typer.Typer, example: str, name: str | None = None) -> Callable[[CommandFunction], Any]:
    """`example` is a whole command line. Every file that the arguments name is protected as one of the inputs."""

    def register(function: CommandFunction) -> CommandFunction:
        @wraps(function)
        def run(**values: Any) -> None:
            if "force" not in values:  # the command writes no files
                return function(**values)
            from v7xsim.output_files.inputs import reading

            with reading([value for key, value in values.items() if key not in _NOT_INPUTS]):
                return function(**values)

        # A paragraph that starts with \b is not wrapped, so the example can be copied.
        return commands.command(name, cls=_CommandWithUnbrokenHelp, epilog=f"\b\nExample:\n  {example}")(run)

    return register
