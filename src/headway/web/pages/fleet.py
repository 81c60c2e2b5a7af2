"""The fleet page: the runs that need a person, followed by all the others."""

from typing import Annotated, get_args

import sqlalchemy as sa
from litestar import get
from litestar.di import NamedDependency
from litestar.params import FromQuery, QueryParameter
from msgspec.structs import replace

from headway.engine.titles import Titles
from headway.model.parsing import quoted
from headway.model.records import FOLLOW_UPS
from headway.model.verdicts import State
from headway.runtimes.capabilities import HasHooks
from headway.runtimes.registry import load_runtimes
from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage import fleet, key_value
from headway.storage.fleet import Section
from headway.storage.search import ASKING, FleetFilter
from headway.web.access import reader_of
from headway.web.bodies import AnyRequest, http_error
from headway.web.pages import rendering, rows
from headway.web.pages.offers import offer_for

MAX_SEARCH_WORDS = 16
MAX_PAGE = 10_000

_CHOICES: dict[str, tuple[str, ...]] = {"state": (ASKING, *get_args(State)), "follow_up": FOLLOW_UPS}


@get("/", include_in_schema=False)
async def fleet_page(
    request: AnyRequest,
    monitor: NamedDependency[Monitor],
    titles: NamedDependency[Titles],
    q: FromQuery[str] = "",
    run_state: Annotated[str, QueryParameter(name="state")] = "",
    follow_up: FromQuery[str] = "",
    runtime: FromQuery[str] = "",
    project: FromQuery[str] = "",
    task: FromQuery[str] = "",
    only: FromQuery[Section | None] = None,
    page: Annotated[int, QueryParameter(ge=1, le=MAX_PAGE)] = 1,
) -> rendering.Html:
    labels = {"state": run_state, "follow_up": follow_up, "runtime": runtime, "project": project, "task": task}
    for name, values in _CHOICES.items():
        if labels[name] not in ("", *values):
            raise http_error(400, f"`{name}` cannot be {quoted(labels[name])}; it is one of {', '.join(values)}")
    # People put a phrase in quotes, and phones curl them.
    words = [bare for word in q.split() if (bare := word.strip('"\u201c\u201d'))]
    if len(words) > MAX_SEARCH_WORDS:
        words = sorted(words, key=len)[-MAX_SEARCH_WORDS:]
    page = page if only else 1
    context = await monitor.query(_load, only, FleetFilter(words=words, titles={}, **labels), titles, page)
    filters = {name: value for name, value in {"q": q.strip(), **labels}.items() if value}
    context |= {"filters": filters, "only": only, "page": page, "address": str(request.base_url).rstrip("/")}
    context["offer"] = await offer_for(request, monitor)
    return await rendering.page(monitor, "fleet.html", titles=titles, reader=await reader_of(request), **context)


def _load(
    connection: sa.Connection, only: Section | None, wanted: FleetFilter, titles: Titles, page: int
) -> dict[str, object]:
    revision, now = key_value.read_counter(connection, "revision"), clock.now()
    groups = rows.groups(connection, only, replace(wanted, titles=titles.all()) if wanted.words else wanted, now, page)
    is_empty = fleet.is_empty(connection)
    runtimes = load_runtimes()[0] if is_empty else []
    return {
        "revision": revision,
        "groups": {group.section: group for group in groups},
        "still_stuck": fleet.count_stuck_though_dismissed(connection, now),
        "is_search": wanted.is_search,
        "choices": _CHOICES | fleet.choices(connection),
        "is_empty": is_empty,
        "log_runtimes": [runtime.name for runtime in runtimes if runtime.folders()],
        "hook_runtimes": [runtime for runtime in runtimes if isinstance(runtime, HasHooks)],
    }
