"""One operation's page: who waits on whom, and what led to what."""

from typing import Annotated
from urllib.parse import unquote

import sqlalchemy as sa
from litestar import get
from litestar.di import NamedDependency
from litestar.params import FromPath, FromQuery, QueryParameter

from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage import fleet, queries
from headway.storage.queries import Filter
from headway.web.pages import graph, lanes, rendering
from headway.web.pages.replays import Replays

RUNS_LISTED = 50

_stories = Replays[lanes.Story]()


@get("/operations/{operation:str}", include_in_schema=False)
async def operation_page(
    monitor: NamedDependency[Monitor],
    operation: FromPath[str],
    name: FromQuery[str | None] = None,
    until: Annotated[int | None, QueryParameter(ge=1)] = None,
    before: Annotated[int | None, QueryParameter(ge=0, lt=2**62)] = None,
) -> rendering.Html:
    name = name or unquote(operation)
    if found := await monitor.query(_read, name, until, before):
        return await rendering.page(monitor, "operation.html", **found)
    return await rendering.not_found(monitor, f"operation “{name}”")


def _read(connection: sa.Connection, name: str, until: int | None, before: int | None) -> dict[str, object] | None:
    records = [record for group in fleet.judged_together(connection, [name]) for record in group]
    if not (operation := next((record for record in records if record.operation == name), None)):
        return None
    story = _stories.get(connection, name, None, lambda events: lanes.story(name, events))
    return {
        "operation": operation,
        "others": [record.operation for record in records if record is not operation],
        "runs": queries.find_runs(connection, Filter(operation=name), clock.now(), RUNS_LISTED, before),
        "story": story,
        "lanes": lanes.layout(story, until),
        "rows_at_once": lanes.ROWS,
        "graph": graph.read(connection, records),
    }
