"""`headway report`: say what happened in a period, what it cost, and what is getting worse."""

import sys
import time
from collections.abc import Callable
from enum import StrEnum
from typing import Annotated, cast, get_args

import typer
from rich.table import Table

from headway import api
from headway.cli.fleet import run_label
from headway.cli.logs import later_events_note, no_runs_notes, reading_logs
from headway.cli.options import AsJson, ConfigFile, Now, Paths, ShowAll, Window, load_config
from headway.cli.output import (
    Output,
    console,
    dotted,
    finish,
    plain,
    print_json,
    print_problems,
    run_title,
)
from headway.cli.remote import Data, Remote, Server, try_server
from headway.engine.explain import counted, short_id
from headway.model.period_report import Group, GroupBy, PeriodReport, Totals
from headway.reporting import wording

MAX_GROUPS = 15
LABEL_WIDTH = 22
ASK_AGAIN_S = 0.5
WAIT_AT_MOST_S = 60.0

_GroupBy = StrEnum("_GroupBy", get_args(GroupBy))  # type: ignore[misc]


def report(
    paths: Paths = None,
    since: Annotated[
        str | None,
        typer.Option(metavar="AGE|TIME", help="When the period begins.  [default: 24h, or with a path, all of it]"),
    ] = None,
    by: Annotated[_GroupBy, typer.Option(help="What to divide the totals by.")] = _GroupBy("project"),  # noqa: B008
    now: Now = None,
    window: Window = None,
    config: ConfigFile = None,
    show_all: ShowAll = False,
    as_json: AsJson = False,
    server: Server = None,
    data: Data = None,
) -> None:
    """Sum up a period: outcomes, cost, waits and regressions.

    With no path, it asks the server if one is running, and otherwise reads the recent logs and the spool. Exits with 0,
    or with 2 on bad input.
    """

    def query(remote: Remote) -> PeriodReport:
        return _once_caught_up(lambda: remote.ask("GET", "report", PeriodReport, since=since, by=by.value))

    source, notes = "the server", []
    if not (found := try_server(query, server, data, needs_logs=bool(paths or now or window or config))):
        with reading_logs(paths, now, since, load_config(config)) as (reading, on_progress):
            found = api.report_period(reading, api.window_seconds(window), cast(GroupBy, by.value), on_progress)
        print_problems(found.problems)
        source = "logs"
        if not found.groups:
            notes += no_runs_notes("report", reading) if reading.looked_in else []
        if reading.begun_on_server:
            notes.append(f"Left out {counted(reading.begun_on_server, 'spooled run')} whose start only the server has.")
        if later := sum(event.observed_at > reading.now for event in reading.batch.events):
            notes.append(later_events_note(later))
    elif found.watched_since:
        notes.append("To report on older logs, name their folder: `headway report PATH`.")
    if as_json:
        print_json(found)
    else:
        _print(out := console(), found, source, show_all)
        for note in (*wording.caveats(found), *notes):
            out.paragraph((note, "dim" if found.groups else ""))
    finish(needs_attention=False, problems=found.problems)


def _once_caught_up(ask: Callable[[], PeriodReport]) -> PeriodReport:
    """Return the server's report, after waiting a while for it to read its backlog."""
    found, gives_up_at = ask(), time.monotonic() + WAIT_AT_MOST_S
    if found.is_catching_up:
        print("Waiting for the server to read earlier logs and events…", file=sys.stderr)
    while found.is_catching_up and time.monotonic() < gives_up_at:
        time.sleep(ASK_AGAIN_S)
        found = ask()
    return found


def _print(out: Output, found: PeriodReport, source: str, show_all: bool) -> None:
    until = f"{found.until.astimezone():%Y-%m-%d %H:%M %Z}"
    period = f"from {found.since.astimezone():%Y-%m-%d %H:%M %Z} to {until}" if found.since else f"up to {until}"
    if not found.groups:
        out.paragraph(f"No runs {period}" + (", says the server." if source != "logs" else "."))
        return
    runs, subagents = counted(found.totals.runs, "run"), found.totals.subagents
    runs += f", including {counted(subagents, 'subagent')}," if subagents else ""
    out.paragraph((f"{runs} {period}", "bold"), (f" · from {source}", "dim"))
    out.print()
    _print_totals(out, found.totals)
    out.print()
    out.print(_groups_table(found.by, shown := found.groups if show_all else found.groups[:MAX_GROUPS]))
    out.omitted(len(found.groups) - len(shown))
    if found.regressions:
        out.print()
        out.row(("Getting worse", "bold red"))
    for regression in found.regressions:
        out.paragraph((regression.task, "bold"), f" {wording.regression_text(regression)}.", indent=2)
    if found.worth_a_look:
        out.print()
        out.row(("Worth a look", "bold"))
    for each in found.worth_a_look:
        run, label = each.run, wording.highlight_label(each)
        out.paragraph(plain(label, "yellow") if label else run_label(run), "  ", run.title or run_title(run), indent=2)
        out.paragraph(each.note, indent=4)
        started = None if run.state == "missed" else f"started {run.started_at.astimezone():%Y-%m-%d %H:%M}"
        out.paragraph((dotted([run.title and run_title(run), started, f"run {short_id(run.run)}"]), "dim"), indent=4)


def _print_totals(out: Output, totals: Totals) -> None:
    rows = [
        ("Outcomes", wording.states_text(totals) or "none yet", []),
        *([("Receipts", wording.receipts_text(totals.receipts), [])] if totals.receipts.runs else []),
        ("Cost", wording.cost_figure(totals), list(wording.cost_notes(totals))),
        ("Per verified outcome", wording.per_verified_figure(totals), []),
        ("Without progress", wording.without_progress_figure(totals), []),
        ("Waiting on a person", wording.hours(totals.waiting_s), list(wording.waiting_notes(totals))),
    ]
    for label, figure, notes in rows:
        text = plain(figure).append(f" ({'; '.join(notes)})" if notes else "", "dim")
        for place, line in enumerate(text.wrap(out, max(out.width - LABEL_WIDTH, 20))):
            line.rstrip()
            out.row(("" if place else label).ljust(LABEL_WIDTH), line)


def _groups_table(by: str, groups: list[Group]) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column(by.capitalize(), overflow="fold")
    for heading in wording.GROUP_HEADINGS:
        table.add_column(heading, justify="right")
    for group in groups:
        table.add_row(plain(group.name) if group.name else plain(f"no {by}", "dim"), *wording.group_cells(group))
    return table
