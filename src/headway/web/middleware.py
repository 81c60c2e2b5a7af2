"""What happens to a request before it is routed."""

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


def guarded(app: ASGIApp, *, loopback_only: bool) -> ASGIApp:
    async def handle(scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == ScopeType.HTTP:
            # A run's id may hold a slash, which would split the path if it were decoded before routing.
            scope["path"] = scope["raw_path"].partition(b"?")[0].decode("latin-1")
            if cause := _foreign(Headers.from_scope(scope), loopback_only):
                body = msgspec.json.encode({"status_code": 403, "detail": cause})
                return await ASGIResponse(body=body, status_code=403, media_type="application/json")(
                    scope, receive, send
                )
        return await app(scope, receive, send)

    return handle


def _foreign(headers: Headers, loopback_only: bool) -> str | None:
    """A web page can make its reader's browser call a local port: directly, or under a name of its own."""
    host, origin = headers.get("host", "localhost"), headers.get("origin")
    try:
        address = urlsplit(f"//{host}")
        if address.port == 0:
            raise ValueError
        if loopback_only and not is_loopback(address.hostname or ""):
            return "this server answers only to localhost and loopback addresses; behind a proxy, use --require-token"
        # No page can add a header to a request for another site, so a proxy's word for the host can be taken.
        if origin and urlsplit(origin).netloc not in (host, headers.get("x-forwarded-host")):
            return "requests from other sites' pages are refused"
        return None
    except ValueError:
        return "the Host or Origin header is malformed"
