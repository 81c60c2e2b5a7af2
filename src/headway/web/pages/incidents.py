"""The list of incidents, and each one's page."""

from collections.abc import Iterable
from typing import Annotated

import sqlalchemy as sa
from litestar import get
from litestar.di import NamedDependency
from litestar.params import PathParameter, QueryParameter

from headway.incidents import repository
from headway.incidents.model import Incident
from headway.model.records import RunRecord
from headway.recovery import repository as recoveries
from headway.recovery.actions import facts
from headway.recovery.deadlock import RunKey
from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage import fleet
from headway.web.pages import graph, rendering

LISTED = 50

_Cursor = Annotated[int | None, QueryParameter(ge=0, lt=2**62)]


@get("/incidents", include_in_schema=False)
async def incidents_page(
    monitor: NamedDependency[Monitor], open_before: _Cursor = None, closed_before: _Cursor = None
) -> rendering.Html:
    active = await monitor.query(repository.find_incidents, active=True, limit=LISTED + 1, before=open_before)
    closed = await monitor.query(repository.find_incidents, active=False, limit=LISTED + 1, before=closed_before)
    return await rendering.page(monitor, "incidents.html", active=active, closed=closed, listed=LISTED)


@get("/incidents/{id:int}", include_in_schema=False)
async def incident_page(
    monitor: NamedDependency[Monitor], id: Annotated[int, PathParameter(ge=0, lt=2**62)]
) -> rendering.Html:
    if found := await monitor.query(_read, id):
        return await rendering.page(monitor, "incident.html", **found)
    return await rendering.not_found(monitor, f"incident {id}")


def _read(connection: sa.Connection, id: int) -> dict[str, object] | None:
    if not (incident := repository.get_incident(connection, id)):
        return None
    members = incident.runs[-LISTED:]
    operations = fleet.judged_together(connection, [incident.operation]) if incident.status == "open" else []
    return {
        "incident": incident,
        "members": members,
        "recoveries": [
            (each, facts(each)) for each in recoveries.find_recoveries(connection, incident=id, limit=LISTED)
        ],
        "runs": fleet.named_runs(connection, [(each.operation, each.run) for each in members], clock.now()),
        "graph": graph.read(connection, operations[0]) if operations else None,
    }


def incident_of(connection: sa.Connection, runs: Iterable[RunRecord]) -> dict[RunKey, Incident]:
    """By run, the incident that it is an open part of."""
    active = repository.active_among(connection, {run.operation for run in runs}, ())
    return {(run.operation, run.run): each for each in active for run in each.runs if run.status == "open"}
