"""The commands, put together as one application."""

from importlib import import_module

import typer

from v7xsim.version import __version__

_MODULES = ("runs", "catalogue", "claims", "studies", "explain", "validation", "teach")


def make_app(wanted: str | None = None) -> typer.Typer:
    """Typer builds every command that it is given, so the modules after that of the `wanted` one are left out."""
    app = typer.Typer(
        help="Simulate LLM serving on the v7x, an 8-chip TPU-style node, and on real chips. Start with: v7xsim run",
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
