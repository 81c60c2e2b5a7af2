"""Work out what Headway can see on this host, what it is blind to, and what would mend that."""

import json
import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Literal

from msgspec import Struct

from headway.client import credentials, spool, transport
from headway.config import load_usual
from headway.engine.explain import counted, listing
from headway.install.service import is_installed
from headway.model.time import duration_text
from headway.reading import RECENT_S, read
from headway.runtimes.api import Runtime
from headway.runtimes.claude_code.install import is_connected
from headway.runtimes.registry import load_runtimes
from headway.server.diagnostics import SourcesStatus

# A hook fires with every call, so one that lags the transcript by this much has stopped.
HOOKS_QUIET_AFTER_S = 600.0
_HOOK, _TRANSCRIPT = "claude-code/hook", "claude-code/transcript"


class Finding(Struct, frozen=True):
    subject: str
    status: Literal["ok", "absent", "blind", "broken"]
    """`absent` is no fault: not everyone runs every runtime. `blind` could be better, and `broken` must be."""
    detail: str
    mend: str | None = None


def examine(
    data: Path, url: str | None, sight: SourcesStatus | None, unread_because: str | None = None
) -> list[Finding]:
    """`sight` is what the server said, if one answered and let this caller read."""
    runtimes = [source for source in load_runtimes()[0] if source.folders()]
    channels = sight.channels if sight else {}
    unread = Finding("server", "blind", f"At {url}, but it does not say what it sees: {unread_because}.")
    findings = [unread] if unread_because else [*_server(data, url, sight)]
    findings += [*_access(str(data), url if sight or unread_because else None), *_configuration(sight)]
    for source in runtimes:
        findings += _runtime(source, channels)
    others = {name: at for name, at in channels.items() if name.partition("/")[0] not in {"headway", *_names(runtimes)}}
    if others:
        findings.append(Finding("other senders", "ok", _heard(others)))
    elif sight:
        findings.append(Finding("other senders", "absent", "None yet.", f"export OTEL_EXPORTER_OTLP_ENDPOINT={url}"))
    return findings + list(_problems(sight))


def _names(sources: list[Runtime]) -> list[str]:
    return [source.name for source in sources]


def _server(data: Path, url: str | None, sight: SourcesStatus | None) -> Iterator[Finding]:
    if sight is None:
        where = f"Nothing answers at {url}" if url else "It is not running"
        yield Finding("server", "broken", f"{where}, so nothing is watched live.", "headway serve")
        if waiting := spool.files(str(data)):
            yield Finding("server", "blind", f"{counted(len(waiting), 'spooled file')} will be read when it starts.")
    else:
        yield Finding("server", "ok", f"At {url}, for {_age(sight.started_at)}.")
        for gap in sight.blind[-1:]:
            if time.time() - gap.ended_at.timestamp() < RECENT_S:
                detail = f"It was last away for {duration_text(gap.length_s)}, until {_age(gap.ended_at)} ago."
                yield Finding("server", "ok", detail)
    if (sight is None or sight.stands_alone) and not is_installed():
        yield Finding("server", "blind", "Nothing starts it after a reboot.", "headway service install")


def _access(data: str, url: str | None) -> Iterator[Finding]:
    mend = "headway token create NAME --role writer, and set HEADWAY_TOKEN where the agents run"
    # A token in a shell that is set up for reading is not the one that the agents send with.
    if url and (objection := _objection_to_sending(data, url)):
        status: Literal["broken", "blind"] = "broken" if objection[0] == 401 else "blind"
        yield Finding("access", status, f"Evidence from this shell would be refused: {objection[1]}.", mend)
    for folder in (data, credentials.private_folder(data)):
        with suppress(OSError):
            note = Path(credentials.refusal_path(folder))
            ago, waiting = duration_text(time.time() - note.stat().st_mtime), len(spool.files(folder))
            detail = f"The server turned a sender on this host away {ago} ago: {_detail(note.read_bytes())}."
            yield Finding("access", "broken", f"{detail} Spooled files waiting: {waiting}.", mend)
        if refused := spool.files(folder, spool.REFUSED):
            detail = f"Evidence that its sender had no right to send is kept in {counted(len(refused), 'file')}"
            yield Finding("access", "broken", f"{detail} (spool/*.refused), until another token can send it.", mend)


