"""Judge logs from Python."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from operator import attrgetter
from pathlib import Path

from msgspec.structs import replace

from headway.config import load
from headway.detection.fingerprint import Fingerprinter
from headway.engine.aliases import Aliases
from headway.engine.judge import Judge
from headway.engine.report import judge_all, report
from headway.engine.timeline import Timeline, timeline_of
from headway.engine.titles import Titles
from headway.model.events import DEFAULT_WINDOW_S, Event, Instant, MonitorBlind
from headway.model.parsing import duration
from headway.model.period_report import GroupBy, PeriodReport
from headway.model.records import Report, RunRecord, Terminal
from headway.model.time import as_datetime
from headway.outcomes.binding import Folders, bind_limits
from headway.outcomes.refutation import refute, suspicion_of
from headway.reading import OnProgress, PathName, Reading, read
from headway.spooled import Spool


def check(
    *paths: PathName,
    now: datetime | str | None = None,
    since: datetime | timedelta | str | None = None,
    window: timedelta | float | str | None = None,
    config: PathName | None = None,
) -> Report:
    """Judge the runs in files and folders, or with no path, the last day's runs in the usual places and the spool.

    `now` is a time with its zone, or "last" for the input's last time. `since` is a time or an age, such as "2h".
    `window` is how long a run that states no window may go without progress. `config` is the headway.toml whose
    windows, limits and prices apply, if not the usual one. A bad argument raises ValueError.
    Input that cannot be read does not: it is listed in `problems`, and the rest is judged.
    """
    window_s = window_seconds(window)
    settings = load(Path(config)) if config else None
    return judge(read(paths, now=now, since=since, config=settings, backlog=None if paths else Spool()), window_s)


def window_seconds(window: timedelta | float | str | None) -> float:
    if window is None:
        return DEFAULT_WINDOW_S
    return duration(str(window.total_seconds() if isinstance(window, timedelta) else window))


def judge(reading: Reading, window_s: float, on_progress: OnProgress | None = None) -> Report:
    batch = reading.batch
    terminals = {name: Terminal(each.name, each.pid, each.alive, each.resume) for name, each in batch.terminals.items()}
    found = report(_bound_judges(reading, window_s, on_progress), reading.now, terminals, Titles(batch.titles))
    if reading.since is not None:
        since = as_datetime(max(reading.since, 0))
        runs = [run for run in found.runs if run.last_evidence_at >= since or run.your_turn or _still_asks(run)]
        kept = {run.operation for run in runs}
        found = replace(found, runs=runs, operations=[each for each in found.operations if each.operation in kept])
    not_yet_seen = sum(event.observed_at > reading.now for event in batch.events)
    return replace(found, problems=batch.problems, skipped=dict(batch.skipped), not_yet_seen=not_yet_seen)


def report_period(
    reading: Reading, window_s: float, by: GroupBy, on_progress: OnProgress | None = None
) -> PeriodReport:
    # Imported late, so that other commands start without the database's libraries.
    from headway.reporting.from_logs import report_judged

    judged, titles = _bound_judges(reading, window_s, on_progress), Titles(reading.batch.titles)
    return replace(report_judged(judged, reading.since, reading.now, by, titles), problems=reading.batch.problems)


def _bound_judges(reading: Reading, window_s: float, on_progress: OnProgress | None) -> Iterator[Judge]:
    """Yield the judges of the evidence under its tasks' limits."""
    batch = reading.batch
    events = batch.events + bind_limits(_seen(reading), reading.config.tasks, batch.folders)
    judged = _judges(events, reading.now, window_s, on_progress)
    if not reading.is_present:
        return judged
    return (_with_refutations(each, batch.folders, Fingerprinter(reading.key), reading.now) for each in judged)


def _with_refutations(judge: Judge, folders: Folders, fingerprints: Fingerprinter, now: Instant) -> Judge:
    """Test the recent claims of a commit or push that the logs do not bear out, and add what is found."""
    suspicions = filter(None, (suspicion_of(run, judge, folders, now) for run in judge.runs.values()))
    if refutations := [found for each in suspicions if (found := refute(each, fingerprints, now))]:
        judge.advance(refutations, now)
    return judge


def _seen(reading: Reading) -> list[Event]:
    return [event for event in reading.batch.events if event.observed_at <= reading.now]


def _still_asks(run: RunRecord) -> bool:
    return run.attention and run.state == "waiting"


def judges(reading: Reading, window_s: float, on_progress: OnProgress | None = None) -> Iterator[Judge]:
    """Yield the judges of the evidence as it is, under no task's limits."""
    return _judges(reading.batch.events, reading.now, window_s, on_progress)


def _judges(events: Sequence[Event], now: Instant, window_s: float, on_progress: OnProgress | None) -> Iterator[Judge]:
    done = 0
    for each in judge_all(events, now, window_s):
        yield each
        if on_progress:
            done += sum(len(order.entries) for order in each.orders.values())
            on_progress("Judging", done, len(events))


def evidence(reading: Reading) -> list[Event]:
    """Return the runs' events as the judge sees them: observed by now, in that order, and under their true names."""
    events = sorted(
        (event for event in _seen(reading) if not isinstance(event, MonitorBlind)), key=attrgetter("observed_at")
    )
    aliases = Aliases()
    aliases.learn(events)
    return aliases.apply(events)


def timeline(reading: Reading) -> Timeline:
    by_operation: dict[str, list[Event]] = {}
    for event in evidence(reading):
        by_operation.setdefault(event.operation, []).append(event)
    since = reading.since or 0
    return timeline_of({name: events for name, events in by_operation.items() if events[-1].observed_at >= since})
