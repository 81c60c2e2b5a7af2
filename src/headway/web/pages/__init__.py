"""The dashboard: pages that are rendered on the server, and that a small script keeps up to date."""

from pathlib import Path
from typing import Any

from litestar import Response, get
from litestar.di import NamedDependency
from litestar.static_files import create_static_files_router
from msgspec import Struct

from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage import key_value
from headway.web.access import reader_of
from headway.web.bodies import AnyRequest
from headway.web.pages import fleet, history, incidents, operation, run, schedules, sources


class Pulse(Struct, frozen=True):
    now: float
    revision: int
    fault: str | None
    """Why verdicts may be out of date although the server answers."""
    user: str | None
    """Who is logged in."""


@get("/pulse", include_in_schema=False)
async def pulse(request: AnyRequest, monitor: NamedDependency[Monitor]) -> Response[Pulse]:
    """Tell a page whether to refresh. Pages poll, because a browser allows only six open streams to one host."""
    revision = await monitor.query(key_value.read_counter, "revision")
    user = (await reader_of(request)).logged_in_as
    return Response(Pulse(clock.now(), revision, monitor.store_fault, user), headers={"Cache-Control": "no-store"})


def _add_headers(response: Any) -> Any:
    response.headers.update({"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"})
    return response


PAGES = [
    fleet.fleet_page,
    run.run_page,
    operation.operation_page,
    incidents.incidents_page,
    incidents.incident_page,
    history.history_page,
    schedules.schedules_page,
    sources.sources_page,
    pulse,
]
STATIC_FILES = create_static_files_router(
    "/static",
    [Path(__file__).with_name("static")],
    after_request=_add_headers,
    exception_handlers={500: lambda *_: Response(b"", status_code=404)},  # Litestar raises this for an overlong name.
)
