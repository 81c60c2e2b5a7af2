"""What an open page asks for besides itself."""

from pathlib import Path

from litestar import Response, get
from litestar.di import NamedDependency
from litestar.params import FromPath
from msgspec import Struct

from headway.server import clock
from headway.server.monitor import Monitor
from headway.storage import key_value
from headway.web.bodies import refusal

STATIC = Path(__file__).with_name("static")

_MEDIA_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


class Pulse(Struct, frozen=True):
    now: float
    revision: int
    fault: str | None
    """Why the verdicts may be out of date, though the server answers."""


@get("/pulse", include_in_schema=False)
async def pulse(monitor: NamedDependency[Monitor]) -> Response[Pulse]:
    """Pages poll: a browser allows six connections to a host, so a stream in each tab would stall the seventh."""
    revision = await monitor.query(key_value.counted, "revision")
    return Response(Pulse(clock.now(), revision, monitor.store_fault), headers={"Cache-Control": "no-store"})


@get("/static/{name:str}", include_in_schema=False, sync_to_thread=True)
def asset(name: FromPath[str]) -> Response[bytes]:
    for path in STATIC.iterdir():
        if path.name == name and path.suffix in _MEDIA_TYPES:
            headers = {"Cache-Control": "no-cache", "X-Content-Type-Options": "nosniff"}
            return Response(path.read_bytes(), media_type=_MEDIA_TYPES[path.suffix], headers=headers)
    raise refusal(404, "there is no such file")
