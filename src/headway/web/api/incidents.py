"""Routes that list, acknowledge and snooze incidents."""

from datetime import timedelta
from typing import Annotated

from litestar import get, post
from litestar.di import NamedDependency
from litestar.params import FromQuery, QueryParameter
from msgspec import Struct

from headway.incidents import repository
from headway.incidents.model import Incident
from headway.model.parsing import duration
from headway.model.time import as_datetime
from headway.server import clock
from headway.server.app import App
from headway.server.monitor import Monitor
from headway.web.api import Cursor, Id, Limit, paged
from headway.web.bodies import http_error

MAX_SNOOZE_S = 30 * 86400.0


class IncidentPage(Struct, frozen=True):
    incidents: list[Incident]
    next: str | None


@get("/api/v1/incidents", summary="List incidents, the newest first")
async def list_incidents(
    monitor: NamedDependency[Monitor],
    active: FromQuery[bool | None] = None,
    operation: FromQuery[str | None] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> IncidentPage:
    listed = await monitor.query(
        repository.find_incidents, active=active, operation=operation, limit=limit + 1, before=cursor
    )
    return IncidentPage(*paged(listed, limit))


@get("/api/v1/incidents/{id:int}", summary="Get an incident")
async def get_incident(monitor: NamedDependency[Monitor], id: Id) -> Incident:
    return found(await monitor.query(repository.get_incident, id), id)


@post("/api/v1/incidents/{id:int}/acknowledge", status_code=200, summary="Stop alerts until it is resolved")
async def acknowledge(app: NamedDependency[App], id: Id) -> Incident:
    return still_active(await app.monitor.write(app.incidents.amend, id, acknowledged_at=as_datetime(clock.now())), id)


@post("/api/v1/incidents/{id:int}/snooze", status_code=200, summary="Pause alerts, then remind if it is still open")
async def snooze(
    app: NamedDependency[App], id: Id, length: Annotated[str, QueryParameter(name="for")] = "1h"
) -> Incident:
    try:
        until = as_datetime(clock.now()) + timedelta(seconds=min(duration(length), MAX_SNOOZE_S))
    except ValueError as error:
        raise http_error(400, f"`for`: {error}") from None
    return still_active(await app.monitor.write(app.incidents.amend, id, snoozed_until=until, acknowledged_at=None), id)


def found(incident: Incident | None, id: int) -> Incident:
    if incident is None:
        raise http_error(404, f"there is no incident {id}")
    return incident


def still_active(incident: Incident | None, id: int) -> Incident:
    if not (incident := found(incident, id)).is_active:
        raise http_error(409, f"incident {id} is already {incident.status}")
    return incident
