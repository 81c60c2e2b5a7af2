"""`headway check`: judge logs once, or compare how two configurations judge them."""

import os
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import typer
from msgspec.structs import replace

from headway import api
from headway.cli.fleet import print_fleet, print_follow_ups, with_follow_ups
from headway.cli.logs import later_events_note, no_runs_notes, reading_logs
from headway.cli.options import AsJson, ConfigFile, FollowUps, Now, Paths, ShowAll, Since, Window, load_config
from headway.cli.output import console, fail, finish, local_time, print_json, print_problems
from headway.config import Config, review
from headway.engine.explain import counted, listing, short_id, state_text
from headway.model.records import Report
from headway.reading import RECENT_S, Reading

MAX_CHANGES = 50


def check(
    paths: Paths = None,
    now: Now = None,
    since: Since = None,
    window: Window = None,
    config: ConfigFile = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="OLD", help="List the runs that this other headway.toml judges differently.")
    ] = None,
    follow_ups: FollowUps = None,
    show_all: ShowAll = False,
    as_json: AsJson = False,
) -> None:
    """Read logs and list the runs that need you, and why.

    With no path, it reads the last day's logs and the spool. Exits with 0 if nothing needs attention, 1 if something
    does, and 2 on bad input. With --compare, 1 means that some run is judged differently.
    """

    def judge(settings: Config, at: str | None) -> tuple[Reading, Report]:
        with reading_logs(paths, at, since, settings) as (reading, on_progress):
            return reading, api.judge(reading, api.window_seconds(window), on_progress)

    if compare and follow_ups:
        fail("--follow-up cannot be combined with --compare")
    new, old = load_config(config), load_config(compare) if compare else None
    reading, report = judge(new, now)
    print_problems(report.problems)
    if old:
        # Requests are priced as they are read, so different prices need a second reading.
        if old.prices == new.prices:
            before = api.judge(replace(reading, config=old), api.window_seconds(window))
        elif all(os.path.isfile(path) or os.path.isdir(path) for path in map(os.path.expanduser, paths or ())):
            _, before = judge(old, report.now.isoformat())
        else:
            fail("comparing prices reads the input twice, which a pipe does not allow; save it in a file")
        comparison = review.compare(before, report)
        if as_json:
            print_json(comparison)
        else:
            _print_comparison(comparison, show_all)
        finish(needs_attention=bool(comparison.changes), problems=comparison.problems)
    listed = with_follow_ups(report, follow_ups) if follow_ups else report
    if as_json:
        print_json(listed)
    else:
        out = console()
        if report.runs and follow_ups:
            print_follow_ups(out, listed, show_all=show_all)
        elif report.runs:
            options = {"--now": now, "--since": since, "--window": window, "--config": config and str(config)}
            given = [word for option, value in options.items() if value for word in (option, value)]
            # Named logs may hold a year of runs.
            recent = None if since else report.now - timedelta(seconds=RECENT_S)
            arguments = [*(paths or ()), *given]
            print_fleet(out, report, show_all=show_all, finished_since=recent, explain_arguments=arguments)
        for note in _notes(report, reading):
            out.paragraph((note, "dim" if report.runs else ""))
    finish(needs_attention=any(run.attention for run in listed.runs), problems=report.problems)


def _notes(report: Report, reading: Reading) -> Iterator[str]:
    if not report.runs:
        yield from no_runs_notes("check", reading)
    if reading.begun_on_server:
        runs = counted(reading.begun_on_server, "spooled run")
        yield f"Left out {runs} whose start only the server has. Start it, and ask `headway status`."
    if report.not_yet_seen:
        yield later_events_note(report.not_yet_seen)
    if report.skipped:
        total = counted(sum(report.skipped.values()), "record")
        yield f"Skipped {total} of unknown types: {listing(sorted(report.skipped))}."


def _print_comparison(comparison: review.Comparison, show_all: bool) -> None:
    out, changes = console(), comparison.changes
    out.paragraph(f"{len(changes):,} of {counted(comparison.compared, 'run')} would be judged differently.")
    shown = changes if show_all else changes[:MAX_CHANGES]
    for change in shown:
        out.print()
        out.paragraph((f"{short_id(change.run)}  {change.agent}", "bold"))
        out.paragraph(f"old: {_describe(change.old)}", indent=2)
        out.paragraph(f"new: {_describe(change.new)}", indent=2)
    out.omitted(len(changes) - len(shown))


def _describe(side: review.Side) -> str:
    parts = [f"{state_text(side.state)} / {side.reason}", *map(state_text, side.findings)]
    for alarm in side.alarms:
        lead = "since" if alarm.reason == side.reason else f"was {alarm.state} / {alarm.reason} at"
        parts.append(f"{lead} {local_time(alarm.at)} (call {alarm.steps:,})")
    return "; ".join(parts) + (f"; under the task {side.task}" if side.task else "")
