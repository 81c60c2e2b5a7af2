"""Judge a whole body of evidence as of one time."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime

from msgspec.structs import replace

from headway.engine.assess import assess, describe_operations
from headway.engine.judge import Judge, joined_operations
from headway.model.events import DEFAULT_WINDOW_S, Event, Instant, MonitorBlind
from headway.model.records import OperationRecord, Report, RunRecord, Terminal
from headway.model.time import as_datetime


def judge_all(events: Iterable[Event], now: Instant, window_s: float = DEFAULT_WINDOW_S) -> Iterator[Judge]:
    """One judge at a time, so that only the operations that belong together are held at once."""
    seen = [event for event in events if event.observed_at <= now]
    blind = [event for event in seen if isinstance(event, MonitorBlind)]
    for part in joined_operations(event for event in seen if not isinstance(event, MonitorBlind)):
        judge = Judge(window_s=window_s, blind=blind)
        judge.advance(part, now)
        yield judge


def report(judges: Iterable[Judge], now: Instant, terminals: Mapping[str, Terminal]) -> Report:
    runs: list[RunRecord] = []
    operations: list[OperationRecord] = []
    for judge in judges:
        runs += [assess(judge, run).as_of(now, terminals.get(run.operation)) for run in judge.runs.values()]
        operations += describe_operations(judge, judge.orders)
    runs = sorted(_forgive_mended_jobs(runs), key=lambda r: (not r.attention, r.started_at, r.operation, r.run))
    return Report(as_datetime(now), runs, sorted(operations, key=lambda operation: operation.operation))


def succeeded(run: RunRecord) -> bool:
    return run.state in ("verified", "unverified") and not run.findings


def _forgive_mended_jobs(runs: list[RunRecord]) -> Iterator[RunRecord]:
    """A job's trouble leaves attention once a later run of that job succeeds."""
    mended: dict[str, datetime] = {}
    for run in runs:
        if run.job and succeeded(run):
            mended[run.job] = max(run.started_at, mended.get(run.job, run.started_at))
    for run in runs:
        yield replace(run, attention=False) if run.job in mended and is_mended(run, mended[run.job]) else run


def is_mended(run: RunRecord, success_started_at: datetime) -> bool:
    # A question to a person stands until it is answered, whatever later runs do.
    return run.started_at < success_started_at and run.state != "waiting"
