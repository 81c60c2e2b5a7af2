"""The fleet page: who needs a person, and what everyone else is doing."""

from typing import Annotated, Literal, get_args

import sqlalchemy as sa
from litestar import get
from litestar.di import NamedDependency
from litestar.params import FromQuery, QueryParameter

from headway.model.verdicts import State
from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage import fleet
from headway.storage.fleet import Section, Wanted
from headway.web.bodies import AnyRequest
from headway.web.pages import rendering, rows
from headway.web.pages.incidents import incident_of

WORDS_SEARCHED = 8
LAST_PAGE = 10_000


@get("/", include_in_schema=False)
async def fleet_page(
    request: AnyRequest,
    monitor: NamedDependency[Monitor],
    q: FromQuery[str] = "",
    run_state: Annotated[Literal[State, ""], QueryParameter(name="state")] = "",
    runtime: FromQuery[str] = "",
    project: FromQuery[str] = "",
    task: FromQuery[str] = "",
    only: FromQuery[Section | None] = None,
    page: Annotated[int, QueryParameter(ge=1, le=LAST_PAGE)] = 1,
) -> rendering.Html:
    labels = {"state": run_state, "runtime": runtime, "project": project, "task": task}
    wanted = Wanted(words=q.split()[:WORDS_SEARCHED], **labels)
    page = page if only else 1
    found = await monitor.query(_read, only, wanted, page)
    filters = {name: value for name, value in {"q": q.strip(), **labels}.items() if value}
    address = str(request.base_url).rstrip("/")
    return await rendering.page(monitor, "fleet.html", **found, filters=filters, only=only, page=page, address=address)


def _read(connection: sa.Connection, only: Section | None, wanted: Wanted, page: int) -> dict[str, object]:
    groups = rows.groups(connection, only, wanted, clock.now(), page)
    leads = [row.lead for group in groups for row in group.rows if row.lead.attention]
    return {
        "incidents": incident_of(connection, leads),
        "groups": {group.section: group for group in groups},
        "choices": {"state": get_args(State), **fleet.choices(connection)},
        "is_empty": fleet.is_empty(connection),
    }
