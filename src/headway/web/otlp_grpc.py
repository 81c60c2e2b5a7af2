"""Serve OTLP/gRPC by passing each export to its HTTP route, so that access, limits and replies are the same."""

import asyncio
from concurrent.futures import CancelledError, ThreadPoolExecutor
from functools import partial
from pathlib import Path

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
        host = f"[{host}]" if ":" in host else host
        if certificate:
            identity = grpc.ssl_server_credentials([((key or certificate).read_bytes(), certificate.read_bytes())])
            port = self._server.add_secure_port(f"{host}:{port}", identity)
        else:
            port = self._server.add_insecure_port(f"{host}:{port}")
        self.address = f"{host}:{port}"

    async def serve(self, app: ASGIApp) -> None:
        # Every caller appears local. That is safe, since a server beyond loopback requires a token from all.
        transport = httpx.ASGITransport(app, client=("127.0.0.1", 0))  # type: ignore[arg-type]
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            for service, route in _SERVICES.items():
                export = partial(_export, asyncio.get_running_loop(), client, route)
                handler: grpc.RpcMethodHandler[bytes, bytes] = grpc.unary_unary_rpc_method_handler(export)
                methods = {"Export": handler}
                self._server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, methods)])
            self._server.start()
            try:
                await asyncio.Event().wait()
            finally:
                await asyncio.to_thread(self._server.stop(grace=2).wait)


def _export(
    loop: asyncio.AbstractEventLoop, client: httpx.AsyncClient, route: str, body: bytes, context: grpc.ServicerContext
) -> bytes:
    metadata = {name: value for name, value in context.invocation_metadata() if isinstance(value, str)}
    headers = metadata | {"content-type": _PROTOBUF, "content-encoding": "identity", "content-length": str(len(body))}
    try:
        reply = asyncio.run_coroutine_threadsafe(client.post(route, content=body, headers=headers), loop).result()
    except CancelledError:
        context.abort(grpc.StatusCode.UNAVAILABLE, "Headway is stopping")
    if reply.is_error:
        is_status = reply.headers["content-type"] == _PROTOBUF
        cause = message_of_status(reply.content) if is_status else reply.json()["detail"]
        context.abort(_CODES.get(reply.status_code, grpc.StatusCode.INTERNAL), cause)
    return reply.content
