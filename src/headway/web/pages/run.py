"""One run's page."""

from urllib.parse import quote, unquote

import sqlalchemy as sa
from litestar import get
from litestar.di import NamedDependency
from litestar.params import FromPath, FromQuery

from headway.model.records import RunRecord
from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage import fleet, queries
from headway.storage.queries import Filter
from headway.web.pages import chart, rendering
from headway.web.pages.incidents import incident_of
from headway.web.pages.replays import Replays

NAMESAKES_LISTED = 50

_replays = Replays[chart.Replay]()


@get("/runs/{run:str}", include_in_schema=False)
async def run_page(
    monitor: NamedDependency[Monitor],
    run: FromPath[str],
    operation: FromQuery[str | None] = None,
    name: FromQuery[str | None] = None,
) -> rendering.Html:
    wanted = Filter(run=name or unquote(run), operation=operation or None)
    found = (await monitor.query(queries.find_runs, wanted, clock.now(), NAMESAKES_LISTED)).runs
    if not found:
        return await rendering.not_found(monitor, f"run “{wanted.run}”")
    if len(found) > 1:
        return await rendering.page(monitor, "namesakes.html", runs=found)
    template, trace_id = monitor.config.trace_url, found[0].trace_id
    trace_link = template.replace("{trace_id}", quote(trace_id, safe="")) if template and trace_id else None
    return await rendering.page(monitor, "run.html", **await monitor.query(_read, found[0]), trace_link=trace_link)


def _read(connection: sa.Connection, run: RunRecord) -> dict[str, object]:
    now = clock.now()
    replay = _replays.get(connection, run.operation, run.run, lambda events: chart.replay(events, run))
    kin = fleet.named_runs(connection, [(run.operation, name) for name in (run.parent, run.root_cause) if name], now)
    return {
        "run": run,
        "chart": chart.chart(replay.samples, run, now),
        "columns": chart.COLUMNS,
        "cited": replay.cited,
        "incident": incident_of(connection, [run]).get((run.operation, run.run)),
        "kin": {other.run: other for other in kin.values()},
    }
