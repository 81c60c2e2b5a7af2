"""Serve OTLP/gRPC by passing each export to its HTTP route, so that access, limits and replies are the same."""

import asyncio
from collections.abc import Callable, Coroutine
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from urllib.parse import unquote

import grpc
import httpx
from litestar.types import ASGIApp

from headway.otlp.from_protobuf import message_of_status

MAX_MESSAGE = 16 << 20
# A message is read only once it has a thread, so this also bounds the memory that unknown callers can take.
EXPORTS_AT_ONCE = 4

_SERVICES = {
    "opentelemetry.proto.collector.trace.v1.TraceService": "/v1/traces",
    "opentelemetry.proto.collector.logs.v1.LogsService": "/v1/logs",
    "opentelemetry.proto.collector.metrics.v1.MetricsService": "/v1/metrics",
}
_CODES = {
    400: grpc.StatusCode.INVALID_ARGUMENT,
    401: grpc.StatusCode.UNAUTHENTICATED,
    403: grpc.StatusCode.PERMISSION_DENIED,
    413: grpc.StatusCode.RESOURCE_EXHAUSTED,
    429: grpc.StatusCode.UNAVAILABLE,
    503: grpc.StatusCode.UNAVAILABLE,
}
_PROTOBUF = "application/x-protobuf"


class GrpcPort:
    def __init__(self, host: str, port: int, certificate: Path | None, key: Path | None) -> None:
        """Raise RuntimeError if the port cannot be bound."""
        options = [("grpc.max_receive_message_length", MAX_MESSAGE), ("grpc.so_reuseport", 0)]
        self._server = grpc.server(ThreadPoolExecutor(EXPORTS_AT_ONCE, "grpc"), options=options)
        # `localhost` is served on both loopback addresses, and a caller comes from the one that it chose.
        self._host = None if host.endswith("localhost") else host
        host = f"[{host}]" if ":" in host else host
        if certificate:
            identity = grpc.ssl_server_credentials([((key or certificate).read_bytes(), certificate.read_bytes())])
            port = self._server.add_secure_port(f"{host}:{port}", identity)
        else:
            port = self._server.add_insecure_port(f"{host}:{port}")
        self.address, self._port = f"{host}:{port}", port

    async def serve(self, app: ASGIApp) -> None:
        for service, route in _SERVICES.items():
            export = partial(_export, asyncio.get_running_loop(), partial(self._post, app, route))
            handler: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(export)
            self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, {"Export": handler})])
        self._server.start()
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.to_thread(self._server.stop(grace=2).wait)

    async def _post(self, app: ASGIApp, route: str, peer: str, headers: dict[str, str], body: bytes) -> httpx.Response:
        """Call a route with the addresses of the gRPC connection, by which the caller's account is found."""
        caller = httpx.URL("//" + unquote(peer.partition(":")[2]))
        url = caller.copy_with(scheme="http", host=self._host or caller.host, port=self._port, path=route)
        transport = httpx.ASGITransport(app, client=(caller.host, caller.port or 0))  # type: ignore[arg-type]
        reply = await transport.handle_async_request(httpx.Request("POST", url, headers=headers, content=body))
        await reply.aread()
        return reply


def _export(
    loop: asyncio.AbstractEventLoop,
    post: Callable[[str, dict[str, str], bytes], Coroutine[None, None, httpx.Response]],
    body: bytes,
    context: grpc.ServicerContext,
) -> bytes:
    metadata = {name: value for name, value in context.invocation_metadata() if isinstance(value, str)}
    headers = metadata | {"content-type": _PROTOBUF, "content-encoding": "identity", "content-length": str(len(body))}
    try:
        reply = asyncio.run_coroutine_threadsafe(post(context.peer(), headers, body), loop).result()
    except CancelledError:
        context.abort(grpc.StatusCode.UNAVAILABLE, "Headway is stopping")
    if reply.is_error:
        is_status = reply.headers["content-type"] == _PROTOBUF
        cause = message_of_status(reply.content) if is_status else reply.json()["detail"]
        context.abort(_CODES.get(reply.status_code, grpc.StatusCode.INTERNAL), cause)
    return reply.content
