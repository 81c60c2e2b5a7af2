"""Turn a template into a reply."""

import asyncio
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING

from litestar import Response

from headway.engine.explain import counted, dollars, listing, printable, short_id, state_text
from headway.model.records import began
from headway.model.time import as_datetime, duration_text
from headway.server import clock
from headway.server.monitor import Monitor
from headway.web.pages import words

if TYPE_CHECKING:
    from jinja2 import Environment

DEMO_MARKER = "demo"
"""A file of this name in the data folder has every page say that its agents are not real."""

Html = Response[str]

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
        " form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


async def page(monitor: Monitor, template: str, status: int = 200, /, **context: object) -> Html:
    def render() -> str:
        is_demo = (monitor.data / DEMO_MARKER).exists()
        shared = {"now": as_datetime(clock.now()), "is_demo": is_demo, "fault": monitor.store_fault}
        return _environment().get_template(template).render(shared | context)

    return Response(await asyncio.to_thread(render), status_code=status, media_type="text/html", headers=_HEADERS)


async def not_found(monitor: Monitor, what: str) -> Html:
    return await page(monitor, "absent.html", 404, what=what)


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_as_text,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    filters = (counted, dollars, listing, short_id, words.clipped, words.look_of, words.look_text, began)
    environment.filters |= {function.__name__: function for function in filters}
    environment.filters |= {"duration": duration_text, "spaced": state_text, "ago": _ago, "number": "{:,}".format}
    links = (words.link, words.run_link, words.operation_link, words.dismiss_link, words.element_id, words.place_of)
    environment.globals |= {function.__name__: function for function in links}
    return environment


def _as_text(value: object) -> object:
    # Escaped markup is a subclass, and has been through here already.
    return printable(value) if type(value) is str else value


def _ago(at: datetime) -> str:
    return duration_text(abs(clock.now() - at.timestamp()))
