"""Routes that dismiss runs and incidents, and undo that."""

from typing import Annotated

from litestar import post
from litestar.di import NamedDependency
from litestar.params import FromPath, FromQuery, QueryParameter
from msgspec import Meta, Struct

from headway.engine.titles import Titles
from headway.incidents import repository
from headway.incidents.dismissal import Done, HasChanged, dismiss, dismiss_whole, undo
from headway.incidents.model import Incident
from headway.model.events import Name
from headway.model.records import Dismissals, RunRecord
from headway.server import clock
from headway.server.app import App
from headway.server.monitor import Monitor
from headway.storage import fleet
from headway.web.access import reader_of
from headway.web.api import Id
from headway.web.api.incidents import found, still_active
from headway.web.api.runs import one_run
from headway.web.bodies import AnyRequest, http_error, read_json

MAX_RETURNED = 100

_Number = Annotated[int, Meta(ge=0, lt=2**62)]


class DismissRequest(Struct, frozen=True, forbid_unknown_fields=True):
    runs: list[tuple[Name, Name]]
    """Pairs of an operation and a run id."""
    groups: bool = False
    revision: _Number | None = None


class UndismissRequest(Struct, frozen=True, forbid_unknown_fields=True):
    id: Annotated[int, Meta(ge=1, lt=2**62)] | None = None
    runs: Annotated[list[tuple[Name, Name]], Meta(min_length=1)] | None = None


@post("/api/v1/dismiss", status_code=200, summary="Dismiss several runs at once")
async def dismiss_runs(
    request: AnyRequest, monitor: NamedDependency[Monitor], titles: NamedDependency[Titles]
) -> Dismissals:
    """`groups` adds the runs of their groups. With a `revision`, nothing that changed after it is dismissed."""
    asked, by = await read_json(request, DismissRequest), (await reader_of(request)).name
    try:
        done = await monitor.pipeline.call(
            lambda each, now: dismiss(each, asked.runs, by, now, seen=asked.revision, with_groups=asked.groups)
        )
    except HasChanged as cause:
        raise http_error(409, str(cause)) from None
    return await _reply(monitor, titles, done)


@post("/api/v1/undismiss", status_code=200, summary="Undo a dismissal")
async def undismiss_runs(
    request: AnyRequest, monitor: NamedDependency[Monitor], titles: NamedDependency[Titles]
) -> Dismissals:
    """The body has a dismissal's `id`, or `runs`. With neither, the latest dismissal is undone."""
    asked, by = await read_json(request, UndismissRequest), (await reader_of(request)).name
    if asked.id and asked.runs:
        raise http_error(400, "give either `id` or `runs`")
    done = await monitor.pipeline.call(lambda each, now: undo(each, by, now, id=asked.id, keys=asked.runs or ()))
    return await _reply(monitor, titles, done)


async def _reply(monitor: Monitor, titles: Titles, done: Done) -> Dismissals:
    keys = done.runs[:MAX_RETURNED]
    runs = await monitor.query(fleet.named_runs, keys, clock.now())
    return Dismissals(done.id, len(done.runs), [titles.add_to(runs[key]) for key in keys if key in runs])


@post("/api/v1/runs/{run:str}/dismiss", status_code=200, summary="Take a run out of attention, and clear its follow-up")
async def dismiss_run(
    request: AnyRequest,
    monitor: NamedDependency[Monitor],
    titles: NamedDependency[Titles],
    run: FromPath[str],
    operation: FromQuery[str | None] = None,
) -> RunRecord:
    """The run keeps its verdict, and needs attention again if new evidence changes that."""
    key, by = (await one_run(monitor, run, operation)).key, (await reader_of(request)).name
    await monitor.pipeline.call(lambda pipeline, now: dismiss(pipeline, [key], by, now))
    return titles.add_to(await one_run(monitor, run, key[0]))


@post("/api/v1/incidents/{id:int}/dismiss", status_code=200, summary="Close an incident, and dismiss its runs")
async def dismiss_incident(
    request: AnyRequest,
    app: NamedDependency[App],
    id: Id,
    revision: Annotated[int | None, QueryParameter(ge=0, lt=2**62)] = None,
) -> Incident:
    """With a `revision`, runs that changed after it stay, and so does the incident."""
    monitor, by = app.monitor, (await reader_of(request)).name
    still_active(await monitor.query(repository.get_incident, id), id)
    await monitor.pipeline.call(lambda each, now: dismiss_whole(each, app.incidents, id, by, now, revision))
    return found(await monitor.query(repository.get_incident, id), id)
