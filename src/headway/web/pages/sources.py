"""The sources page: what `headway doctor` reports."""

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

# The findings are cached, because computing them walks every runtime's log folders.
CACHE_S = 10.0

_cache: dict[tuple[object, ...], list[Finding]] = {}
_FOLDERS = re.compile(r"(?<!\S)/(?:[^/\n]+/)+")


@get("/sources", include_in_schema=False)
async def sources_page(request: AnyRequest, monitor: NamedDependency[Monitor]) -> rendering.Html:
    status: SourcesStatus = await get_sources.fn(monitor)
    address = str(request.base_url).rstrip("/")
    key = (int(time.monotonic() / CACHE_S), monitor.data, address, id(monitor.config), *status.channels)
    if (findings := _cache.get(key)) is None:
        # Problems have their own section, which is not cached.
        findings = await asyncio.to_thread(examine, monitor.data, address, replace(status, problems=[]))
        _cache.clear()
        _cache[key] = findings
    subjects: dict[str, list[Finding]] = {}
    for finding in findings:
        subjects.setdefault(finding.subject, []).append(replace(finding, detail=_without_folders(finding.detail)))
    problems = [_without_folders(problem) for problem in status.problems]
    return await rendering.page(monitor, "sources.html", status=status, subjects=subjects, problems=problems)


def _without_folders(text: str) -> str:
    """Shorten absolute paths, since the page may be read from another host."""
    return _FOLDERS.sub("…/", text.replace(f"{Path.home()}/", "~/"))
