"""`headway status`"""

import time
from contextlib import closing, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console
from rich.text import Text

from headway.cli.fleet import print_fleet
from headway.cli.options import AsJson, Everything, fail
from headway.cli.output import ALL_QUIET, NEEDS_ATTENTION, clock_time, console, indented, plain, print_json
from headway.cli.remote import Data, NoServer, Remote, Server, asking
from headway.model.records import Report

REFRESH_S = 2.0


def status(
    watch: Annotated[bool, typer.Option("--watch", help="Keep the list current until Ctrl-C.")] = False,
    since: Annotated[str, typer.Option(metavar="AGE|TIME", help="How far back to count quiet runs.")] = "24h",
    everything: Everything = False,
    as_json: AsJson = False,
    server: Server = None,
    data: Data = None,
) -> None:
    """Ask the server which runs need you and which are at work.

    Exits with 0 if nothing needs attention, 1 if something does, and 2 if there is no server.
    """
    if watch and as_json:
        fail("--watch is for people. For a stream of changes, read /api/v1/changes.")
    if watch:
        with suppress(KeyboardInterrupt):
            _watch(server, data, since, everything)
        return
    with asking(server, data) as remote:
        report = fleet_report(remote, since, every_operation=as_json)
    if as_json:
        print_json(report)
    else:
        _print(console(), report, everything)
    raise typer.Exit(NEEDS_ATTENTION if any(run.attention for run in report.runs) else ALL_QUIET)


def fleet_report(remote: Remote, since: str, *, every_operation: bool = False) -> Report:
    choices = ({"since": since}, {"attention": True}, {"your_turn": True}, {"state": ["working", "waiting"]})
    found = {(run.operation, run.run): run for choice in choices for run in remote.runs(**choice)}
    runs = sorted(found.values(), key=lambda run: (not run.attention, run.started_at, run.operation, run.run))
    names = sorted({run.operation for run in runs if every_operation or "cycle" in run.reason})
    return Report(datetime.now(UTC), runs, [remote.operation(name) for name in names])


def _print(out: Console, report: Report, everything: bool) -> None:
    if report.runs:
        print_fleet(out, report, everything=everything)
    else:
        out.print("No recent runs. `headway doctor` says which agents the server can see.")


def _watch(server: str | None, data: Path | None, since: str, everything: bool) -> None:
    out, shown = console(), None
    with out.screen(hide_cursor=True) if out.is_terminal else nullcontext():
        while True:
            with out.capture() as frame:
                try:
                    with closing(Remote(server, data)) as remote:
                        _print(out, fleet_report(remote, since), everything)
                except NoServer as error:
                    # The last list must not stay up: it would look like all is well.
                    indented(out, plain(f"Lost the server, so nothing is known: {error}", "bold red"), 0)
            if out.is_terminal:
                _redraw(out, frame.get())
            elif frame.get() != shown:
                print(shown := frame.get(), flush=True)
            time.sleep(REFRESH_S)


def _redraw(out: Console, frame: str) -> None:
    lines = Text.from_ansi(frame).wrap(out, out.width)
    cut = f" · {len(lines) - out.height + 2} more lines" if len(lines) > out.height - 2 else ""
    with out:
        out.clear()
        out.print(Text(f"{clock_time(datetime.now(UTC))} · Ctrl-C to leave{cut}", "dim"))
        out.print(Text("\n").join(lines[: out.height - 2]))
