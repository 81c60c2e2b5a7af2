"""Diagnose this host's set-up: what Headway can see, what it cannot, and the command that fixes each gap."""

import shlex
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from headway.client import credentials, spool, spool_limit, transport
from headway.config import load_or_default
from headway.engine.explain import counted, listing
from headway.install import service
from headway.model.time import duration_text
from headway.reading import RECENT_S, read
from headway.runtimes.api import Runtime
from headway.runtimes.capabilities import Finding, HasDiagnosis
from headway.runtimes.registry import describe_error, load_runtimes
from headway.server.diagnostics import SourcesStatus, error_detail


def examine(data: Path, url: str | None, status: SourcesStatus | None, denial: str | None = None) -> list[Finding]:
    """`status` is the server's own report. `denial` is its reason, if it answered but refused to give that."""
    if denial:
        findings = [Finding("server", "blind", f"Running at {url}, but it refused to report what it sees: {denial}.")]
    else:
        findings = [*_check_server(data, url, status)]
    findings += _check_spool(str(data))
    findings += [*_check_access(str(data), url if status or denial else None), _check_contracts(status)]
    others = dict(status.channels if status else {})
    for runtime in load_runtimes()[0]:
        if runtime.folders():
            findings += _check_runtime(runtime, _pop_sources(others, runtime.name))
    _pop_sources(others, "headway")
    if others:
        findings.append(Finding("other senders", "ok", _last_events(others)))
    elif status:
        detail = "None yet. To send OpenTelemetry traces here, set this where the agent runs:"
        findings.append(Finding("other senders", "absent", detail, f"export OTEL_EXPORTER_OTLP_ENDPOINT={url}"))
    return [*findings, *_check_problems(status)]


def _pop_sources(last_seen: dict[str, datetime], sender: str) -> dict[str, datetime]:
    return {source: last_seen.pop(source) for source in list(last_seen) if source.partition("/")[0] == sender}


def _check_server(data: Path, url: str | None, status: SourcesStatus | None) -> Iterator[Finding]:
    if status is None:
        state = f"Nothing answers at {url}" if url else "Not running"
        yield Finding("server", "broken", f"{state}, so no run is watched live.", "headway serve")
        if waiting := spool.files(str(data)):
            yield Finding("server", "blind", f"{counted(len(waiting), 'spooled file')} will be read when it starts.")
    else:
        yield Finding("server", "ok", f"Running at {url} for {_age(status.started_at)}.")
        for gap in status.blind[-1:]:
            if time.time() - gap.ended_at.timestamp() < RECENT_S:
                detail = f"It was last down for {duration_text(gap.length_s)}, until {_age(gap.ended_at)} ago."
                yield Finding("server", "ok", detail)
    if (status is None or status.stands_alone) and not service.installed():
        yield Finding("server", "blind", "It will not start by itself after a reboot.", "headway service install")


def _check_spool(data: str) -> Iterator[Finding]:
    for folder in (data, credentials.private_folder(data)):
        for program, lost in spool_limit.dropped(folder).items():
            age, endings = duration_text(time.time() - lost.last_at), counted(lost.endings, "ending")
            detail = f"It was full {age} ago, and dropped {counted(lost.events, 'event')} of {program}, with {endings}"
            clear = f"rm {shlex.quote(spool_limit.record_path(folder))}"
            yield Finding("spool", "broken", f"{detail}. Some verdicts may be missing. To clear this notice:", clear)


def _check_access(data: str, url: str | None) -> Iterator[Finding]:
    fix = "headway token create NAME --role writer, and set HEADWAY_TOKEN where the agents run"
    response = url and transport.post(f"{url}/api/v1/events", b"", 5.0, credentials.token_for("writer", data, url))
    if response and response[0] in (401, 403):
        detail = f"Events sent from this shell would be refused: {error_detail(response[1])}."
        # With a 403, this shell may simply hold a reader's token, which is not the one that the agents send with.
        yield Finding("access", "broken" if response[0] == 401 else "blind", detail, fix)
    for folder in (data, credentials.private_folder(data)):
        with suppress(OSError):
            refusal = Path(credentials.refusal_path(folder))
            age, waiting = duration_text(time.time() - refusal.stat().st_mtime), len(spool.files(folder))
            detail = f"The server refused a sender on this host {age} ago: {error_detail(refusal.read_bytes())}."
            yield Finding("access", "broken", f"{detail} Spooled files waiting: {waiting}.", fix)
        if refused := spool.files(folder, spool.REFUSED):
            detail = f"Events that their token was not allowed to send are kept in {counted(len(refused), 'file')}"
            yield Finding("access", "broken", f"{detail} (spool/*.refused), until another token can send them.", fix)


def _check_contracts(status: SourcesStatus | None) -> Finding:
    try:
        tasks = status.tasks if status else [task.name for task in load_or_default().tasks]
    except ValueError as error:
        return Finding("contracts", "broken", str(error), "headway config check")
    if tasks:
        return Finding("contracts", "ok", f"{counted(len(tasks), 'task')}: {listing(tasks)}.")
    return Finding("contracts", "blind", 'No task is configured, so no claim of "done" is checked.', "headway init")


def _check_runtime(runtime: Runtime, last_seen: dict[str, datetime]) -> Iterator[Finding]:
    folders = runtime.folders()
    if present := [folder for folder in folders if folder.is_dir()]:
        recent = counted(len(set(runtime.log_paths(time.time() - RECENT_S))), "recent log")
        yield Finding(runtime.name, "ok", f"{recent} in {present[0]}.")
    elif not last_seen:
        yield Finding(runtime.name, "absent", f"No logs: {folders[0]} does not exist.")
        return
    if last_seen:
        yield Finding(runtime.name, "ok", _last_events(last_seen))
    if isinstance(runtime, HasDiagnosis):
        try:
            yield from runtime.diagnose(last_seen)
        except Exception as error:
            yield Finding(runtime.name, "broken", f"It could not be examined: {describe_error(runtime, error)}.")


def _check_problems(status: SourcesStatus | None) -> Iterator[Finding]:
    if status:
        problems, skipped = status.problems, status.skipped
    else:
        batch = read(()).batch
        problems, skipped = list(map(str, batch.problems[:20])), batch.skipped
    yield from (Finding("problems", "broken", problem) for problem in problems)
    if skipped:
        yield Finding("problems", "blind", f"Records of unknown types were skipped: {listing(sorted(skipped))}.")


def _last_events(last_seen: dict[str, datetime]) -> str:
    latest_first = sorted(last_seen, key=last_seen.__getitem__, reverse=True)
    return f"Last event: {listing([f'{source} {_age(last_seen[source])} ago' for source in latest_first])}."


def _age(at: datetime) -> str:
    return duration_text(time.time() - at.timestamp())
