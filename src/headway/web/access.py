"""Refuse requests from other sites, authenticate the rest, and decide who may use which route.

`app.py` registers each route with the least level that it needs. A route without a level is refused to everyone.
A handler gets its caller from `principal_of`, and calls `is_writer_of` before it gives a writer anything about a run.
Add each new route to the table in tests/web/test_access.py.
"""

import asyncio
import os
import time
from contextlib import suppress
from hmac import compare_digest
from ipaddress import ip_address
from math import inf
from typing import Any, Literal, NamedTuple
from urllib.parse import urlsplit

import msgspec
from litestar.connection import ASGIConnection
from litestar.datastructures import Headers
from litestar.enums import ScopeType
from litestar.exceptions import HTTPException
from litestar.handlers import BaseRouteHandler
from litestar.response.base import ASGIResponse
from litestar.types import ASGIApp, Receive, Scope, Send

from headway.auth import ownership, peer, tokens
from headway.auth.guests import guest_name
from headway.auth.tokens import (
    LOCAL,
    LOCAL_OPERATOR,
    LOCAL_VERIFIER,
    LOCAL_WRITER,
    OWN_ACCOUNT,
    LoginSession,
    Principal,
    Principals,
    Role,
    digest_of,
)
from headway.client import credentials
from headway.engine.titles import Titles
from headway.model.events import RunKey
from headway.server import clock
from headway.server.monitor import Monitor
from headway.web.bodies import http_error

Connection = ASGIConnection[Any, Any, Any, Any]


class Level(NamedTuple):
    roles: tuple[Role, ...]
    without_token: Literal["any account", "own account", "nobody"]
    """Who needs no token on loopback, unless the server requires one."""


ANYONE = Level((), "any account")
SEND = Level(("writer", "verifier"), "any account")
COUNT = Level(("viewer", "operator"), "any account")
READ = Level(("viewer", "operator"), "own account")
TRIAGE = Level(("operator",), "own account")
LOG_IN = Level(("viewer", "operator"), "nobody")
VERIFY = Level(("verifier", "operator"), "nobody")
APPROVE = Level(("operator",), "nobody")


class Reader(NamedTuple):
    """The person behind a request, as the pages and the record of an action show them."""

    name: str
    logged_in_as: str | None
    may_act: bool
    """They get buttons. An approval may still lead through the login."""


LEVEL = "level"
CSRF_HEADER = "X-CSRF-Token"

