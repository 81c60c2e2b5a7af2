"""Judge logs from Python."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from itertools import chain
from operator import attrgetter
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from headway.config import load
from headway.detection.fingerprint import Fingerprinter
from headway.engine.aliases import Aliases
from headway.engine.judge import Judge
from headway.engine.report import Judgment, combine, group_events, judge_all, judge_group, judgment_of
from headway.engine.timeline import Timeline, timeline_of
from headway.engine.titles import Titles
from headway.model.events import DEFAULT_WINDOW_S, Event, Instant, MonitorBlind
from headway.model.parsing import duration
from headway.model.period_report import GroupBy, PeriodReport
from headway.model.records import Report, RunRecord, Terminal
from headway.model.time import as_datetime
from headway.outcomes.binding import Folders, bind_limits
from headway.outcomes.refutation import refute, suspicion_of
from headway.parallel import Pool
from headway.reading import OnProgress, PathName, Reading, read
from headway.spooled import Spool

EVENTS_PER_PIECE = 1000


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
    with Pool() as pool:
        spool = None if paths else Spool()
        return judge(read(paths, now=now, since=since, config=settings, backlog=spool, pool=pool), window_s)


def window_seconds(window: timedelta | float | str | None) -> float:
    if window is None:
        return DEFAULT_WINDOW_S
    return duration(str(window.total_seconds() if isinstance(window, timedelta) else window))


def judge(reading: Reading, window_s: float, on_progress: OnProgress | None = None) -> Report:
    batch = reading.batch
    found = combine(_judgments(reading, window_s, on_progress), reading.now, Titles(batch.titles))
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


class _Terms(Struct, frozen=True):
    """All that judging takes besides the events."""

    now: Instant
    window_s: float
    downtime: list[MonitorBlind]
    terminals: dict[str, Terminal]
    folders: Folders | None
    """Where claims may be tested, if the time is the present."""
    fingerprints: Fingerprinter

    def judge(self, group: list[Event]) -> Judge:
        judge = judge_group(group, self.now, self.window_s, self.downtime)
        return judge if self.folders is None else _with_refutations(judge, self.folders, self.fingerprints, self.now)

    def judgments(self, groups: list[list[Event]]) -> list[Judgment]:
        return [judgment_of(self.judge(group), self.now, self.terminals) for group in groups]


def _bound_groups(reading: Reading, window_s: float) -> tuple[_Terms, list[list[Event]]]:
    """Return the evidence under its tasks' limits, in the groups that are judged together."""
    batch, tasks = reading.batch, reading.config.tasks
    contracts = bind_limits(_seen(reading), tasks, batch.folders) if tasks else []
    downtime, groups = group_events(chain(batch.events, contracts), reading.now)
    terminals = {name: Terminal(each.name, each.pid, each.alive, each.resume) for name, each in batch.terminals.items()}
    folders = batch.folders if reading.is_present else None
    return _Terms(reading.now, window_s, downtime, terminals, folders, Fingerprinter(reading.key)), groups


def _bound_judges(reading: Reading, window_s: float, on_progress: OnProgress | None) -> Iterator[Judge]:
    terms, groups = _bound_groups(reading, window_s)
    for done, group in enumerate(groups, 1):
        yield terms.judge(group)
        if on_progress:
            on_progress("Judging", done, len(groups))


def _judgments(reading: Reading, window_s: float, on_progress: OnProgress | None) -> Iterator[Judgment]:
    """Judge the groups with the help of the reading's workers, and return the results in the groups' order."""
    terms, groups = _bound_groups(reading, window_s)
    pieces, sizes = list[list[list[Event]]](), list[int]()
    for group in groups:
        if not pieces or sizes[-1] >= EVENTS_PER_PIECE:
            pieces.append([])
            sizes.append(0)
        pieces[-1].append(group)
        sizes[-1] += len(group)
    pool, results = reading.pool or Pool(), dict[int, list[Judgment]]()
    pool.hold(terms)
    for number, _, judged in pool.share(
        range(len(pieces)),
        sizes.__getitem__,
        lambda number: terms.judgments(pieces[number]),
        lambda worker, number: worker.submit(_Terms.judgments, pieces[number]),
    ):
        results[number] = judged
        if on_progress:
            on_progress("Judging", len(results), len(pieces))
    return chain.from_iterable(results[number] for number in sorted(results))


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
    done, events = 0, reading.batch.events
    for each in judge_all(events, reading.now, window_s):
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
