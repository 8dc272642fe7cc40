"""The `muntin` command.

A command is a plain function in a module of this package. Those modules import anything heavy inside their
functions, so that `--help` is instant.
"""

import atexit
import gc
import sys
from importlib import import_module
from typing import Annotated

import typer

from muntin.errors import MuntinError

COMMANDS = {
    "init": "init:init",
    "plan": "plan:plan",
    "dry-run": "plan:dry_run",
    "simulate": "local:simulate",
    "replay": "local:replay",
    "worker": "worker:worker",
    "serve": "serve:serve",
    "get": "local:get",
    "verify": "verify:verify",
    "export": "local:export",
    "erase": "local:erase",
    "retire": "fleet_jobs:retire",
    "dead-letters": "dead_letters:dead_letters",
}
"""Each command's `module:function` (or `module:Typer app`), in the order of the help."""


def _print_version(asked: bool) -> None:
    if asked:
        print(f"muntin {import_module('importlib.metadata').version('muntin')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Declare features once, keep them fresh from Kafka, serve them, and replay their history.

    Every option is also an environment variable: --state is MUNTIN_STATE. Start with `muntin init DIR`.
    """


def build_app(names: list[str]) -> typer.Typer:
    """An application with only the named commands, so that running one does not import the others."""
    app = typer.Typer(
        callback=_root,
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["--help", "-h"], "max_content_width": 120},
    )
    for name in names:
        module, attribute = COMMANDS[name].split(":")
        command = getattr(import_module(f"{__name__}.{module}"), attribute)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name, context_settings={"auto_envvar_prefix": "MUNTIN"})(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run one command and exit. What the user can put right is one message, with no traceback."""
    if arguments is None:
        arguments = sys.argv[1:]
        # Searching the libraries' many objects for garbage, as they load and again at exit, slows a short run.
        gc.set_threshold(50_000)
        atexit.register(gc.freeze)
    named = [name for name in arguments[:1] if name in COMMANDS]
    try:
        build_app(named or list(COMMANDS))(arguments, prog_name="muntin")
    except (MuntinError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
