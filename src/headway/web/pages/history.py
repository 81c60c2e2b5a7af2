"""The History page: the report on a day, with its lanes, the days around it, and the trends of tasks."""

from contextlib import suppress
from datetime import date, datetime, timedelta, tzinfo
from math import inf
from typing import NamedTuple, get_args
from urllib.parse import unquote
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import sqlalchemy as sa
from litestar import get
from litestar.di import NamedDependency
from litestar.params import FromQuery
from msgspec.structs import replace

from headway.engine.titles import SEPARATOR, Titles
from headway.model.events import Instant
from headway.model.parsing import quoted
from headway.model.period_report import GroupBy, PeriodReport
from headway.reporting import wording
from headway.reporting.days import bounds_of, day_of, midnight, totals_by_day
from headway.reporting.lanes import MAX_RUNS, find_lanes
from headway.reporting.period import report_period
from headway.reporting.trends import find_trends
from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage import ledger_queries
from headway.storage.ledger_queries import Bounds
from headway.web.bodies import AnyRequest
from headway.web.pages import history_charts as charts
from headway.web.pages import rendering

DAYS = 30
DAYS_AFTER = 7
"""How many of the days drawn come after a chosen day that is not among the latest."""
MAX_GROUPS = 12
MAX_TRENDS = 12
ZONE_COOKIE = "headway_zone"

_DAY_S = 24 * 3600.0
_ONE_DAY = timedelta(days=1)


class History(NamedTuple):
    report: PeriodReport
    lanes: charts.LaneChart
    days: charts.DayChart
    trends: list[charts.TrendChart]
    more_trends: int
    last_busy_day: date | None
    """For a period with no runs, the last day before it that had some."""


@get("/history", include_in_schema=False)
async def history_page(
    request: AnyRequest,
    monitor: NamedDependency[Monitor],
    titles: NamedDependency[Titles],
    day: FromQuery[str] = "",
    by: FromQuery[str] = "project",
    show: FromQuery[str] = "",
) -> rendering.Html:
    now, zone = clock.now(), _zone(request.cookies.get(ZONE_COOKIE, ""))
    today, chosen = day_of(now, zone), _parse_day(day)
    if day and not (chosen and chosen <= today):
        return await rendering.not_found(monitor, f"history of the day {quoted(day)}")
    if not (grouping := next((each for each in get_args(GroupBy) if each == by), None)):
        return await rendering.not_found(monitor, f"history by {quoted(by)}")
    shows_all = show == "all"
    is_catching_up = monitor.is_catching_up(now)
    history = await monitor.query(_history, chosen, grouping, zone, now, monitor.config.retention_s, shows_all)
    history = history._replace(report=replace(history.report, is_catching_up=is_catching_up))
    return await rendering.page(
        monitor,
        "history.html",
        **history._asdict(),
        titles=titles,
        separator=SEPARATOR,
        wording=wording,
        day=chosen,
        day_text=charts.day_text,
        earlier=(chosen or today) - _ONE_DAY,
        later=chosen + _ONE_DAY if chosen and chosen < today else None,
        today=today,
        zone=str(zone or datetime.fromtimestamp(now).astimezone().tzname()),
        groupings=get_args(GroupBy),
        show="all" if shows_all else None,
        max_groups=None if shows_all else MAX_GROUPS,
        max_lane_runs=MAX_RUNS,
    )


def _zone(name: str) -> tzinfo | None:
    """Return the reader's zone, which history.js names in a cookie, or None for this host's."""
    with suppress(ValueError, OSError, ZoneInfoNotFoundError):
        return ZoneInfo(unquote(name))
    return None


def _parse_day(text: str) -> date | None:
    with suppress(ValueError):
        if (day := date.fromisoformat(text.strip())).year > 1970:
            return day
    return None


def _history(
    connection: sa.Connection,
    chosen: date | None,
    by: GroupBy,
    zone: tzinfo | None,
    now: Instant,
    retention_s: float,
    shows_all: bool,
) -> History:
    bounds = bounds_of(chosen, zone, now) if chosen else Bounds(now - _DAY_S, inf)
    days = _days_around(chosen, zone, now, retention_s)
    periods = [bounds_of(day, zone, now) for day in days]
    trends = find_trends(connection, Bounds(min(periods[0].start, bounds.start), bounds.end))
    report = report_period(connection, bounds, now, by, retention_s=retention_s, trends=trends)
    shown = [trend for place, trend in enumerate(trends) if shows_all or place < MAX_TRENDS or trend.regressions]
    last_end = None if report.groups else ledger_queries.last_end_before(connection, bounds.start)
    return History(
        report=report,
        lanes=charts.lane_chart(find_lanes(connection, bounds, now), zone),
        days=charts.day_chart(days, totals_by_day(connection, periods)),
        trends=[charts.trend_chart(trend, zone) for trend in shown],
        more_trends=len(trends) - len(shown),
        last_busy_day=None if last_end is None else day_of(last_end, zone),
    )


def _days_around(chosen: date | None, zone: tzinfo | None, now: Instant, retention_s: float) -> list[date]:
    """Return the days to draw. Those that retention has thinned out would look quiet, so they are left off."""
    last = today = day_of(now, zone)
    if chosen and (today - chosen).days >= DAYS:
        last = chosen + DAYS_AFTER * _ONE_DAY
    days = [last - before * _ONE_DAY for before in reversed(range(DAYS))]
    return [day for day in days if day >= (chosen or today) or midnight(day, zone) >= now - retention_s]
