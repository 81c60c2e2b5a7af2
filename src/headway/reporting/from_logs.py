"""Report on logs with no server, by storing their verdicts and ledgers in memory as a server would on disk."""

from collections.abc import Iterable
from math import inf

import sqlalchemy as sa

from headway.engine.judge import Judge
from headway.engine.report import assess, describe_operations
from headway.engine.titles import Titles
from headway.model.events import Instant
from headway.model.ledger import Ledger
from headway.model.period_report import GroupBy, PeriodReport
from headway.reporting.ledger import ledgers_of
from headway.reporting.period import report_period, with_titles
from headway.storage import ledgers, schema, verdicts
from headway.storage.ledger_queries import Bounds

RUNS_AT_ONCE = 2000


def report_judged(
    judges: Iterable[Judge], since: Instant | None, now: Instant, by: GroupBy, titles: Titles
) -> PeriodReport:
    engine = sa.create_engine("sqlite://")
    try:
        with engine.begin() as connection:
            schema.metadata.create_all(connection)
            _store(connection, judges, now, titles)
            report = report_period(connection, Bounds(-inf if since is None else since, inf), now, by)
    finally:
        engine.dispose()
    return with_titles(report, titles)


def _store(connection: sa.Connection, judges: Iterable[Judge], now: Instant, titles: Titles) -> None:
    ids: dict[str, int] = {}
    judged, found = list[verdicts.Judged](), list[tuple[int, Ledger]]()

    def save() -> None:
        names = [{"id": each.operation_id, "name": each.record.operation} for each in judged if each.record]
        connection.execute(schema.operations.insert(), names)
        verdicts.save(connection, judged, now)
        ledgers.save(connection, found)
        judged.clear()
        found.clear()

    for judge in judges:
        titles.learn_aliases(judge.aliases)
        assessments = {run: assess(judge, run) for run in judge.runs.values()}
        for record in describe_operations(judge, judge.orders):
            ids[record.operation] = len(ids) + 1
            own = [each for run, each in assessments.items() if run.operation == record.operation]
            judged.append(verdicts.Judged(ids[record.operation], record, inf, now, own))
        records = {run: each.record for run, each in assessments.items()}
        found += [(ids[ledger.operation], ledger) for ledger in ledgers_of(judge, records)]
        if len(found) >= RUNS_AT_ONCE:
            save()
    if judged:
        save()
