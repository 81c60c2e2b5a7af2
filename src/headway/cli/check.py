"""`headway check`"""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from msgspec.structs import replace

from headway import api
from headway.cli.comparison import print_comparison
from headway.cli.fleet import print_fleet
from headway.cli.options import (
    AsJson,
    Everything,
    Now,
    Paths,
    Since,
    Window,
    fail,
    load_config,
    nothing_found,
    reading_logs,
)
from headway.cli.output import (
    ALL_QUIET,
    BAD_INPUT,
    NEEDS_ATTENTION,
    console,
    indented,
    plain,
    print_json,
    print_problems,
)
from headway.config import Config, review
from headway.engine.explain import counted, listing
from headway.model.records import Report
from headway.reading import Reading


def check(
    paths: Paths = None,
    now: Now = None,
    since: Since = None,
    window: Window = None,
    config: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="Apply its windows, limits and prices.  [default: your headway.toml]"),
    ] = None,
    compare: Annotated[
        Path | None, typer.Option(metavar="OLD", help="List the runs that this other headway.toml judges differently.")
    ] = None,
    everything: Everything = False,
    as_json: AsJson = False,
) -> None:
    """Say which runs need you, which are at work, and why.

    Exits with 0 if nothing needs attention, 1 if something does, and 2 on bad input. With --compare, 1 means that
    some run is judged differently.
    """
    new, old = load_config(config), load_config(compare) if compare else None
    reading, report = _judged(paths, now, since, window, new)
    print_problems(report.problems)
    if old:
        # Requests are priced as they are read.
        if old.prices == new.prices:
            before = api.judge(replace(reading, config=old), api.window_seconds(window))
        elif all(os.path.isfile(path) or os.path.isdir(path) for path in map(os.path.expanduser, paths or ())):
            _, before = _judged(paths, report.now.isoformat(), since, window, old)
        else:
            fail("comparing prices takes two readings, and a pipe allows one; save the input in a file")
        _show_comparison(review.compare(before, report), everything=everything, as_json=as_json)
    if as_json:
        print_json(report)
    else:
        out = console()
        if report.runs:
            options = {"--now": now, "--since": since, "--window": window, "--config": config and str(config)}
            given = [word for option, value in options.items() if value for word in (option, value)]
            print_fleet(out, report, everything=everything, arguments=[*(paths or ()), *given])
        for note in _notes(report, reading):
            indented(out, plain(note, "dim" if report.runs else ""), 0)
    raise typer.Exit(exit_code(report))


def _judged(
    paths: list[str] | None, now: str | None, since: str | None, window: str | None, config: Config
) -> tuple[Reading, Report]:
    with reading_logs(paths, now, since, config) as (reading, on_progress):
        return reading, api.judge(reading, api.window_seconds(window), on_progress)


def _show_comparison(comparison: review.Comparison, *, everything: bool, as_json: bool) -> NoReturn:
    if as_json:
        print_json(comparison)
    else:
        print_comparison(console(), comparison, everything=everything)
    raise typer.Exit(BAD_INPUT if comparison.problems else int(bool(comparison.changes)))


def exit_code(report: Report) -> int:
    if report.problems:
        return BAD_INPUT
    return NEEDS_ATTENTION if any(run.attention for run in report.runs) else ALL_QUIET


def _notes(report: Report, reading: Reading) -> Iterator[str]:
    if not report.runs:
        yield from nothing_found("check", reading)
    if report.not_yet_seen:
        later = counted(report.not_yet_seen, "event")
        yield f"Left out {later} from after the time of judging; `--now last` takes in all."
    if report.skipped:
        total = counted(sum(report.skipped.values()), "record")
        yield f"Skipped {total} of unknown types: {listing(sorted(report.skipped))}."
