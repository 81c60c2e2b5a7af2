"""`headway connect` and `headway disconnect`"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from headway.cli.options import fail
from headway.cli.output import complain
from headway.cli.remote import Data, data_path
from headway.client import home
from headway.engine.explain import printable
from headway.install import InstallError

if TYPE_CHECKING:
    from headway.install.change import Change

DECLINED = 1


class Runtime(StrEnum):
    CLAUDE_CODE = "claude-code"


Which = Annotated[Runtime, typer.Argument(case_sensitive=False, help="Codex and OpenClaw need no connecting.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]


def connect(runtime: Which, data: Data = None, yes: Yes = False) -> None:
    """Add Headway's hook to an agent's settings, beside your own hooks."""
    from headway.runtimes.claude_code import install

    # An agent may be started from a shell that lacks HEADWAY_DATA.
    folder = data_path(data) if data or os.environ.get("HEADWAY_DATA") else None
    with explaining_errors():
        change = install.connecting(folder)
        if change.is_needed:
            show(change)
            confirm("Make this change?", yes)
            change.apply()
        print("Claude Code is connected." if change.is_needed else "Claude Code is connected already.")
        print("`headway disconnect claude-code` undoes it.")
        if install.hooks_are_disabled():
            complain(f"no hook will run while `disableAllHooks` is set in {change.path}")
    if not home.server_url(str(data_path(data))):
        print("No server is running, so events will wait on disk: run `headway serve` or `headway service install`.")


def disconnect(runtime: Which = Runtime.CLAUDE_CODE, data: Data = None, yes: Yes = False) -> None:
    """Take Headway's hook out of an agent's settings, whichever data folder it reports to."""
    from headway.runtimes.claude_code import install

    with explaining_errors():
        change = install.disconnecting()
        if change.is_needed:
            show(change)
            confirm("Make this change?", yes)
            install.disconnect(change)
    print("Claude Code is disconnected." if change.is_needed else "Claude Code is not connected.")


def show(change: "Change") -> None:
    for line in change.diff():
        print(printable(line.expandtabs(4)))


def confirm(question: str, yes: bool) -> None:
    try:
        if yes or typer.confirm(question):
            return
    except typer.Abort:
        print()
        complain("there was no answer; pass --yes to go ahead unasked")
    print("Nothing was changed.")
    raise typer.Exit(DECLINED)


@contextmanager
def explaining_errors() -> Iterator[None]:
    try:
        yield
    except InstallError as error:
        fail(str(error))
