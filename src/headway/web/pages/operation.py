"""The page of one operation: its wait graph, its runs and its timeline."""

from typing import Annotated
from urllib.parse import unquote

import sqlalchemy as sa
from litestar import get
from litestar.di import NamedDependency
from litestar.params import FromPath, FromQuery, QueryParameter

from headway.engine.titles import SEPARATOR, Titles
from headway.model.records import RunRecord
from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage import fleet, urgency
from headway.web.pages import graph, rendering, timeline
from headway.web.pages.labels import shortened
from headway.web.pages.replay_cache import ReplayCache

MAX_RUNS = 50
MAX_NAME = 30

_histories = ReplayCache[timeline.History]()


@get("/operations/{operation:str}", include_in_schema=False)
async def operation_page(
    monitor: NamedDependency[Monitor],
    titles: NamedDependency[Titles],
    operation: FromPath[str],
    name: FromQuery[str | None] = None,
    until: Annotated[int | None, QueryParameter(ge=1)] = None,
    before: Annotated[int | None, QueryParameter(ge=0, lt=2**62)] = None,
) -> rendering.Html:
    name = name or unquote(operation)
    if context := await monitor.query(_load, name, titles, until, before):
        return await rendering.page(monitor, "operation.html", titles=titles, **context)
    return await rendering.not_found(monitor, f"operation “{name}”")


def _load(
    connection: sa.Connection, name: str, titles: Titles, until: int | None, before: int | None
) -> dict[str, object] | None:
    records = [record for group in fleet.judged_together(connection, [name]) for record in group]
    if not (operation := next((record for record in records if record.operation == name), None)):
        return None
    history = _histories.get(connection, name, None, lambda events: timeline.history(name, events))
    runs = urgency.runs_of(connection, name, clock.now(), MAX_RUNS, before)
    layout = timeline.layout(history, until)
    return {
        "operation": operation,
        "others": [record.operation for record in records if record is not operation],
        "runs": runs,
        "heading": _conversation_title(runs.runs, titles),
        "separator": SEPARATOR,
        "history": history,
        "layout": layout,
        "labels": shortened(timeline.names_on(layout, history), MAX_NAME),
        "max_flagged": timeline.MAX_FLAGGED,
        "before": before,
        "until": until,
        "page_size": timeline.PAGE_SIZE,
        "graph": graph.build(connection, records),
    }


def _conversation_title(runs: list[RunRecord], titles: Titles) -> str | None:
    """Return the title with which those of all the top-level runs begin."""
    found = {title.partition(SEPARATOR)[0] for run in runs if not run.parent and (title := titles.get(run.key))}
    return found.pop() if len(found) == 1 else None
