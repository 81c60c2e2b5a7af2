"""The sources page: what `headway doctor` would say."""

import asyncio
import re
import time
from pathlib import Path

from litestar import get
from litestar.di import NamedDependency
from msgspec.structs import replace

from headway.doctor import examine
from headway.runtimes.capabilities import Finding
from headway.server.diagnostics import SourcesStatus
from headway.server.monitor import Monitor
from headway.web.api.health import get_sources
from headway.web.bodies import AnyRequest
from headway.web.pages import rendering

# Examining walks every runtime's folder of logs.
EXAMINED_EVERY_S = 10.0

_examined: dict[tuple[object, ...], list[Finding]] = {}
_FOLDERS = re.compile(r"(?<!\S)/(?:[^/\n]+/)+")


@get("/sources", include_in_schema=False)
async def sources_page(request: AnyRequest, monitor: NamedDependency[Monitor]) -> rendering.Html:
    sight: SourcesStatus = await get_sources.fn(monitor)
    address = str(request.base_url).rstrip("/")
    occasion = (int(time.monotonic() / EXAMINED_EVERY_S), monitor.data, address, id(monitor.config), *sight.channels)
    if (latest := _examined.get(occasion)) is None:
        # Problems are shown apart, and at once.
        latest = await asyncio.to_thread(examine, monitor.data, address, replace(sight, problems=[]))
        _examined.clear()
        _examined[occasion] = latest
    subjects: dict[str, list[Finding]] = {}
    for finding in latest:
        subjects.setdefault(finding.subject, []).append(replace(finding, detail=_without_folders(finding.detail)))
    problems = [_without_folders(problem) for problem in sight.problems]
    return await rendering.page(monitor, "sources.html", sight=sight, subjects=subjects, problems=problems)


def _without_folders(text: str) -> str:
    """A page may be read from another host, and no reply names an absolute path."""
    return _FOLDERS.sub("…/", text.replace(f"{Path.home()}/", "~/"))
