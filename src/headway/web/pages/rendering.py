"""Render a template as an HTML response."""

import asyncio
from collections.abc import Callable
from functools import cache
from typing import TYPE_CHECKING

from litestar import Response

from headway.engine.explain import printable
from headway.engine.titles import Titles
from headway.model.time import as_datetime
from headway.server import clock
from headway.server.monitor import Monitor
from headway.web.pages import formatting

if TYPE_CHECKING:
    from jinja2 import Environment

DEMO_MARKER = "demo"
"""If the data folder has a file of this name, every page says that it is a demo."""
COMPILE_AFTER_S = 10.0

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
        shared = {"now": as_datetime(clock.now()), "is_demo": is_demo, "fault": monitor.store_fault, "titles": Titles()}
        return _environment().get_template(template).render(shared | context)

    return Response(await asyncio.to_thread(render), status_code=status, media_type="text/html", headers=_HEADERS)


async def not_found(monitor: Monitor, what: str) -> Html:
    return await page(monitor, "not_found.html", 404, what=what)


def error_page(status: int, detail: str) -> Html:
    """Explain an error to a browser. Its caller may not be logged in, so the page says nothing of the server."""
    shared = {"now": as_datetime(clock.now()), "is_demo": False, "fault": None}
    text = _environment().get_template("error.html").render(shared, status=status, detail=detail)
    return Response(text, status_code=status, media_type="text/html", headers=_HEADERS)


async def compile_templates(is_busy: Callable[[], bool]) -> None:
    """Compile every template once the server has settled, since that takes as long as answering a page."""
    await asyncio.sleep(COMPILE_AFTER_S)
    while is_busy():
        await asyncio.sleep(COMPILE_AFTER_S)
    await asyncio.to_thread(lambda: list(map(_environment().get_template, _environment().list_templates())))


@cache
def _environment() -> "Environment":
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        finalize=_escape_controls,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.filters |= formatting.FILTERS
    environment.globals |= formatting.GLOBALS
    return environment


def _escape_controls(value: object) -> object:
    # Markup and Lines are subclasses of str, and have been through this.
    return printable(value) if type(value) is str else value
