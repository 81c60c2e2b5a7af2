"""The sources page: what `headway doctor` reports."""

import asyncio
import os
import re
import time
from pathlib import Path

from litestar import get
from litestar.di import NamedDependency
from msgspec.structs import replace

from headway.doctor import examine
from headway.doctor.runtimes import split_absent
from headway.runtimes.capabilities import Finding
from headway.runtimes.coverage import title_of
from headway.runtimes.registry import load_runtimes
from headway.server.diagnostics import SourcesStatus
from headway.server.monitor import Monitor
from headway.web.api.health import get_sources
from headway.web.bodies import AnyRequest
from headway.web.pages import rendering
from headway.web.pages.offers import offer_for

# The findings are cached, because computing them walks every runtime's log folders.
CACHE_S = 10.0
MAX_CHANNELS = 12

_cache: dict[tuple[object, ...], list[Finding]] = {}
_PATH_START = re.compile(r"(?<![^\s'\"`(=])/")


@get("/sources", include_in_schema=False)
async def sources_page(request: AnyRequest, monitor: NamedDependency[Monitor]) -> rendering.Html:
    status: SourcesStatus = await get_sources.fn(request, monitor)
    address = str(request.base_url).rstrip("/")
    period = int(time.monotonic() / CACHE_S)
    key = (period, monitor.data, address, id(monitor.config), *status.channels, *status.warnings)
    if (findings := _cache.get(key)) is None:
        # Problems have their own section, which is not cached.
        own = replace(status, problems=[], options=monitor.options)
        findings = await asyncio.to_thread(examine, monitor.data, address, own, in_shell=False)
        _cache.clear()
        _cache[key] = findings
    context = await asyncio.to_thread(_arrange, findings, status)
    return await rendering.page(monitor, "sources.html", offer=await offer_for(request, monitor), **context)


def _arrange(findings: list[Finding], status: SourcesStatus) -> dict[str, object]:
    def shown(text: str) -> str:
        return shorten_paths(text, hides_folders=status.options is None)

    present, absent = split_absent([replace(each, detail=shown(each.detail)) for each in findings])
    titles = {runtime.name: title_of(runtime) for runtime in load_runtimes()[0]}
    subjects: dict[str, list[Finding]] = {}
    for finding in present:
        subjects.setdefault(titles.get(finding.subject) or finding.subject.capitalize(), []).append(finding)
    return {
        "subjects": subjects,
        "absent": [(title_of(runtime), finding) for runtime, finding in absent],
        "problems": list(map(shown, status.problems)),
        "channels": sorted(status.channels.items(), key=lambda channel: channel[1], reverse=True),
        "max_channels": MAX_CHANNELS,
        "downtime": status.blind,
    }


def shorten_paths(text: str, *, hides_folders: bool) -> str:
    """Write the home folder as `~`, and hide other folders if asked. Text is a path only if its folder exists."""
    shortened, done = "", 0
    for start in (match.start() for match in _PATH_START.finditer(text)):
        if start < done:
            continue
        end = start + 1
        while (slash := text.find("/", end)) > end and os.path.isdir(text[start:slash]):
            end = slash + 1
        if text.startswith(home := f"{Path.home()}/", start):
            shortened, done = f"{shortened}{text[done:start]}~/", start + len(home)
        elif hides_folders and end > start + 1:
            shortened, done = f"{shortened}{text[done:start]}…/", end
    return shortened + text[done:]
