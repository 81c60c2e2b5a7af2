"""The page of one run."""

from urllib.parse import quote, unquote

import sqlalchemy as sa
from litestar import get
from litestar.di import NamedDependency
from litestar.params import FromPath, FromQuery

from headway.engine.titles import Titles
from headway.model.records import RunRecord, began
from headway.recovery import repository as recoveries
from headway.recovery.actions import facts
from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage import fleet, key_value, queries
from headway.storage.queries import Filter
from headway.web.access import reader_of
from headway.web.bodies import AnyRequest
from headway.web.pages import chart, rendering, rows
from headway.web.pages.replay_cache import ReplayCache

MAX_MATCHES = 50

_replays = ReplayCache[chart.Replay]()


@get("/runs/{run:str}", include_in_schema=False)
async def run_page(
    request: AnyRequest,
    monitor: NamedDependency[Monitor],
    titles: NamedDependency[Titles],
    run: FromPath[str],
    operation: FromQuery[str | None] = None,
    name: FromQuery[str | None] = None,
) -> rendering.Html:
    wanted = Filter(run=name or unquote(run), operation=operation or None)
    revision = await monitor.query(key_value.read_counter, "revision")
    runs = (await monitor.query(queries.find_runs, wanted, clock.now(), MAX_MATCHES)).runs
    if not runs:
        return await rendering.not_found(monitor, f"run “{wanted.run}”")
    if len(runs) > 1:
        return await rendering.page(monitor, "ambiguous_run.html", runs=runs, titles=titles)
    template, trace_id = monitor.config.trace_url, runs[0].trace_id
    trace_link = template.replace("{trace_id}", quote(trace_id, safe="")) if template and trace_id else None
    context = await monitor.query(_load, runs[0]) | {"reader": await reader_of(request), "revision": revision}
    return await rendering.page(monitor, "run.html", trace_link=trace_link, titles=titles, **context)


def _load(connection: sa.Connection, run: RunRecord) -> dict[str, object]:
    now = clock.now()
    replay = _replays.get(connection, run.operation, run.run, lambda events: chart.replay(events, run))
    related = [(run.operation, name) for name in (run.parent, run.root_cause) if name]
    row = rows.Row(run, began(run))
    rows.add_details(connection, [row] if run.attention else [], now)
    own = [each for each in recoveries.of_operations(connection, [run.operation]) if each.key == run.key]
    latest = row.proposal or max(own, key=lambda each: each.id, default=None)
    return {
        "run": run,
        "chart": chart.chart(replay.samples, run, now),
        "columns": chart.COLUMNS,
        "cited": replay.cited,
        "row": row,
        "recovery": latest and (latest, facts(latest)),
        "related": {other.run: other for other in fleet.named_runs(connection, related, now).values()},
    }