def _objection_to_sending(data: str, url: str) -> tuple[int, str] | None:
    response = transport.post(f"{url}/api/v1/events", b"", 5.0, credentials.token_for("writer", data, url))
    return (response[0], _detail(response[1])) if response and response[0] in (401, 403) else None


def _detail(reply: bytes) -> str:
    try:
        return str(json.loads(reply)["detail"])
    except (ValueError, LookupError, TypeError):
        return "it gave no reason"


def _configuration(sight: SourcesStatus | None) -> Iterator[Finding]:
    try:
        tasks = sight.tasks if sight else [task.name for task in load_usual().tasks]
    except ValueError as error:
        yield Finding("contracts", "broken", str(error), "headway config check")
        return
    if tasks:
        yield Finding("contracts", "ok", f"{counted(len(tasks), 'task')}: {listing(tasks)}.")
    else:
        yield Finding("contracts", "blind", 'No task is declared, so "done" is only ever a claim.', "headway init")


def _runtime(source: Runtime, channels: dict[str, datetime]) -> Iterator[Finding]:
    folders = source.folders()
    own = {name: at for name, at in channels.items() if name.partition("/")[0] == source.name}
    if present := [folder for folder in folders if folder.is_dir()]:
        recent = counted(len(set(source.log_paths(time.time() - RECENT_S))), "recent log")
        yield Finding(source.name, "ok", f"{recent} in {present[0]}.")
    elif not own:
        yield Finding(source.name, "absent", f"Not found in {folders[0]}.")
        return
    if own:
        yield Finding(source.name, "ok", _heard(own))
    if source.name == "claude-code":
        yield from _claude_code(source, own)


def _claude_code(source: Runtime, channels: dict[str, datetime]) -> Iterator[Finding]:
    name, connect = source.name, "headway connect claude-code"
    projects, sessions = source.folders()
    if projects.is_dir() and not sessions.is_dir():
        yield Finding(name, "blind", "It writes no status files, so a killed process looks slow.", "claude update")
    if not is_connected():
        yield Finding(name, "blind", "Without hooks, Headway must guess which agent a prompt is holding up.", connect)
        return
    written, hooked = channels.get(_TRANSCRIPT), channels.get(_HOOK)
    if written and hooked and (written - hooked).total_seconds() > HOOKS_QUIET_AFTER_S:
        detail = f"Its hooks went quiet {_age(hooked)} ago, while its transcripts went on. Restart Claude Code after:"
        yield Finding(name, "broken", detail, connect)
    elif hooked:
        yield Finding(name, "ok", "Its hooks are connected.")
    else:
        yield Finding(name, "blind", "Its hooks are connected, but none has been heard from yet.")


def _problems(sight: SourcesStatus | None) -> Iterator[Finding]:
    if sight:
        problems, skipped = sight.problems, sight.skipped
    else:
        batch = read(()).batch
        problems, skipped = list(map(str, batch.problems[:20])), batch.skipped
    for problem in problems:
        yield Finding("problems", "broken", problem)
    if skipped:
        yield Finding("problems", "blind", f"Records of unknown types were skipped: {listing(sorted(skipped))}.")


def _heard(channels: dict[str, datetime]) -> str:
    latest = sorted(channels, key=channels.__getitem__, reverse=True)
    return f"Last heard: {listing([f'{name} {_age(channels[name])} ago' for name in latest])}."


def _age(at: datetime) -> str:
    return duration_text(time.time() - at.timestamp())
