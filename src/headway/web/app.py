"""Build the ASGI application: every route with the access level that it needs, and the replies to errors."""

import logging
from functools import partial
from importlib.metadata import version
from urllib.parse import urlencode

from litestar import Litestar, Response, Router
from litestar.datastructures import State
from litestar.di import Provide
from litestar.exceptions import HTTPException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.types import ASGIApp, ControllerRouterHandler

from headway.engine.titles import Titles
from headway.server.app import App
from headway.server.ingest import release_frames
from headway.storage.database import StoreUnavailable
from headway.web import access
from headway.web.access import ANYONE, APPROVE, COUNT, LOG_IN, READ, SEND, TRIAGE, VERIFY, needs
from headway.web.api import dismissals, health, incidents, ingest, login, recoveries, report, runs
from headway.web.bodies import AnyRequest, plain_cause
from headway.web.pages import PAGES, STATIC_FILES, rendering
from headway.web.pages.rendering import compile_templates

_log = logging.getLogger(__name__)

ROUTES: list[ControllerRouterHandler] = [
    *needs(ANYONE, health.healthz, STATIC_FILES, login.login_page, login.log_in, login.log_out),
    *needs(SEND, ingest.add_events, ingest.export_traces, ingest.export_logs, ingest.export_metrics),
    *needs(SEND, ingest.report_host),
    *needs(READ, runs.list_runs, runs.get_run, runs.stream_changes, runs.get_operation, runs.get_timeline),
    *needs(READ, report.get_report),
    *needs(READ, incidents.list_incidents, incidents.get_incident),
    *needs(READ, health.get_stats, health.get_sources, *PAGES),
    *needs(COUNT, health.metrics),
    *needs(TRIAGE, incidents.acknowledge, incidents.snooze, dismissals.dismiss_incident),
    *needs(TRIAGE, dismissals.dismiss_run, dismissals.dismiss_runs, dismissals.undismiss_runs),
    *needs(READ, recoveries.list_recoveries, recoveries.get_recovery),
    *needs(SEND, recoveries.fetch_inbox, recoveries.acknowledge_message),
    *needs(APPROVE, recoveries.approve, recoveries.reject),
    *needs(LOG_IN, login.make_link),
    *needs(VERIFY, runs.verify_run),
]


def create_app(app: App, *, require_token: bool = False) -> ASGIApp:
    return access.check_origin(routed_app(app, require_token=require_token), loopback_only=not require_token)


def routed_app(app: App, *, require_token: bool) -> Litestar:
    monitor, authenticator = app.monitor, access.Authenticator(app.monitor, require_token=require_token)
    templates = partial(compile_templates, lambda: monitor.ingest.is_flooded)
    return Litestar(
        ROUTES,
        guards=[access.authorize],
        state=State({"monitor": monitor, "authenticator": authenticator}),
        dependencies={
            "monitor": Provide(lambda: monitor, sync_to_thread=False),
            "titles": Provide(_titles),
            "app": Provide(lambda: app, sync_to_thread=False),
        },
        lifespan=[lambda _: monitor.running(app.jobs | {"templates": templates})],
        exception_handlers={Exception: _error_reply},
        logging_config=None,
        openapi_config=OpenAPIConfig(
            "Headway",
            version("headway"),
            openapi_router=Router("/api/v1", route_handlers=[], opt={access.LEVEL: READ}, include_in_schema=False),
            use_handler_docstrings=True,
            render_plugins=[JsonRenderPlugin()],
        ),
    )


async def _titles(request: AnyRequest) -> Titles:
    return await access.visible_titles(request)


def _error_reply(request: AnyRequest, error: Exception) -> Response[dict[str, object]] | rendering.Html:
    is_browser = request.method == "GET" and "text/html" in request.headers.get("accept", "")
    headers: dict[str, str] | None = {"Retry-After": "1"}
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
        if status == 401 and is_browser:
            query = request.scope["query_string"].decode("latin-1")
            asked = request.scope["raw_path"].decode("latin-1").partition("?")[0] + (query and f"?{query}")
            status, headers = 303, {"Location": f"/login?{urlencode({'next': asked})}"}
        elif isinstance(error.extra, list):
            detail = "; ".join(plain_cause(f"{each.get('message')} - at `$.{each.get('key')}`") for each in error.extra)
    elif isinstance(error, StoreUnavailable):
        status, detail = 503, f"the database cannot be used: {error}"
    else:
        _log.error("A request failed", exc_info=error)
        status, detail, headers = 500, "Headway failed on this request; its log says where", None
    release_frames(error)
    if is_browser and status >= 400 and not request.scope["path"].startswith(("/api/", "/v1/")):
        return rendering.error_page(status, detail)
    return Response({"status_code": status, "detail": detail}, status_code=status, headers=headers)
