"""Read a request's body within limits: on its size, on its time, and on what all bodies hold together."""

import asyncio
import zlib
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from litestar import Request
from litestar.exceptions import HTTPException, InternalServerException

from headway.runtimes.body_limits import TooLarge

AnyRequest = Request[Any, Any, Any]
Result = TypeVar("Result")

SMALL = 1 << 20
"""A body up to this size never waits for a larger one, and is never turned away for one."""
LARGE_BODIES_HOLD_AT_MOST = 96 << 20
SENT_WITHIN_S = 60.0

_GZIP = zlib.MAX_WBITS | 16
_WINDOW_BITS = {"gzip": _GZIP, "x-gzip": _GZIP, "deflate": zlib.MAX_WBITS}
_STREAMS_AT_MOST = 1000
_PACKED_AT_ONCE = 2048  # It unpacks to a thousand times as much at most.

_for_large_bodies = ThreadPoolExecutor(2, "bodies")


def refusal(status: int, cause: str) -> HTTPException:
    return HTTPException(
        status_code=status, detail=cause, headers={"Retry-After": "1"} if status in (429, 503) else None
    )


class _Room:
    """One body's share of the memory."""

    taken_by_all = 0

    def __init__(self, limit: int) -> None:
        self.limit, self._taken = limit, 0

    def fit(self, size: int) -> None:
        if size > self.limit:
            most = f"{self.limit >> 20} MiB" if self.limit >> 20 else f"{self.limit} bytes"
            raise refusal(413, f"the body is larger than {most}, packed or unpacked; send smaller batches")
        if size > SMALL and (more := size - self._taken) > 0:
            if _Room.taken_by_all + more > LARGE_BODIES_HOLD_AT_MOST:
                raise refusal(429, "other large bodies are being read; send it again")
            _Room.taken_by_all += more
            self._taken = size

    def free(self) -> None:
        _Room.taken_by_all -= self._taken


async def read_body(request: AnyRequest, limit: int) -> bytes:
    async with body_of(request, limit) as body:
        return body


@asynccontextmanager
async def body_of(
    request: AnyRequest, limit: int, weigh: Callable[[bytes], None] = lambda _: None
) -> AsyncIterator[bytes]:
    """The limit holds for what is sent, and again for what it unpacks to."""
    encoding = request.headers.get("content-encoding", "").strip().lower() or "identity"
    if encoding != "identity" and encoding not in _WINDOW_BITS:
        raise refusal(415, "the Content-Encoding must be gzip, deflate or none")
    room = _Room(limit)
    try:
        body = await _receive(request, room)
        if encoding != "identity":
            body = await _unpack(body, encoding, room)
        weigh(body) if len(body) <= SMALL else await _aside(lambda: weigh(body))
        yield body
    except TooLarge as error:
        raise refusal(413, str(error)) from None
    finally:
        room.free()


async def _aside(work: Callable[[], Result]) -> Result:
    return await asyncio.wrap_future(_for_large_bodies.submit(work))


async def _receive(request: AnyRequest, room: _Room) -> bytes:
    if (stated := request.content_length or 0) > room.limit:
        room.fit(stated)
    chunks, size = [], 0
    try:
        async with asyncio.timeout(SENT_WITHIN_S):
            async for chunk in request.stream():
                room.fit(size := size + len(chunk))
                chunks.append(chunk)
        return b"".join(chunks)
    except TimeoutError:
        raise refusal(408, f"the body did not arrive within {SENT_WITHIN_S:.0f} seconds") from None
    except InternalServerException:
        raise refusal(400, "the sender hung up before the end of the body") from None


async def _unpack(body: bytes, encoding: str, room: _Room) -> bytes:
    if len(body) <= SMALL and len(unpacked := b"".join(_pieces(body, encoding, SMALL))) <= SMALL:
        room.fit(len(unpacked))
        return unpacked
    unpacked = b""
    # Measured first and kept only then, so that a body which is refused has taken no memory.
    room.fit(await _aside(lambda: sum(map(len, _pieces(body, encoding, room.limit)))))
    return await _aside(lambda: b"".join(_pieces(body, encoding, room.limit)))


def _pieces(body: bytes, encoding: str, most: int) -> Iterator[bytes]:
    """They stop soon after `most` bytes."""
    at = 0
    # Files that were packed one by one and then joined are one valid gzip stream.
    for _ in range(_STREAMS_AT_MOST):
        if at >= len(body):
            return
        stream = zlib.decompressobj(_WINDOW_BITS[encoding])
        while not stream.eof:
            if not (packed := body[at : at + _PACKED_AT_ONCE]):
                raise refusal(400, f"the {encoding} body is cut short")
            try:
                yield (piece := stream.decompress(packed))
            except zlib.error:
                raise refusal(400, f"the body is not valid {encoding}") from None
            if (most := most - len(piece)) < 0:
                return
            at += len(packed) - len(stream.unused_data)
    raise refusal(400, f"the body joins too many {encoding} streams")
