"""Read a request's body within limits on its size, its time, and the memory that all bodies take together."""

import asyncio
import re
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import msgspec
from litestar import Request
from litestar.exceptions import HTTPException, InternalServerException

from headway.runtimes.body_limits import TooLarge
from headway.runtimes.tail import without_bom

AnyRequest = Request[Any, Any, Any]
Value = TypeVar("Value")

SMALL = 1 << 20
"""A body up to this size never waits for a larger one, and is never refused because of one."""
MAX_LARGE_BODIES_TOTAL = 96 << 20
SENT_WITHIN_S = 60.0

_GZIP = zlib.MAX_WBITS | 16
_WINDOW_BITS = {"gzip": _GZIP, "x-gzip": _GZIP, "deflate": zlib.MAX_WBITS}
_MAX_STREAMS = 1000
_CHUNK = 2048  # It expands at most a thousandfold.

_PLAIN_WORDS = {
    r"^Expected (.*?)(, got .*)?$": r"must be \1",
    r"^Object missing required field": "lacks the field",
    r"^Object contains unknown field": "has the unknown field",
    r"^Invalid enum value": "cannot be",
    r" \| null`": "`",
    r"(?<=be )`str`": "text",
    r"(?<=be )`int`": "a whole number",
    r"(?<=be )`float`": "a number",
    r"(?<=be )`bool`": "true or false",
    r"(?<=be )`array`": "a list",
    r"(?<=be )`object`": "a JSON object",
}

_for_large_bodies = ThreadPoolExecutor(2, "bodies")


def http_error(status: int, cause: str) -> HTTPException:
    return HTTPException(
        status_code=status, detail=cause, headers={"Retry-After": "1"} if status in (429, 503) else None
    )


class _Reservation:
    """One body's share of the memory for large bodies."""

    total = 0

    def __init__(self, limit: int) -> None:
        self.limit, self._size = limit, 0

    def reserve(self, size: int) -> None:
        if size > self.limit:
            most = f"{self.limit >> 20} MiB" if self.limit >> 20 else f"{self.limit} bytes"
            raise http_error(413, f"the body is larger than {most}, compressed or not; send smaller batches")
        if size > SMALL and (more := size - self._size) > 0:
            if _Reservation.total + more > MAX_LARGE_BODIES_TOTAL:
                raise http_error(429, "other large bodies are being read; send it again")
            _Reservation.total += more
            self._size = size

    def release(self) -> None:
        _Reservation.total -= self._size


async def read_body(request: AnyRequest, limit: int) -> bytes:
    async with body_of(request, limit) as body:
        return body


async def read_json(request: AnyRequest, kind: type[Value]) -> Value:
    """Decode a small JSON body. An empty one counts as `{}`."""
    try:
        return msgspec.json.decode(without_bom(await read_body(request, SMALL)).strip() or b"{}", type=kind)
    except msgspec.ValidationError as error:
        raise http_error(400, plain_cause(str(error))) from None
    except (ValueError, RecursionError):
        raise http_error(400, "the body is not valid JSON") from None


def plain_cause(error: str) -> str:
    """Reword one of msgspec's validation errors to name the field, and then the cause."""
    cause, _, path = error.removesuffix("`" if " - at " in error else "").partition(" - at `$")
    for pattern, plain in _PLAIN_WORDS.items():
        cause = re.sub(pattern, plain, cause)
    return f"`{path.lstrip('.')}` {cause}" if path else f"the body {cause}"


@asynccontextmanager
async def body_of(
    request: AnyRequest, limit: int, check_limits: Callable[[bytes], None] = lambda _: None
) -> AsyncIterator[bytes]:
    """Yield the decompressed body, and hold its memory meanwhile. The limit applies before and after decompression."""
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding != "identity" and encoding not in _WINDOW_BITS:
        raise http_error(415, "the Content-Encoding must be gzip, deflate or none")
    memory = _Reservation(limit)
    try:
        body = await _receive(request, memory)
        if encoding != "identity":
            body = await _decompress(body, encoding, memory)
        check_limits(body) if len(body) <= SMALL else await _in_thread(lambda: check_limits(body))
        yield body
    except TooLarge as error:
        raise http_error(413, str(error)) from None
    finally:
        memory.release()


async def _in_thread(work: Callable[[], Value]) -> Value:
    return await asyncio.wrap_future(_for_large_bodies.submit(work))


async def _receive(request: AnyRequest, memory: _Reservation) -> bytes:
    if (stated := request.content_length or 0) > memory.limit:
        memory.reserve(stated)
    chunks, size = [], 0
    try:
        async with asyncio.timeout(SENT_WITHIN_S):
            async for chunk in request.stream():
                memory.reserve(size := size + len(chunk))
                chunks.append(chunk)
        return b"".join(chunks)
    except TimeoutError:
        raise http_error(408, f"the body did not arrive within {SENT_WITHIN_S:.0f} seconds") from None
    except InternalServerException:
        raise http_error(400, "the sender hung up before the end of the body") from None


async def _decompress(body: bytes, encoding: str, memory: _Reservation) -> bytes:
    if len(body) <= SMALL and len(unpacked := b"".join(_decompressed(body, encoding, SMALL))) <= SMALL:
        memory.reserve(len(unpacked))
        return unpacked
    unpacked = b""
    # Measure first, so that a refused body takes no memory.
    memory.reserve(await _in_thread(lambda: sum(map(len, _decompressed(body, encoding, memory.limit)))))
    return await _in_thread(lambda: b"".join(_decompressed(body, encoding, memory.limit)))


def _decompressed(body: bytes, encoding: str, most: int) -> Iterator[bytes]:
    """Yield the decompressed body in pieces, and stop soon after `most` bytes."""
    at = 0
    # Concatenated gzip files are a valid gzip body.
    for _ in range(_MAX_STREAMS):
        if at >= len(body):
            return
        stream = zlib.decompressobj(_WINDOW_BITS[encoding])
        while not stream.eof:
            if not (chunk := body[at : at + _CHUNK]):
                raise http_error(400, f"the {encoding} body is cut short")
            try:
                yield (piece := stream.decompress(chunk))
            except zlib.error:
                raise http_error(400, f"the body is not valid {encoding}") from None
            if (most := most - len(piece)) < 0:
                return
            at += len(chunk) - len(stream.unused_data)
    raise http_error(400, f"the body joins too many {encoding} streams")
