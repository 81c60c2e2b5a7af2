"""The `headway` command and its subcommands."""

import os
import sys
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

COMMANDS = (
    *("check", "report", "explain", "timeline", "calibrate", "serve", "demo", "status", "dismiss", "doctor", "init"),
    *("config", "run", "emit", "verify", "recover", "notify", "collect", "token", "login", "db", "connect"),
    *("disconnect", "service", "uninstall"),
)
"""Each is a function or a group of that name, in the module of that name unless it is listed below."""
_MODULES = {"login": "token"} | dict.fromkeys(["doctor", "connect", "disconnect", "service", "uninstall"], "install")


def build_app(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        help="Tell whether each run of your AI agents is working, waiting, stuck, falsely done or verified, and why.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_options)
    for name in commands:
        module = import_module(f"headway.cli.{_MODULES.get(name, name)}")
        if isinstance(command := getattr(module, name), typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(context_settings=getattr(module, "CONTEXT_SETTINGS", None))(command)
    return app


def _show_version(requested: bool) -> None:
    if requested:
        from importlib.metadata import version

        print("headway", version("headway"))
        raise typer.Exit


_Version = Annotated[bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)]


def _options(version: _Version = False) -> None:
    pass


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        # An agent's name may have characters that the terminal's encoding lacks.
        stream.reconfigure(errors="replace")  # type: ignore[union-attr]
    try:
        # Importing every command would take longer than many of them take to run.
        build_app([name for name in sys.argv[1:2] if name in COMMANDS] or COMMANDS)(prog_name="headway")
    except BrokenPipeError:  # As with `| head`. Python would report it again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
