"""Incidents, and what a person can say of one."""

from datetime import timedelta
from typing import Annotated

from litestar import get, post
from litestar.di import NamedDependency
from litestar.params import FromQuery, PathParameter, QueryParameter
from msgspec import Struct

from headway.incidents import repository
from headway.incidents.grouping import Incidents
from headway.incidents.model import Incident
from headway.model.parsing import duration
from headway.model.time import as_datetime
from headway.server import clock
from headway.server.monitor import Monitor
from headway.web.api.runs import MAX_PAGE, dismiss
from headway.web.bodies import refusal

LONGEST_SNOOZE_S = 30 * 86400.0

_Id = Annotated[int, PathParameter(ge=0, lt=2**62)]


class IncidentPage(Struct, frozen=True):
    incidents: list[Incident]
    next: str | None


@get("/api/v1/incidents", summary="List incidents, the newest first")
async def list_incidents(
    monitor: NamedDependency[Monitor],
    active: FromQuery[bool | None] = None,
    operation: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=MAX_PAGE)] = 100,
    cursor: Annotated[int | None, QueryParameter(ge=0, lt=2**62)] = None,
) -> IncidentPage:
    found = await monitor.query(
        repository.find_incidents, active=active, operation=operation, limit=limit + 1, before=cursor
    )
    return IncidentPage(found[:limit], str(found[limit - 1].id) if len(found) > limit else None)


@get("/api/v1/incidents/{id:int}", summary="One incident")
async def get_incident(monitor: NamedDependency[Monitor], id: _Id) -> Incident:
    return _found(await monitor.query(repository.get_incident, id), id)


@post("/api/v1/incidents/{id:int}/acknowledge", status_code=200, summary="Stop its alerts, but for its resolution")
async def acknowledge(monitor: NamedDependency[Monitor], incidents: NamedDependency[Incidents], id: _Id) -> Incident:
    return _active(await monitor.write(incidents.amend, id, acknowledged_at=as_datetime(clock.now())), id)


@post("/api/v1/incidents/{id:int}/snooze", status_code=200, summary="Hold its alerts, and remind if it is still open")
async def snooze(
    monitor: NamedDependency[Monitor],
    incidents: NamedDependency[Incidents],
    id: _Id,
    length: Annotated[str, QueryParameter(name="for")] = "1h",
) -> Incident:
    try:
        until = as_datetime(clock.now()) + timedelta(seconds=min(duration(length), LONGEST_SNOOZE_S))
    except ValueError as error:
        raise refusal(400, f"`for`: {error}") from None
    return _active(await monitor.write(incidents.amend, id, snoozed_until=until, acknowledged_at=None), id)


@post("/api/v1/incidents/{id:int}/dismiss", status_code=200, summary="Close it, and take its runs out of attention")
async def dismiss_incident(
    monitor: NamedDependency[Monitor], incidents: NamedDependency[Incidents], id: _Id
) -> Incident:
    incident = _active(await monitor.query(repository.get_incident, id), id)
    closed = await monitor.write(incidents.dismiss, id, clock.now())
    await dismiss(monitor, [(run.operation, run.run) for run in incident.runs if run.status == "open"])
    return _found(closed, id)


def _found(incident: Incident | None, id: int) -> Incident:
    if incident is None:
        raise refusal(404, f"there is no incident {id}")
    return incident


def _active(incident: Incident | None, id: int) -> Incident:
    if not (incident := _found(incident, id)).is_active:
        raise refusal(409, f"incident {id} is already {incident.status}")
    return incident
