"""Diagnose this host's set-up: what Headway can see, what it cannot, and the command that fixes each gap."""

import os
import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from urllib.parse import urlsplit

from msgspec.structs import replace

from headway.client import credentials, home, spool, spool_limit, transport
from headway.config import default_path, load_or_default
from headway.doctor.runtimes import age, check_runtime, last_events
from headway.engine.explain import counted, listing
from headway.install import InstallError, service
from headway.install.commands import DEFAULT_PORT, ServerOptions, is_same_folder
from headway.model.time import duration_text
from headway.reading import RECENT_S, read
from headway.runtimes.capabilities import Finding
from headway.runtimes.registry import load_runtimes
from headway.server.diagnostics import SourcesStatus, error_detail

MAX_PROBLEMS = 20


def examine(
    data: Path, url: str | None, status: SourcesStatus | None, denial: str | None = None, *, in_shell: bool = True
) -> list[Finding]:
    """Return the findings, with commands that act on the server's own data folder, configuration and port.

    `status` is the server's own report. `denial` is its reason, if it answered but refused to give that.
    `in_shell` also tests whether the server would accept events from this process.
    """
    options = status.options if status else None if denial else _options_to_start(data, url)
    # Without options the server is another host's or account's, and this folder only holds what waits for it.
    local = options or ServerOptions(str(data))
    if denial:
        findings = [Finding("server", "blind", f"Running at {url}, but it refused to report what it sees: {denial}.")]
    else:
        findings = [*_check_server(local.data, url, status, options), *_check_service(status, options)]
    findings += _check_spool(local.data)
    findings += _check_access(local.data, url if in_shell and (status or denial) else None)
    findings.append(_check_contracts(status))
    if status:
        problems, warnings = status.problems, status.warnings
    else:
        reading = read(())
        problems, warnings = list(map(str, reading.batch.problems[:MAX_PROBLEMS])), reading.warnings
    others = dict(status.channels if status else {})
    for runtime in load_runtimes()[0]:
        if runtime.folders():
            findings += [Finding(runtime.name, "blind", w.message) for w in warnings if w.runtime == runtime.name]
            findings += check_runtime(runtime, _pop_sources(others, runtime.name), options)
    _pop_sources(others, "headway")
    if others:
        findings.append(Finding("other senders", "ok", last_events(others)))
    elif status:
        detail = "None yet. To send OpenTelemetry traces here, set this where the agent runs:"
        export = f"export OTEL_EXPORTER_OTLP_ENDPOINT={shlex.quote(str(url))}"
        findings.append(Finding("other senders", "absent", detail, export))
    findings += [Finding("problems", "broken", problem) for problem in problems]
    return [replace(each, mend=each.mend and local.complete(each.mend)) for each in findings]


def _options_to_start(data: Path, url: str | None) -> ServerOptions | None:
    """Return the options for a server that this shell would find, or None if it looks for one on another host."""
    options = ServerOptions(str(data), os.environ.get("HEADWAY_CONFIG") and str(default_path().absolute()))
    with suppress(ValueError):
        if (address := urlsplit(url or "//localhost")).hostname in ("localhost", "127.0.0.1"):
            return replace(options, port=address.port or DEFAULT_PORT)
    return None


def _pop_sources(last_seen: dict[str, datetime], sender: str) -> dict[str, datetime]:
    return {source: last_seen.pop(source) for source in list(last_seen) if source.partition("/")[0] == sender}


def _check_server(
    data: str, url: str | None, status: SourcesStatus | None, options: ServerOptions | None
) -> Iterator[Finding]:
    if status is None:
        state = f"Nothing answers at {url}" if url else "Not running"
        yield Finding("server", "broken", f"{state}, so no run is watched live.", "headway serve" if options else None)
        if waiting := spool.files(data):
            yield Finding("server", "blind", f"{counted(len(waiting), 'spooled file')} will be read when it starts.")
    else:
        yield Finding("server", "ok", f"Running at {url} for {age(status.started_at)}.")
        for gap in status.blind[-1:]:
            if time.time() - gap.ended_at.timestamp() < RECENT_S:
                detail = f"It was last down for {duration_text(gap.length_s)}, until {age(gap.ended_at)} ago."
                yield Finding("server", "ok", detail)


