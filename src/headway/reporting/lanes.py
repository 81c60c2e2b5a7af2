"""Gather a period's runs into one lane for each conversation or job."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from headway.engine.attention import job_key
from headway.model.activity import Span
from headway.model.events import Instant, RunKey
from headway.reporting.ledger import as_of
from headway.reporting.tally import Tally, waits_within
from headway.storage import ledger_queries
from headway.storage.ledger_queries import Bounds, Row, decode_charges, decode_outcome, decode_spans

MAX_RUNS = 2000
MAX_LANES = 40

_ENDED_BADLY = ("false_success", "failed", "missed", "unreachable")


class Lane(NamedTuple):
    first_run: RunKey
    """Its first run that is no subagent, which gives it its name."""
    agent: str
    project: str | None
    job: str | None
    """With its task, if that has another name."""
    runs: int
    spans: list[Span]
    """Cut to the period. Those of different runs may overlap."""
    failures: list[Instant]
    """When each of its runs ended that ended badly."""
    waiting_s: float
    stuck_s: float
    usd: float
    unpriced: int


class Lanes(NamedTuple):
    shown: list[Lane]
    """In the order of their starts."""
    total: int
    is_capped: bool
    """Only the latest `MAX_RUNS` runs were read."""


def find_lanes(connection: sa.Connection, bounds: Bounds, now: Instant) -> Lanes:
    """Return the period's lanes. Of too many, keep those that went wrong or waited, and then the busiest."""
    rows, is_capped = ledger_queries.latest(connection, bounds, MAX_RUNS)
    members = defaultdict[object, list[Row]](list)
    for row in rows:
        members[job_key(row.job, row.project, row.task) if row.job else row.operation_id].append(row)
    found = [(spans, its) for its in members.values() if (spans := _spans(its, bounds, now))]
    found.sort(key=lambda each: _weight(*each), reverse=True)
    kept = sorted(found[:MAX_LANES], key=lambda each: min(span.start for _, span in each[0]))
    firsts = [min(its, key=lambda row: (decode_outcome(row.outcome).is_subagent, row.began_at)) for _, its in kept]
    names = ledger_queries.operation_names(connection, {row.operation_id for row in firsts})
    lanes = [
        _lane((names[first.operation_id], first.run), first, its, spans, bounds)
        for first, (spans, its) in zip(firsts, kept, strict=True)
        if first.operation_id in names
    ]
    return Lanes(lanes, len(found), is_capped)


def _spans(rows: Sequence[Row], bounds: Bounds, now: Instant) -> list[tuple[int, Span]]:
    """Return the runs' spans within the period, each with its operation. A run that took no time has an empty one."""
    start, end = bounds
    found = []
    for row in rows:
        for stored in decode_spans(row.spans) or [Span("other", row.began_at, row.began_at)]:
            if (span := as_of(stored, now)).start < end and (span.end > start or span.start >= start):
                found.append((row.operation_id, Span(span.kind, max(span.start, start), min(span.end, end))))
    return found


def _weight(spans: list[tuple[int, Span]], rows: Sequence[Row]) -> tuple[bool, float]:
    went_wrong = any(span.kind == "stuck" for _, span in spans) or any(row.state in _ENDED_BADLY for row in rows)
    return went_wrong, sum(span.end - span.start for _, span in spans if span.kind != "other")


def _lane(key: RunKey, first: Row, rows: Sequence[Row], spans: list[tuple[int, Span]], bounds: Bounds) -> Lane:
    tally, by_operation = Tally(), defaultdict[int, list[tuple[int, Span]]](list)
    for row in rows:
        for charge in decode_charges(row.charges):
            tally.add_charge(charge, *bounds, counts_run=False)
    for each in spans:
        by_operation[each[0]].append(each)
    for its in by_operation.values():
        for _, span in waits_within(its, *bounds):
            tally.add_wait(span)
    stuck = merged([(span.start, span.end) for _, span in spans if span.kind == "stuck"])
    return Lane(
        first_run=key,
        agent=first.agent,
        project=first.project,
        job=first.job and (first.job if first.task == first.job else f"{first.job} ({first.task})"),
        runs=len(rows),
        spans=[span for _, span in spans],
        failures=[row.ended_at for row in rows if row.state in _ENDED_BADLY and bounds.has_end(row.ended_at)],
        waiting_s=tally.waiting_s,
        stuck_s=sum(end - start for start, end in stuck),
        usd=tally.usd,
        unpriced=tally.unpriced,
    )


def merged(intervals: list[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the union of intervals, in order."""
    union: list[tuple[float, float]] = []
    for start, end in sorted(intervals):
        if union and start <= union[-1][1]:
            union[-1] = union[-1][0], max(end, union[-1][1])
        else:
            union.append((start, end))
    return union
