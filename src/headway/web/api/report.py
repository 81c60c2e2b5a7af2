"""The route for a report on a period."""

from math import inf
from typing import Annotated

from litestar import get
from litestar.di import NamedDependency
from litestar.params import QueryParameter
from msgspec.structs import replace

from headway.engine.titles import Titles
from headway.model.parsing import time_or_age
from headway.model.period_report import GroupBy, PeriodReport
from headway.model.records import Problem
from headway.reporting.period import report_period, with_titles
from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage.ledger_queries import Bounds
from headway.web.bodies import http_error


@get("/api/v1/report", summary="Report on a period's outcomes, cost and waits")
async def get_report(
    monitor: NamedDependency[Monitor],
    titles: NamedDependency[Titles],
    since: Annotated[str, QueryParameter(description="When it begins: a time, or an age such as 7d.")] = "24h",
    by: Annotated[GroupBy, QueryParameter(description="What to divide the totals by.")] = "project",
) -> PeriodReport:
    now = clock.now()
    try:
        start = time_or_age(since, now)
    except ValueError as error:
        raise http_error(400, f"`since`: {error}") from None
    is_catching_up = monitor.is_catching_up(now)
    report = await monitor.query(report_period, Bounds(start, inf), now, by, retention_s=monitor.config.retention_s)
    report = replace(report, is_catching_up=is_catching_up)
    if fault := monitor.store_fault:
        report = replace(report, problems=[Problem("database", None, f"it cannot be written: {fault}")])
    return with_titles(report, titles)