_PROXY_HEADERS = frozenset(
    [b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip", b"via"]
)

TOKENS_CACHED_FOR_S = 2.0
"""How long tokens are cached, and so how long a revoked one may still work on a replica."""
CONNECTIONS_CACHED = 1000


class Authenticator:
    def __init__(self, monitor: Monitor, *, require_token: bool) -> None:
        """Write this host's credentials to the data folder. Raise OSError if that fails."""
        self.require_token = require_token
        self._monitor = monitor
        self._principals, self._read_at = Principals(), -inf
        self._lock = asyncio.Lock()
        self._local: dict[str, Principal] = {}
        self._accounts: dict[int, tuple[object, Principal]] = {}
        # New at each start: after a crash, a command may have sent the old ones to whatever took over the port.
        for role, caller in (("operator", LOCAL_OPERATOR), ("verifier", LOCAL_VERIFIER), ("writer", LOCAL_WRITER)):
            credentials.store_token(str(monitor.data), role, secret := tokens.new_secret())
            self._local[digest_of(secret)] = caller

    async def principals(self, *, within_s: float = TOKENS_CACHED_FOR_S) -> Principals:
        since = time.monotonic() - within_s
        if self._read_at < since:
            async with self._lock:
                if self._read_at < since:
                    began = time.monotonic()
                    self._principals, self._read_at = Principals(await self._monitor.query(tokens.list_tokens)), began
        return self._principals

    async def by_token(self, secret: str) -> Principal | None:
        digest = digest_of(secret)
        known = self._local.get(digest) or (await self.principals()).by_digest.get(digest)
        if known or not credentials.id_of(secret):
            return known
        # Bypass the cache, so that a new token works at once.
        return (await self.principals(within_s=0)).by_digest.get(digest)

    async def by_account(self, request: Connection) -> Principal | None:
        """Return the principal of the account that connected, if that is on this host and needs no token."""
        client, server = request.scope["client"], request.scope["server"]
        if self.require_token or not (client and server and server[1] and _is_local(request)):
            return None
        # Uvicorn gives all of a connection's requests one address object. An equal one may be another account's.
        if cached := self._accounts.get(id(client)):
            return cached[1]
        try:
            uid = await asyncio.to_thread(peer.account_of, client, (server[0], server[1]))
        except peer.Disconnected:
            return None
        account = OWN_ACCOUNT if uid == os.geteuid() else Principal(guest_name(uid), LOCAL_WRITER.roles)
        self._accounts[id(client)] = client, account
        if len(self._accounts) > CONNECTIONS_CACHED:
            del self._accounts[next(iter(self._accounts))]
        return account

    async def by_session(self, session: LoginSession) -> Principal | None:
        """Return the principal that opened a session, or None if its token has been revoked."""
        if (id := session.token_id) is None:
            return LOCAL_OPERATOR
        return (await self.principals()).by_id.get(id) or (await self.principals(within_s=0)).by_id.get(id)


def needs(level: Level, *handlers: Any) -> tuple[Any, ...]:
    for handler in handlers:
        handler.opt[LEVEL] = level
    return handlers


def principal_of(request: Connection) -> Principal:
    caller: Principal = request.user
    return caller


async def reader_of(request: Connection) -> Reader:
    """Return who is asking. The server's own account needs no login, but goes by it if it has one."""
    caller = principal_of(request)
    if caller is OWN_ACCOUNT:
        with suppress(HTTPException):
            caller = await _by_cookie(request, authenticator_of(request))
    if caller is OWN_ACCOUNT:
        return Reader(f"{LOCAL} user", None, may_act=True)
    may_act = "operator" in caller.roles
    return Reader(caller.name, caller.name if may_act else f"{caller.name} (viewer)", may_act)


def authenticator_of(request: Connection) -> Authenticator:
    authenticator: Authenticator = request.app.state["authenticator"]
    return authenticator


async def visible_titles(request: Connection) -> Titles:
    """Return the titles that the caller may see: all for the server's own account, and none for anyone else."""
    monitor: Monitor = request.app.state["monitor"]
    return monitor.titles if await is_owner(request) else Titles()


async def is_owner(request: Connection) -> bool:
    """Return whether the caller is the server's own account, which may see titles and local paths."""
    monitor: Monitor = request.app.state["monitor"]
    # Replicas share their login sessions, so there a cookie does not show whose credential opened it.
    has_own_credential = principal_of(request) in (LOCAL_OPERATOR, LOCAL_VERIFIER) and (
        request.headers.get("authorization", "").strip().lower().startswith("bearer") or not monitor.database.is_shared
    )
    return has_own_credential or await authenticator_of(request).by_account(request) is OWN_ACCOUNT


async def is_writer_of(request: Connection, key: RunKey) -> bool:
    caller = principal_of(request)
    if "writer" not in caller.roles:
        return False
    return caller.name == (await request.app.state["monitor"].query(ownership.writer_of, *key) or LOCAL)


async def authorize(request: Connection, handler: BaseRouteHandler) -> None:
    """Refuse a caller that lacks the route's level. This guards every route, before the body is read."""
    level: Level | None = handler.opt.get(LEVEL)
    if level is None:
        raise http_error(403, "this route is open to nobody")
    if level == ANYONE:
        return
    authenticator = authenticator_of(request)
    scheme, _, secret = request.headers.get("authorization", "").strip().partition(" ")
    if scheme.lower() == "bearer":
        if not (caller := await authenticator.by_token(secret.strip())):
            raise unauthenticated("the token is unknown or revoked; `headway token list` shows those in force")
    else:
        account = None if level.without_token == "nobody" else await authenticator.by_account(request)
        if account is OWN_ACCOUNT or (account and level.without_token == "any account"):
            request.scope["user"] = account
            return
        caller = await _by_cookie(request, authenticator)
    if caller.roles.isdisjoint(level.roles):
        has = " and ".join(sorted(caller.roles))
        raise http_error(403, f"this needs the role {' or '.join(level.roles)}, and {caller.name!r} has {has}")
    request.scope["user"] = caller


async def is_still_authorized(request: Connection) -> bool:
    """Check the caller again during a streamed reply, since its token may have been revoked."""
    try:
        await authorize(request, request.route_handler)
    except HTTPException:
        return False
    return True


def unauthenticated(cause: str) -> HTTPException:
    return HTTPException(status_code=401, detail=cause, headers={"WWW-Authenticate": 'Bearer realm="Headway"'})


def cookie_name(request: Connection) -> str:
    """Return a name that includes the port. Cookies are kept by host, and two servers must not share one."""
    return f"headway_{urlsplit('//' + request.headers.get('host', '')).port or 0}"


async def _by_cookie(request: Connection, authenticator: Authenticator) -> Principal:
    cookie = request.cookies.get(cookie_name(request))
    session = await request.app.state["monitor"].query(tokens.find_session, cookie, clock.now()) if cookie else None
    if not (session and (caller := await authenticator.by_session(session))):
        raise unauthenticated("this needs a token: set HEADWAY_TOKEN, or for a browser run `headway login`")
    # The browser also sends the cookie to this host's other ports, such as an agent's development server. So the
    # cookie alone allows only reading. A change needs the CSRF token too, which is kept for this port alone.
    is_reading = request.scope.get("method") in ("GET", "HEAD")
    if not (is_reading or compare_digest(digest_of(request.headers.get(CSRF_HEADER, "")), session.csrf_digest or "")):
        raise http_error(403, f"the {CSRF_HEADER} header is missing or wrong; log in again with `headway login`")
    return caller


def _is_local(request: Connection) -> bool:
    client = request.scope["client"]
    is_forwarded = any(name in _PROXY_HEADERS for name, _ in request.scope["headers"])
    return client is not None and is_loopback(client[0]) and not is_forwarded


def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost" or host.endswith(".localhost")


def check_origin(app: ASGIApp, *, loopback_only: bool) -> ASGIApp:
    """Wrap an application, so that requests from other sites are refused before they are routed."""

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
