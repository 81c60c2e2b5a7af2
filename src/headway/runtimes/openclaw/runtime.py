"""The OpenClaw runtime: where its state folder is, and how to recognise the files in one."""

import os
from collections.abc import Hashable, Iterable
from pathlib import Path

from headway.model.events import Instant
from headway.runtimes.api import Environment, LogReader, Sample
from headway.runtimes.capabilities import MessageDelivery
from headway.runtimes.coverage import YES, Coverage, Support
from headway.runtimes.openclaw import JOB_HISTORY, OPEN_SESSION, RUNTIME, layout
from headway.runtimes.openclaw.agent_folders import moved_databases
from headway.runtimes.tail import changed_since


def state_folder() -> Path:
    if stated := os.environ.get("OPENCLAW_STATE_DIR"):
        return Path(stated).expanduser()
    profile = os.environ.get("OPENCLAW_PROFILE", "")
    name = ".openclaw" if profile in ("", "default") else f".openclaw-{profile}"
    return Path(os.environ.get("OPENCLAW_HOME") or "~").expanduser() / name


class OpenClawRuntime:
    name, default_agent = RUNTIME, "main"
    resume_commands = (OPEN_SESSION, JOB_HISTORY)
    variables = ("OPENCLAW_STATE_DIR", "OPENCLAW_PROFILE", "OPENCLAW_HOME")
    title = "OpenClaw"
    coverage = Coverage(
        tested="2026.9.6",
        questions=YES,
        permissions=Support("partly", "not in 2026.7.1, which stores no approvals"),
        subagents=YES,
        killed=YES,
        cost=YES,
        receipts=YES,
        resume=YES,
        messages=Support("partly", "not to a subagent"),
    )

    def __init__(self) -> None:
        self._since: dict[Path, Instant] = {}

    def folders(self) -> list[Path]:
        return [state_folder() / "agents", state_folder() / "state"]

    def log_paths(self, since: Instant) -> Iterable[Path]:
        """Include the databases whatever their age: a stopped gateway misses its jobs without writing anything."""
        folder = layout.absolute(state_folder())
        # One database holds years of sessions, so its reader has to know what counts as recent.
        self._since[folder] = min(since, self._since.get(folder, since))
        databases = [*folder.glob(str(layout.STATE_DATABASE)), *folder.glob(f"agents/*/agent/{layout.AGENT_DATABASE}")]
        files = folder.glob("agents/*/sessions/*")
        logs = (path for path in files if path.name == layout.INDEX or layout.is_transcript_name(path.name))
        return [*databases, *moved_databases(folder), *changed_since(logs, since)]

    def detect(self, sample: Sample) -> Hashable | None:
        """Return the state folder that the file belongs to, or its own folder if it lies elsewhere."""
        path = layout.absolute(sample.file.path)
        in_place = layout.agent_of(path) is not None
        # By name alone: a half-written database must still be reported, and no other program's is ever opened.
        is_database = path.name.startswith("openclaw") and path.suffix == ".sqlite"
        if is_database and path.parent.name == layout.STATE_DATABASE.parent.name:
            return path.parents[1]
        homes = (layout.absolute(state_folder()), *path.parents) if is_database else ()
        if home := next((home for home in homes if path in moved_databases(home)), None):
            return home
        if is_database or (in_place and path.name == layout.INDEX) or any(map(_is_entry, sample.records)):
            return path.parents[3] if in_place else path.parent
        return None

    def reader(self, key: Hashable, environment: Environment) -> LogReader:
        # Imported late, so that a check of other logs starts faster.
        from headway.runtimes.openclaw.reader import StateFolderReader

        assert isinstance(key, Path)
        return StateFolderReader(key, environment, lambda: self._since.get(key, 0.0))

    def message_delivery(self) -> MessageDelivery:
        from headway.runtimes.openclaw import delivery

        return delivery


def _is_entry(record: dict[str, object]) -> bool:
    if record.get("type") == "message":
        return isinstance(record.get("message"), dict) and "parentId" in record
    is_header = record.get("type") == "session" and record.keys() >= {"id", "timestamp", "cwd"}
    return is_header or layout.is_trajectory(record)
