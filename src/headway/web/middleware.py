"""Refuse requests from other sites before they are routed."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit

import msgspec
from litestar.datastructures import Headers
from litestar.enums import ScopeType
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost" or host.endswith(".localhost")


def check_origin(app: ASGIApp, *, loopback_only: bool) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == ScopeType.HTTP:
            # Route on the encoded path, since a run's id may hold a slash. Handlers decode the names in it.
            scope["path"] = scope["raw_path"].partition(b"?")[0].decode("latin-1")
            if cause := _why_refused(Headers.from_scope(scope), loopback_only):
                body = msgspec.json.encode({"status_code": 403, "detail": cause})
                reply = ASGIResponse(body=body, status_code=403, media_type="application/json")
                return await reply(scope, receive, send)
        return await app(scope, receive, send)

    return handle


def _why_refused(headers: Headers, loopback_only: bool) -> str | None:
    """Check Host and Origin: a web page can make a browser call a local port, directly or by DNS rebinding."""
    host, origin = headers.get("host", "localhost"), headers.get("origin")
    try:
        address = urlsplit(f"//{host}")
        if address.port == 0:
            raise ValueError
        if loopback_only and not is_loopback(address.hostname or ""):
            return "this server answers only to localhost and loopback addresses; behind a proxy, use --require-token"
        # A page cannot add headers to a cross-site request, so X-Forwarded-Host can be trusted here.
        if origin and urlsplit(origin).netloc not in (host, headers.get("x-forwarded-host")):
            return "requests from other sites' pages are refused"
        return None
    except ValueError:
        return "the Host or Origin header is malformed"
