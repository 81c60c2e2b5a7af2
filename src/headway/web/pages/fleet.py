"""The fleet page: the runs that need a person, followed by all the others."""

from typing import Annotated, Literal, get_args

import sqlalchemy as sa
from litestar import get
from litestar.di import NamedDependency
from litestar.params import FromQuery, QueryParameter

from headway.engine.titles import Titles
from headway.model.records import FOLLOW_UPS, FollowUp
from headway.model.verdicts import State
from headway.runtimes.capabilities import HasHooks
from headway.runtimes.registry import load_runtimes
from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage import fleet
from headway.storage.fleet import FleetFilter, Section
from headway.web.bodies import AnyRequest
from headway.web.pages import rendering, rows
from headway.web.pages.incidents import open_incidents

MAX_SEARCH_WORDS = 8
MAX_TITLES_FOUND = 1000
MAX_PAGE = 10_000


@get("/", include_in_schema=False)
async def fleet_page(
    request: AnyRequest,
    monitor: NamedDependency[Monitor],
    titles: NamedDependency[Titles],
    q: FromQuery[str] = "",
    run_state: Annotated[Literal[State, ""], QueryParameter(name="state")] = "",
    follow_up: FromQuery[Literal[FollowUp, ""]] = "",
    runtime: FromQuery[str] = "",
    project: FromQuery[str] = "",
    task: FromQuery[str] = "",
    only: FromQuery[Section | None] = None,
    page: Annotated[int, QueryParameter(ge=1, le=MAX_PAGE)] = 1,
) -> rendering.Html:
    labels = {"state": run_state, "follow_up": follow_up, "runtime": runtime, "project": project, "task": task}
    words = q.split()[:MAX_SEARCH_WORDS]
    wanted = FleetFilter(
        words=words, titled={word: titles.containing(word, MAX_TITLES_FOUND) for word in words}, **labels
    )
    page = page if only else 1
    context = await monitor.query(_load, only, wanted, page)
    filters = {name: value for name, value in {"q": q.strip(), **labels}.items() if value}
    context |= {"filters": filters, "only": only, "page": page, "address": str(request.base_url).rstrip("/")}
    return await rendering.page(monitor, "fleet.html", titles=titles, **context)


def _load(connection: sa.Connection, only: Section | None, wanted: FleetFilter, page: int) -> dict[str, object]:
    groups = rows.groups(connection, only, wanted, clock.now(), page)
    leads = [row.lead for group in groups for row in group.rows if row.lead.attention]
    is_empty = fleet.is_empty(connection)
    runtimes = load_runtimes()[0] if is_empty else []
    return {
        "incidents": open_incidents(connection, leads),
        "groups": {group.section: group for group in groups},
        "choices": {"state": get_args(State), "follow_up": FOLLOW_UPS, **fleet.choices(connection)},
        "is_empty": is_empty,
        "log_runtimes": [runtime.name for runtime in runtimes if runtime.folders()],
        "hook_runtimes": [runtime for runtime in runtimes if isinstance(runtime, HasHooks)],
    }
