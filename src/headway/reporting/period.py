"""Report on a period from stored ledgers. The command, the API, the History page and the digest all do so here."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from math import inf
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import asdict, replace

from headway.engine.explain import cost_text, dollars
from headway.engine.titles import Titles
from headway.model.activity import Span
from headway.model.events import Instant
from headway.model.ledger import CONCERNS
from headway.model.period_report import Group, GroupBy, Highlight, PeriodReport
from headway.model.time import as_datetime, duration_text
from headway.reading import RECENT_S
from headway.reporting.ledger import as_of
from headway.reporting.tally import Tally, waits_within
from headway.reporting.trends import Trend, find_trends
from headway.reporting.wording import story
from headway.storage import ledger_queries, ledgers
from headway.storage.ledger_queries import Bounds, decode_charges, decode_outcome, decode_spans

MAX_CONCERNS = 5
MAX_OF_A_CONCERN = 3
# Nobody watches a job, so jobs have places of their own.
MAX_JOBS_OF_A_CONCERN = 20
LONG_WAIT_S = 600.0
HIGH_COST_USD = 1.0

RunId = tuple[int, str]
Tallies = defaultdict[str | None, Tally]


class _Waiter(NamedTuple):
    run: str
    group: str | None


def report_period(
    connection: sa.Connection,
    bounds: Bounds,
    now: Instant,
    by: GroupBy = "project",
    *,
    retention_s: float = inf,
    trends: Sequence[Trend] | None = None,
) -> PeriodReport:
    """Return the report. `trends` saves reading them again, and may include tasks that did not run in the period."""
    tallies: Tallies = defaultdict(Tally)
    highest_usd = _add_runs(connection, bounds, by, tallies)
    waited = _add_waits(connection, bounds, now, by, tallies)
    groups = [Group(name=name, **asdict(tally.totals())) for name, tally in tallies.items()]
    groups = [each for each in groups if each.runs or each.cost_usd != 0 or each.waiting_s or each.unanswered_waits]
    groups.sort(key=lambda group: (-(group.cost_usd or 0), -group.runs, group.name or ""))
    trends = find_trends(connection, bounds) if trends is None else trends
    first_at = ledgers.watched_since(connection)
    return PeriodReport(
        since=as_datetime(max(bounds.start, 0)) if bounds.start > -inf else None,
        until=as_datetime(min(bounds.end, now)),
        by=by,
        totals=sum(tallies.values(), Tally()).totals(),
        groups=groups,
        worth_a_look=_worth_a_look(connection, bounds, now, waited, highest_usd),
        regressions=[each for trend in trends if trend.samples[-1].at >= bounds.start for each in trend.regressions],
        kept_since=as_datetime(now - retention_s) if bounds.start < now - retention_s else None,
        watched_since=as_datetime(first_at) if first_at and bounds.start < first_at - RECENT_S else None,
        uncounted_operations=ledgers.count_missing(connection),
    )


def with_titles(report: PeriodReport, titles: Titles) -> PeriodReport:
    return replace(report, worth_a_look=[replace(each, run=titles.add_to(each.run)) for each in report.worth_a_look])


def _add_runs(connection: sa.Connection, bounds: Bounds, by: GroupBy, tallies: Tallies) -> float:
    """Add the period's runs and costs to their groups, and return the highest cost of a run with its subagents."""
    highest_usd = 0.0
    for row in ledger_queries.sums(connection, bounds, by):
        tallies[row.name].add_runs(decode_outcome(row.outcome), row.runs, row.family_usd, row.family_unpriced)
        tallies[row.name].add_cost(row.usd, row.unpriced, row.stalled_usd)
        highest_usd = max(highest_usd, row.highest_usd)
    for name, outcome, ended_at, charges, family_usd, family_unpriced in ledger_queries.not_summed(
        connection, bounds, by
    ):
        if counts_run := bounds.has_end(ended_at):
            tallies[name].add_runs(decode_outcome(outcome), 1, family_usd, family_unpriced)
            highest_usd = max(highest_usd, family_usd)
        for charge in decode_charges(charges):
            tallies[charge.model if by == "model" else name].add_charge(charge, *bounds, counts_run=counts_run)
    return highest_usd


def _add_waits(
    connection: sa.Connection, bounds: Bounds, now: Instant, by: GroupBy, tallies: Tallies
) -> dict[RunId, float]:
    """Add the period's waits on a person to their groups, and return how long each run waited."""
    by_operation = defaultdict[int, list[tuple[_Waiter, Span]]](list)
    for operation_id, run, name, spans in ledger_queries.waits(connection, bounds, by):
        by_operation[operation_id] += [(_Waiter(run, name), as_of(span, now)) for span in decode_spans(spans)]
    waited = defaultdict[RunId, float](float)
    for operation_id, its in by_operation.items():
        for waiter, span in waits_within(its, *bounds):
            tallies[waiter.group].add_wait(span)
            waited[operation_id, waiter.run] += span.end - span.start
    return waited


def _worth_a_look(
    connection: sa.Connection, bounds: Bounds, now: Instant, waited: dict[RunId, float], highest_usd: float
) -> list[Highlight]:
    """Return the runs of most concern, then the one that waited longest and the one that cost most."""
    found = dict(_of_concern(connection, bounds, now))
    longest = max(waited, key=lambda run: (waited[run], run[1]), default=None)
    if longest and waited[longest] >= LONG_WAIT_S and (run := ledger_queries.record(connection, *longest, now)):
        note = f"It waited longest on a person: {duration_text(waited[longest])}."
        found.setdefault(longest, Highlight("longest_wait", note, run))
    row = ledger_queries.costliest(connection, bounds, highest_usd) if highest_usd >= HIGH_COST_USD else None
    if row and (run := ledger_queries.record(connection, row.operation_id, row.run, now)):
        family = " with its subagents" if row.family_usd - (run.cost_usd or 0) >= 0.005 else ""
        note = f"It cost most: {cost_text(row.family_usd, row.family_unpriced)} in all{family}."
        found.setdefault((row.operation_id, row.run), Highlight("highest_cost", note, run))
    return list(found.values())


def _of_concern(connection: sa.Connection, bounds: Bounds, now: Instant) -> Iterator[tuple[RunId, Highlight]]:
    """Yield the latest runs of each concern, jobs first, and no two from one conversation or job."""
    operation_ids, jobs, others = set[int](), set[str](), 0
    for concern, is_job in product(CONCERNS, (True, False)):
        for _ in range(MAX_JOBS_OF_A_CONCERN if is_job else min(MAX_OF_A_CONCERN, MAX_CONCERNS - others)):
            if not (row := ledger_queries.of_concern(connection, bounds, concern, operation_ids, jobs, is_job=is_job)):
                break
            operation_ids.add(row.operation_id)
            if is_job:
                jobs.add(row.job)
            else:
                others += 1
            if run := ledger_queries.record(connection, row.operation_id, row.run, now):
                has_moved_on = concern == "stuck" and run.state != "stuck"
                note = _stall_note(row.spans, row.stalled_usd) if has_moved_on else story(run)
                yield (row.operation_id, row.run), Highlight(concern, note, run)


def _stall_note(spans: bytes, stalled_usd: float) -> str:
    stuck = [span.end - span.start for span in decode_spans(spans) if span.kind == "stuck"]
    parts = [f"was stuck for {duration_text(sum(stuck))}"] if stuck else []
    parts += [f"spent {dollars(stalled_usd)} without progress"] if stalled_usd else []
    return f"It {', and '.join(parts)}."
