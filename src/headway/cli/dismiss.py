"""`headway dismiss`: take runs out of attention, or bring them back."""

import sys
from typing import Annotated

import typer

from headway.cli.fleet import to_dismiss
from headway.cli.options import RUN_HELP, find_run
from headway.cli.output import Output, console, fail, run_title
from headway.cli.remote import Data, Remote, Server, connected
from headway.cli.status import SINCE, fetch
from headway.engine.explain import counted, state_text
from headway.model.records import Dismissals, RunRecord

RUNS_AT_ONCE = 5000
"""With ids of the usual length, this many fit in one request."""


def dismiss(
    names: Annotated[list[str] | None, typer.Argument(metavar="RUN", help=RUN_HELP)] = None,
    dismiss_all: Annotated[
        bool, typer.Option("--all", help="Dismiss all that `status` lists as needing you or to follow up.")
    ] = False,
    undo: Annotated[bool, typer.Option("--undo", help="Bring these runs back, or those dismissed last.")] = False,
    server: Server = None,
    data: Data = None,
) -> None:
    """Mark runs as seen, which also clears a follow-up. They need attention again only if their verdict changes."""
    if undo and dismiss_all:
        fail("--undo cannot be combined with --all; alone, it undoes the latest dismissal")
    if not undo and bool(names) == dismiss_all:
        fail("either name the runs to dismiss, or pass --all")
    with connected(server, data) as remote:
        if undo:
            _undo(console(), remote, names or [])
        else:
            runs = list(map(remote.run_named, names)) if names else to_dismiss(fetch(remote, SINCE, ()))
            _dismiss(console(), remote, list({run.key: run for run in runs}.values()))


def _dismiss(out: Output, remote: Remote, runs: list[RunRecord]) -> None:
    keys = [run.key for run in runs if run.attention or run.follow_up]
    for start in range(0, len(keys), RUNS_AT_ONCE):
        remote.ask("POST", "dismiss", Dismissals, body={"runs": keys[start : start + RUNS_AT_ONCE]})
    for run in runs:
        result = "Dismissed" if run.attention or run.follow_up else "Nothing to dismiss for"
        out.row(f"{result} {run_title(run)}: {state_text(run.state)}.")
    if not runs:
        out.row("Nothing needs attention.")
    if keys:
        print("To undo: headway dismiss --undo", file=sys.stderr)


def _undo(out: Output, remote: Remote, names: list[str]) -> None:
    keys = []
    for name in names:
        found = remote.runs(name=name)
        keys.append(find_run(name, [run for run in found if run.dismissal] or found).key)
    reply = remote.ask("POST", "undismiss", Dismissals, body={"runs": keys or None})
    for run in reply.runs:
        out.row(f"Brought back {run_title(run)}: {state_text(run.state)}.")
    if more := reply.count - len(reply.runs):
        out.row(f"Brought back {counted(more, 'more run')}.")
    if not reply.count:
        out.row("There is no dismissal to undo.")
