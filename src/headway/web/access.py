"""Who may use which route.

Every route is registered in `routes.py` under the least that it needs, and one that is not is refused to all:

    *needs(APPROVE, recoveries.approve, recoveries.reject),

    level     roles                 on loopback with no token
    ANYONE    none                  yes
    SEND      writer, verifier      yes, as a writer
    READ      viewer, operator      yes
    TRIAGE    operator              yes
    LOG_IN    viewer, operator      no
    VERIFY    verifier, operator    no
    APPROVE   operator              no

A handler that takes `request: AnyRequest` learns who is calling from `caller_of(request)`: its `name` is for the
record. `Remote` shows the local operator's credential by itself, and a page does so once `headway login` has let it
in. A route that gives a writer something about a run asks `await speaks_for(request, operation, run)` first.
Add each new route to the table in tests/web/test_access.py.
"""

from hmac import compare_digest
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from litestar.connection import ASGIConnection
from litestar.exceptions import HTTPException
from litestar.handlers import BaseRouteHandler

from headway.auth import ownership
from headway.auth.principals import ON_LOOPBACK, Principal
from headway.auth.tokens import LOCAL, Role, digest_of
from headway.web.authenticator import Authenticator
from headway.web.bodies import refusal
from headway.web.middleware import is_loopback

Connection = ASGIConnection[Any, Any, Any, Any]


class Level(NamedTuple):
    roles: tuple[Role, ...]
    is_open_on_loopback: bool


ANYONE = Level((), True)
SEND = Level(("writer", "verifier"), True)
READ = Level(("viewer", "operator"), True)
TRIAGE = Level(("operator",), True)
LOG_IN = Level(("viewer", "operator"), False)
VERIFY = Level(("verifier", "operator"), False)
APPROVE = Level(("operator",), False)

LEVEL = "level"
CSRF_HEADER = "X-CSRF-Token"

_LEFT_BY_A_PROXY = frozenset(
    [b"forwarded", b"x-forwarded-for", b"x-forwarded-host", b"x-forwarded-proto", b"x-real-ip", b"via"]
)


def needs(level: Level, *handlers: Any) -> tuple[Any, ...]:
    for handler in handlers:
        handler.opt[LEVEL] = level
    return handlers


def principal_of(request: Connection) -> Principal:
    caller: Principal = request.user
    return caller


def authenticator_of(request: Connection) -> Authenticator:
    keyring: Authenticator = request.app.state["keyring"]
    return keyring


async def speaks_for(request: Connection, operation: str, run: str) -> bool:
    """Whether the caller is the writer of this run."""
    caller = principal_of(request)
    if "writer" not in caller.roles:
        return False
    if not (await authenticator_of(request).callers()).are_several_writers:
        return True
    return caller.name == (await request.app.state["monitor"].query(ownership.writer_of, operation, run) or LOCAL)


async def admit(request: Connection, handler: BaseRouteHandler) -> None:
    """The guard of every route. It runs before the body is read."""
    level: Level | None = handler.opt.get(LEVEL)
    if level is None:
        raise refusal(403, "this route is open to nobody")
    if level == ANYONE:
        return
    keyring = authenticator_of(request)
    is_open = level.is_open_on_loopback and not keyring.require_token and _is_local(request)
    scheme, _, secret = request.headers.get("authorization", "").strip().partition(" ")
    if scheme.lower() == "bearer":
        if not (caller := await keyring.holder_of(secret.strip())):
            raise unknown_caller("the token is unknown or revoked; `headway token list` shows those in force")
    else:
        caller = ON_LOOPBACK if is_open else await _by_session(request, keyring)
    if caller is not ON_LOOPBACK and caller.roles.isdisjoint(level.roles):
        has = " and ".join(sorted(caller.roles))
        raise refusal(403, f"this needs the role {' or '.join(level.roles)}, and {caller.name!r} has {has}")
    request.scope["user"] = caller


async def is_still_admitted(request: Connection) -> bool:
    """For a reply that goes on: its caller's token may be revoked meanwhile."""
    try:
        await admit(request, request.route_handler)
    except HTTPException:
        return False
    return True


def unknown_caller(cause: str) -> HTTPException:
    return HTTPException(status_code=401, detail=cause, headers={"WWW-Authenticate": 'Bearer realm="Headway"'})


def cookie_name(request: Connection) -> str:
    """A browser keeps cookies by host alone, and two servers on one host must not log each other out."""
    return f"headway_{urlsplit('//' + request.headers.get('host', '')).port or 0}"


async def _by_session(request: Connection, keyring: Authenticator) -> Principal:
    cookie = request.cookies.get(cookie_name(request))
    session = await keyring.session(cookie) if cookie else None
    if not (session and (caller := await keyring.opener_of(session))):
        raise unknown_caller("this needs a token: set HEADWAY_TOKEN, or for a browser run `headway login`")
    # The cookie also goes to every other port of this host, an agent's development server included. So it only
    # reads, and a change needs the second secret, which the browser keeps for this port alone.
    is_reading = request.scope.get("method") in ("GET", "HEAD")
    if not (is_reading or compare_digest(digest_of(request.headers.get(CSRF_HEADER, "")), session.csrf_digest or "")):
        raise refusal(403, f"the {CSRF_HEADER} header is missing or wrong; log in again with `headway login`")
    return caller


def _is_local(request: Connection) -> bool:
    client = request.scope["client"]
    is_forwarded = any(name in _LEFT_BY_A_PROXY for name, _ in request.scope["headers"])
    return client is not None and is_loopback(client[0]) and not is_forwarded