def _check_service(status: SourcesStatus | None, options: ServerOptions | None) -> Iterator[Finding]:
    if not options or (status and not status.stands_alone):
        return
    try:
        served = service.data_folder()
    except (InstallError, ValueError) as error:
        yield Finding("server", "blind", f"The installed service cannot be read: {error}.")
        return
    if service.installed() and is_same_folder(served or home.default_folder(), options.data):
        return
    detail = "It will not start by itself after a reboot."
    if options.others:
        # A service without them could take requests with no token, or with no encryption.
        detail += f" `headway service install` lacks {listing(options.others)}, so use this system's own tools."
        yield Finding("server", "blind", detail)
        return
    if service.installed():
        detail += " The installed service has another data folder, and would be replaced."
    yield Finding("server", "blind", detail + " Stop it first, and then run:" * bool(status), "headway service install")


def _check_spool(data: str) -> Iterator[Finding]:
    for folder in (data, credentials.private_folder(data)):
        for program, lost in spool_limit.dropped(folder).items():
            ago, endings = duration_text(time.time() - lost.last_at), counted(lost.endings, "ending")
            detail = f"It was full {ago} ago, and dropped {counted(lost.events, 'event')} of {program}, with {endings}"
            clear = f"rm {shlex.quote(spool_limit.record_path(folder))}"
            yield Finding("spool", "broken", f"{detail}. Some verdicts may be missing. To clear this notice:", clear)
        if bad := sorted(Path(folder).glob("spool/*.bad")):
            detail = f"Events that could not be read are kept in {counted(len(bad), 'file')}. To clear this notice:"
            yield Finding("spool", "broken", detail, f"rm {shlex.quote(str(bad[0].parent))}/*.bad")


def _check_access(data: str, url: str | None) -> Iterator[Finding]:
    advice = "Make a token, and set it as HEADWAY_TOKEN where the agents run:"
    fix = "headway token create NAME --role writer"
    response = url and transport.post(f"{url}/api/v1/events", b"", 5.0, credentials.token_for("writer", data, url))
    if response and response[0] in (401, 403):
        detail = f"Events sent from this shell would be refused: {error_detail(response[1])}."
        # With a 403, this shell may simply hold a reader's token, which is not the one that the agents send with.
        yield Finding("access", "broken" if response[0] == 401 else "blind", f"{detail} {advice}", fix)
    for folder in (data, credentials.private_folder(data)):
        with suppress(OSError):
            refusal = Path(credentials.refusal_path(folder))
            ago, waiting = duration_text(time.time() - refusal.stat().st_mtime), len(spool.files(folder))
            detail = f"The server refused a sender on this host {ago} ago: {error_detail(refusal.read_bytes())}."
            yield Finding("access", "broken", f"{detail} Spooled files waiting: {waiting}. {advice}", fix)
        if refused := spool.files(folder, spool.REFUSED):
            detail = f"Events that their token was not allowed to send are kept in {counted(len(refused), 'file')}"
            detail += " (spool/*.refused), until another token can send them."
            yield Finding("access", "broken", f"{detail} {advice}", fix)


def _check_contracts(status: SourcesStatus | None) -> Finding:
    try:
        tasks = status.tasks if status else [task.name for task in load_or_default().tasks]
    except ValueError as error:
        return Finding("contracts", "broken", str(error), "headway config check")
    if tasks:
        return Finding("contracts", "ok", f"{counted(len(tasks), 'task')}: {listing(tasks)}.")
    return Finding("contracts", "blind", 'No task is configured, so no claim of "done" is checked.', "headway init")
