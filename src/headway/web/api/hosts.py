"""Where a collector says that its host is alive."""

from urllib.parse import unquote

import msgspec
from litestar import post
from litestar.di import NamedDependency
from litestar.params import FromPath

from headway.auth import ownership
from headway.cluster.hosts import AnothersHost, hear_from
from headway.model.parsing import quoted
from headway.model.records import Terminal
from headway.server import clock
from headway.server.monitor import Monitor
from headway.web.access import authenticator_of, principal_of
from headway.web.bodies import AnyRequest, read_body, refusal

MAX_BODY = 1 << 20
MAX_NAME = 200


class _Report(msgspec.Struct):
    terminals: dict[str, Terminal] | None = None
    """By operation. Without them it only asks the time, and may still hold evidence."""


@post("/api/v1/hosts/{name:str}", status_code=200, request_max_body_size=None, include_in_schema=False)
async def hear_host(request: AnyRequest, monitor: NamedDependency[Monitor], name: FromPath[str]) -> dict[str, float]:
    host, caller = unquote(name), principal_of(request)
    if "writer" not in caller.roles:
        raise refusal(403, "a collector needs the role writer")
    try:
        terminals = msgspec.json.decode(await read_body(request, MAX_BODY) or b"{}", type=_Report).terminals
    except (ValueError, RecursionError) as error:
        raise refusal(400, f"this is not a collector's report: {error}") from None
    if len(host) > MAX_NAME:
        raise refusal(400, f"a host's name has {MAX_NAME} characters at most")
    if terminals is None:
        return {"now": clock.now()}
    if (await authenticator_of(request).callers()).are_several_writers:
        own = await monitor.query(ownership.owned_by, caller.name, list(terminals))
        terminals = {operation: terminals[operation] for operation in own}
    try:
        await monitor.pipeline.call(lambda pipeline, now: hear_from(pipeline, host, caller.name, terminals, now))
    except AnothersHost:
        raise refusal(409, f"another token reports for the host {quoted(host)}; choose with --name") from None
    return {"now": clock.now()}
