"""`headway dismiss`: take runs out of attention."""

from typing import Annotated

import typer

from headway.cli.options import RUN_HELP
from headway.cli.output import console, fail, run_title
from headway.cli.remote import Data, Server, connected
from headway.engine.explain import state_text
from headway.model.records import RunRecord


def dismiss(
    names: Annotated[list[str] | None, typer.Argument(metavar="RUN", help=RUN_HELP)] = None,
    dismiss_all: Annotated[bool, typer.Option("--all", help="Dismiss every run that needs attention.")] = False,
    server: Server = None,
    data: Data = None,
) -> None:
    """Mark runs as seen, which also clears a follow-up. They need attention again only if their verdict changes."""
    if bool(names) == dismiss_all:
        fail("either name the runs to dismiss, or pass --all")
    out = console()
    with connected(server, data) as remote:
        runs = [remote.run_named(name) for name in names] if names else remote.runs(attention=True)
        for run in runs:
            if is_listed := run.attention or run.follow_up:
                remote.act_on(run, "dismiss", RunRecord)
            result = "Dismissed" if is_listed else "Nothing to dismiss for"
            out.row(f"{result} {run_title(run)}: {state_text(run.state)}.")
    if not runs:
        out.row("Nothing needs attention.")
