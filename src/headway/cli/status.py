"""`headway status`: list the server's runs, once or continuously."""

import time
from collections.abc import Sequence
from contextlib import closing, nullcontext, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer
from rich.text import Text

from headway.cli.fleet import print_fleet, print_follow_ups, with_follow_ups
from headway.cli.options import AsJson, FollowUps, ShowAll
from headway.cli.output import Output, console, fail, finish, local_time, print_json
from headway.cli.recover import RecoveryPage
from headway.cli.remote import Data, NoServer, Remote, Server, connected
from headway.engine.report import report_order
from headway.model.events import RunKey
from headway.model.records import Problem, Report

REFRESH_S = 2.0
SINCE = "24h"


def status(
    watch: Annotated[bool, typer.Option("--watch", help="Keep the list up to date until Ctrl-C.")] = False,
    since: Annotated[str, typer.Option(metavar="AGE|TIME", help="How far back to count finished runs.")] = SINCE,
    follow_ups: FollowUps = None,
    show_all: ShowAll = False,
    as_json: AsJson = False,
    server: Server = None,
    data: Data = None,
) -> None:
    """Ask the server which runs need you, and why.

    Exits with 0 if nothing needs attention, 1 if something does, and 2 if there is no server or its verdicts may be
    out of date.
    """
    if watch and as_json:
        fail("--watch cannot be combined with --json. For a stream of changes, read /api/v1/changes.")
    wanted = follow_ups or []
    if watch:
        with suppress(KeyboardInterrupt):
            _watch(server, data, since, wanted, show_all)
        return
    with connected(server, data) as remote:
        report = fetch(remote, since, wanted, with_operations=as_json)
        if as_json:
            print_json(report)
        else:
            _print(console(), remote, report, wanted, show_all)
    finish(needs_attention=any(run.attention for run in report.runs), problems=report.problems)


def fetch(remote: Remote, since: str, follow_ups: Sequence[str], *, with_operations: bool = False) -> Report:
    """Fetch recent runs, and older ones that are active or need a person. Only JSON shows operations."""
    queries = ({"since": since}, {"attention": True}, {"your_turn": True}, {"state": ["working", "waiting"]})
    by_key = {run.key: run for filters in queries for run in remote.runs(**filters)}
    runs = sorted(by_key.values(), key=report_order)
    names = sorted({run.operation for run in runs}) if with_operations else []
    problems = [Problem(remote.url, None, fault)] if (fault := remote.fault()) else []
    report = Report(datetime.now(UTC), runs, [remote.operation(name) for name in names], problems)
    return with_follow_ups(report, follow_ups) if follow_ups else report


def _proposals(remote: Remote) -> dict[RunKey, str]:
    found = (each for page in remote.pages("recoveries", RecoveryPage, state="proposed") for each in page.recoveries)
    return {
        each.key: f"Proposed: {each.action} {each.agent}. To decide: headway recover approve {each.id}"
        for each in found
    }


def _print(out: Output, remote: Remote, report: Report, follow_ups: Sequence[str], show_all: bool) -> None:
    for problem in report.problems:
        out.paragraph((f"Not live: {problem.cause}.", "bold red"))
    if follow_ups:
        print_follow_ups(out, report, show_all=show_all)
    elif report.runs:
        print_fleet(out, report, show_all=show_all, proposals=_proposals(remote))
    else:
        out.print("No recent runs. `headway doctor` shows which agents the server can see.")


def _watch(server: str | None, data: Path | None, since: str, follow_ups: Sequence[str], show_all: bool) -> None:
    out, previous = console(), None
    with out.screen(hide_cursor=True) if out.is_terminal else nullcontext():
        while True:
            with out.capture() as frame:
                try:
                    with closing(Remote(server, data)) as remote:
                        _print(out, remote, fetch(remote, since, follow_ups), follow_ups, show_all)
                except NoServer as error:
                    # Replace the last list, which would suggest that all is well.
                    out.paragraph((f"Lost the server: {error}", "bold red"))
            if out.is_terminal:
                _redraw(out, frame.get())
            elif frame.get() != previous:
                print(previous := frame.get(), flush=True)
            time.sleep(REFRESH_S)


def _redraw(out: Output, frame: str) -> None:
    lines, height = Text.from_ansi(frame).wrap(out, out.width), out.height - 2
    hidden = f" · {len(lines) - height} more lines" if len(lines) > height else ""
    with out:
        out.clear()
        out.print(Text(f"{local_time(datetime.now(UTC))} · Ctrl-C to quit{hidden}", "dim"))
        out.print(Text("\n").join(lines[:height]))
