"""Combines the commands into one application, whose help lists them in groups."""

from importlib import import_module
from typing import Any

import typer
from typer.core import TyperGroup

from v7xsim.version import __version__

_MODULES = ("runs", "catalogue", "claims", "studies", "search", "explain", "validation", "teach")
GROUPS = {
    "Simulate": ("run", "step", "collective"),
    "Compare and optimise designs": ("compare", "sweep", "capacity", "solve", "sensitivity", "search"),
    "Explain a run": ("diagnose", "zoom", "advise"),
    "Check claims and accuracy": ("claims", "validate", "calibrate"),
    "Learn and look things up": ("teach", "list", "inspect", "init"),
}


class _GroupedCommands(TyperGroup):
    """Lists the commands under the headings of `GROUPS`. Typer does this only with Rich, which is slow to import."""

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, self.commands))
        for heading, names in GROUPS.items():
            rows = [(name.ljust(width), self.commands[name].get_short_help_str(limit=200)) for name in names]
            with formatter.section(heading):
                formatter.write_dl(rows)


def make_app(wanted: str | None = None) -> typer.Typer:
    """Builds the application. Building a command takes time, so it stops after the module that has the `wanted` one."""
    app = typer.Typer(
        help="Simulate LLM serving on the v7x, an 8-chip TPU-style node, and on real chips. Start with: v7xsim run",
        cls=_GroupedCommands,
        epilog="v7xsim COMMAND --help shows the options of a command, and an example.",
        add_completion=False,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(invoke_without_command=True)(_show_version)
    for module in _MODULES:
        commands: typer.Typer = import_module(f"v7xsim.cli.{module}").commands
        app.add_typer(commands)
        if wanted in [each.name or each.callback.__name__ for each in commands.registered_commands if each.callback]:
            break
    return app


def _show_version(version: bool = typer.Option(False, "--version", help="Print the version.")) -> None:
    if version:
        print(__version__)
        raise typer.Exit
