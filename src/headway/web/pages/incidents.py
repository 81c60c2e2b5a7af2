"""The list of incidents, and the page of one incident."""

from typing import Annotated

import sqlalchemy as sa
from litestar import get
from litestar.di import NamedDependency
from litestar.params import PathParameter, QueryParameter

from headway.engine.titles import Titles
from headway.incidents import repository
from headway.incidents.model import ACTIVE
from headway.model.verdicts import ENDED
from headway.recovery import repository as recoveries
from headway.recovery.actions import facts
from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage import fleet, key_value
from headway.web.access import reader_of
from headway.web.bodies import AnyRequest
from headway.web.pages import graph, rendering

PAGE_SIZE = 50

_Cursor = Annotated[int | None, QueryParameter(ge=0, lt=2**62)]


@get("/incidents", include_in_schema=False)
async def incidents_page(
    monitor: NamedDependency[Monitor],
    titles: NamedDependency[Titles],
    open_before: _Cursor = None,
    closed_before: _Cursor = None,
) -> rendering.Html:
    active = await monitor.query(repository.find_incidents, active=True, limit=PAGE_SIZE + 1, before=open_before)
    closed = await monitor.query(repository.find_incidents, active=False, limit=PAGE_SIZE + 1, before=closed_before)
    proposals = await monitor.query(recoveries.proposals, [each.id for each in active])
    context = {"active": active, "closed": closed, "proposals": proposals, "page_size": PAGE_SIZE}
    return await rendering.page(monitor, "incidents.html", titles=titles, **context)


@get("/incidents/{id:int}", include_in_schema=False)
async def incident_page(
    request: AnyRequest,
    monitor: NamedDependency[Monitor],
    titles: NamedDependency[Titles],
    id: Annotated[int, PathParameter(ge=0, lt=2**62)],
) -> rendering.Html:
    if context := await monitor.query(_load, id):
        return await rendering.page(monitor, "incident.html", titles=titles, reader=await reader_of(request), **context)
    return await rendering.not_found(monitor, f"incident {id}")


def _load(connection: sa.Connection, id: int) -> dict[str, object] | None:
    revision = key_value.read_counter(connection, "revision")
    if not (incident := repository.get_incident(connection, id)):
        return None
    # A run that is still open must not drop out of sight behind later ones that have ended.
    members = sorted(incident.runs, key=lambda each: (each.status in ACTIVE, each.state not in ENDED))[-PAGE_SIZE:]
    operations = fleet.judged_together(connection, [incident.operation]) if incident.status == "open" else []
    proposals = recoveries.find_recoveries(connection, incident=id, limit=PAGE_SIZE)
    return {
        "incident": incident,
        "revision": revision,
        "members": members,
        "recoveries": [(each, facts(each)) for each in proposals],
        "runs": fleet.named_runs(connection, [(each.operation, each.run) for each in members], clock.now()),
        "graph": graph.build(connection, operations[0]) if operations else None,
    }
