"""Routes that receive evidence and collectors' reports. A 200 means that the evidence is committed."""

from collections.abc import Awaitable
from typing import Annotated, TypeVar
from urllib.parse import unquote

from litestar import Response, post
from litestar.di import NamedDependency
from litestar.exceptions import HTTPException
from litestar.openapi import ResponseSpec
from litestar.params import FromPath, QueryParameter

from headway.auth import ownership
from headway.auth.authorize import Sender
from headway.auth.guests import is_guest
from headway.cluster.hosts import HostReply, HostReport, checked, record_report
from headway.model.parsing import quoted
from headway.otlp.export import Signal
from headway.otlp.receiver import status_response
from headway.runtimes.body_limits import TooLarge, check_json_size, check_protobuf_size
from headway.server import clock
from headway.server.app import App
from headway.server.ingest import Overloaded, release_frames
from headway.server.parse_events import Receipt
from headway.storage.database import StoreUnavailable
from headway.web.access import authenticator_of, principal_of
from headway.web.bodies import AnyRequest, body_of, http_error, read_json
from headway.workers import WorkerFailed

MAX_EVENTS_BODY = 16 << 20
MAX_OTLP_BODY = 64 << 20
MAX_HOST_NAME = 200

_BEHIND = "For a collector: keep each `observed_at`. The collector's clock is this many seconds behind the server's."
_PROTOBUF, _JSON = "application/x-protobuf", "application/json"

Value = TypeVar("Value")


async def _committed(adding: Awaitable[Value]) -> Value:
    """Wait for evidence to be committed, and turn each way of failing into its HTTP status."""
    try:
        return await adding
    except Overloaded:
        raise http_error(429, "Headway is overloaded; send it again") from None
    except StoreUnavailable as error:
        raise http_error(503, f"nothing was stored: {error}") from None
    except WorkerFailed:
        raise http_error(503, "nothing was stored: a worker process ended; send it again") from None
    except TooLarge as error:
        raise http_error(413, str(error)) from None
    except ValueError as error:
        raise http_error(400, str(error)) from None


async def _sender(request: AnyRequest) -> Sender:
    return Sender(principal_of(request), await authenticator_of(request).principals())


@post(
    "/api/v1/events",
    status_code=200,
    request_max_body_size=None,
    summary="Add native events",
    responses={
        400: ResponseSpec(Receipt, description="Some items were invalid.", generate_examples=False),
        403: ResponseSpec(Receipt, description="This sender may not send some items.", generate_examples=False),
    },
)
async def add_events(
    request: AnyRequest,
    app: NamedDependency[App],
    behind_s: Annotated[float | None, QueryParameter(ge=-1e10, le=1e10, description=_BEHIND)] = None,
) -> Response[Receipt]:
    """The body is one JSON object, an array of them, or one object a line. A batch's valid items are kept."""
    async with body_of(request, MAX_EVENTS_BODY, check_json_size) as body:
        receipt = await _committed(app.receiver.add_events(await _sender(request), body, behind_s))
    return Response(receipt, status_code=403 if receipt.forbidden else 400 if receipt.rejected else 200)


async def _export(signal: Signal, request: AnyRequest, app: App) -> Response[bytes]:
    content_type = request.content_type[0].lower()
    is_json = content_type == _JSON
    media_type = _JSON if is_json else _PROTOBUF
    try:
        if "writer" not in principal_of(request).roles:
            raise http_error(403, "telemetry needs the role writer")
        if content_type not in (_JSON, _PROTOBUF, "application/protobuf"):
            raise http_error(415, f"the Content-Type must be {_PROTOBUF} or {_JSON}")
        async with body_of(request, MAX_OTLP_BODY, check_json_size if is_json else check_protobuf_size) as body:
            sender = await _sender(request)
            reply, objection = await _committed(app.receiver.add_export(sender, signal, body, is_json=is_json))
        if objection:
            raise http_error(403, objection)
    except HTTPException as error:
        body = b""
        release_frames(error)
        reply = status_response(error.detail, is_json=is_json)
        return Response(reply, status_code=error.status_code, media_type=media_type, headers=error.headers)
    return Response(reply, media_type=media_type)


@post("/v1/traces", status_code=200, request_max_body_size=None, summary="Add OTLP traces, in protobuf or JSON")
async def export_traces(request: AnyRequest, app: NamedDependency[App]) -> Response[bytes]:
    return await _export("traces", request, app)


@post("/v1/logs", status_code=200, request_max_body_size=None, summary="Add OTLP logs, in protobuf or JSON")
async def export_logs(request: AnyRequest, app: NamedDependency[App]) -> Response[bytes]:
    return await _export("logs", request, app)


@post("/v1/metrics", status_code=200, request_max_body_size=None, summary="Add OTLP metrics, in protobuf or JSON")
async def export_metrics(request: AnyRequest, app: NamedDependency[App]) -> Response[bytes]:
    return await _export("metrics", request, app)


@post("/api/v1/hosts/{name:str}", status_code=200, request_max_body_size=None, include_in_schema=False)
async def report_host(request: AnyRequest, app: NamedDependency[App], name: FromPath[str]) -> HostReply:
    monitor, host, caller = app.monitor, unquote(name), principal_of(request)
    if "writer" not in caller.roles:
        raise http_error(403, "a collector needs the role writer")
    terminals = (await read_json(request, HostReport)).terminals
    if len(host) > MAX_HOST_NAME:
        raise http_error(400, f"a host's name can have at most {MAX_HOST_NAME} characters")
    if terminals is None:
        return HostReply(clock.now(), app.database_id)
    # A guest could otherwise take a collector's name during its outage, and end that.
    host = caller.name if is_guest(caller.name) else host
    own = await monitor.query(ownership.owned_by, caller.name, list(terminals))
    terminals = checked({operation: terminals[operation] for operation in own})
    if not await monitor.pipeline.call(lambda each, now: record_report(each, host, caller.name, terminals, now)):
        raise http_error(409, f"another token reports for the host {quoted(host)}; choose with --name")
    return HostReply(clock.now(), app.database_id)
