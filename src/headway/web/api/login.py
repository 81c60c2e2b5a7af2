"""Routes that log a browser in and out. Sessions are stored in the database, so every replica knows them."""

import shlex

import msgspec
from litestar import Response, get, post
from litestar.datastructures import Cookie
from litestar.di import NamedDependency

from headway.auth import tokens
from headway.server import clock
from headway.server.monitor import Monitor
from headway.web.access import LOG_IN, authenticator_of, cookie_name, principal_of, unauthenticated
from headway.web.bodies import AnyRequest, http_error, read_body
from headway.web.pages.rendering import Html, page

LINK_LASTS_S = 300.0
SESSION_LASTS_S = 14 * 86400.0
MAX_BODY = 1024

_NO_STORE = {"Cache-Control": "no-store"}


class Link(msgspec.Struct, frozen=True):
    path: str


class LoginReply(msgspec.Struct, frozen=True):
    name: str
    csrf: str


@post("/api/v1/logins", status_code=200, summary="Make a link that logs one browser in as the caller")
async def make_link(request: AnyRequest, monitor: NamedDependency[Monitor]) -> Response[Link]:
    if not request.headers.get("authorization", "").strip().lower().startswith("bearer"):
        raise http_error(403, "a browser's session cannot make a login link; this needs the token itself")
    code = await monitor.write(tokens.add_link, principal_of(request).token_id, clock.now() + LINK_LASTS_S)
    # As a fragment, the code reaches no proxy's log, and a link preview cannot use it up.
    return Response(Link(f"/login#{code}"), headers=_NO_STORE)


@get("/login", include_in_schema=False)
async def login_page(request: AnyRequest, monitor: NamedDependency[Monitor]) -> Html:
    # The command must find this server's credential. Only its own account is told where that is.
    is_owner = await authenticator_of(request).by_account(request) is tokens.OWN_ACCOUNT
    command = ["headway", "login", *(["--data", str(monitor.data)] if is_owner else [])]
    return await page(monitor, "login.html", command=shlex.join(command))


@post("/login", status_code=200, request_max_body_size=None, include_in_schema=False)
async def log_in(request: AnyRequest, monitor: NamedDependency[Monitor]) -> Response[LoginReply]:
    """Open a session. The body is a token, or the code from a login link."""
    authenticator = authenticator_of(request)
    secret = (await read_body(request, MAX_BODY)).decode("utf-8-sig", "replace").strip()
    caller = await authenticator.by_token(secret)
    if caller is None and (link := await monitor.write(tokens.follow_link, secret, clock.now())):
        caller = await authenticator.by_session(link)
    if caller is None:
        raise unauthenticated("that token or link is unknown, used up or too old; `headway login` makes a new link")
    if caller.roles.isdisjoint(LOG_IN.roles):
        raise http_error(403, "the pages need a viewer's or an operator's token")
    cookie, csrf = await monitor.write(tokens.open_session, caller.token_id, clock.now(), SESSION_LASTS_S)
    return Response(
        LoginReply(caller.name, csrf), headers=_NO_STORE, cookies=[_cookie(request, cookie, SESSION_LASTS_S)]
    )


@post("/logout", status_code=200, include_in_schema=False)
async def log_out(request: AnyRequest, monitor: NamedDependency[Monitor]) -> Response[dict[str, str]]:
    if cookie := request.cookies.get(cookie_name(request)):
        await monitor.write(tokens.close_session, cookie)
    return Response({}, cookies=[_cookie(request, "", 0)])


def _cookie(request: AnyRequest, value: str, lasts_s: float) -> Cookie:
    # Behind a proxy, only the browser's own Origin tells that the pages come over TLS.
    is_secure = request.scope["scheme"] == "https" or request.headers.get("origin", "").startswith("https:")
    return Cookie(cookie_name(request), value=value, max_age=int(lasts_s), httponly=True, secure=is_secure)
