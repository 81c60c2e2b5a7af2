"""Put the routes and the monitor together."""

import logging
from importlib.metadata import version
from urllib.parse import urlencode

from litestar import Litestar, Response, Router
from litestar.datastructures import State
from litestar.di import Provide
from litestar.exceptions import HTTPException
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin
from litestar.types import ASGIApp

from headway.server.app import App
from headway.server.ingest import release_frames
from headway.storage.database import StoreUnavailable
from headway.web.access import LEVEL, READ, admit
from headway.web.authenticator import Authenticator
from headway.web.bodies import AnyRequest
from headway.web.middleware import guarded
from headway.web.routes import ROUTES

_log = logging.getLogger(__name__)


def create_app(app: App, *, require_token: bool = False) -> ASGIApp:
    return guarded(routed_app(app, require_token=require_token), loopback_only=not require_token)


def routed_app(app: App, *, require_token: bool) -> Litestar:
    monitor = app.monitor
    return Litestar(
        ROUTES,
        guards=[admit],
        state=State({"monitor": monitor, "keyring": Authenticator(monitor, require_token=require_token)}),
        dependencies={
            "monitor": Provide(lambda: monitor, sync_to_thread=False),
            "app": Provide(lambda: app, sync_to_thread=False),
            "incidents": Provide(lambda: app.incidents, sync_to_thread=False),
        },
        lifespan=[lambda _: monitor.running(app.jobs)],
        exception_handlers={Exception: _error_reply},
        logging_config=None,
        openapi_config=OpenAPIConfig(
            "Headway",
            version("headway"),
            openapi_router=Router("/api/v1", route_handlers=[], opt={LEVEL: READ}, include_in_schema=False),
            use_handler_docstrings=True,
            render_plugins=[JsonRenderPlugin()],
        ),
    )


def _error_reply(request: AnyRequest, error: Exception) -> Response[dict[str, object]]:
    headers: dict[str, str] | None = {"Retry-After": "1"}
    if isinstance(error, HTTPException):
        status, detail, headers = error.status_code, error.detail, error.headers
        if status == 401 and request.method == "GET" and "text/html" in request.headers.get("accept", ""):
            query = request.scope["query_string"].decode("latin-1")
            asked = request.scope["raw_path"].decode("latin-1").partition("?")[0] + (query and f"?{query}")
            status, headers = 303, {"Location": f"/login?{urlencode({'next': asked})}"}
        elif isinstance(error.extra, list):
            detail = "; ".join(f"`{each.get('key')}`: {each.get('message')}" for each in error.extra)
    elif isinstance(error, StoreUnavailable):
        status, detail = 503, f"the database cannot be used: {error}"
    else:
        _log.error("A request failed", exc_info=error)
        status, detail, headers = 500, "Headway failed on this request; its log says where", None
    release_frames(error)
    return Response({"status_code": status, "detail": detail}, status_code=status, headers=headers)
