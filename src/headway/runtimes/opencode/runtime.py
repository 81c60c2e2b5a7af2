"""The OpenCode runtime: where its sessions are, and how to recognise the files that hold them."""

import os
import re
from collections.abc import Callable, Hashable, Iterable
from glob import escape
from pathlib import Path

from headway.model.events import Instant
from headway.model.records import Process
from headway.runtimes.api import Environment, File, LogReader, Sample
from headway.runtimes.coverage import YES, Coverage, Support
from headway.runtimes.opencode import PROCESS_LOG, RESUME, RUNTIME
from headway.runtimes.tail import Signature, changed_since, signature, without_bom

# Each release channel has a database of its own.
_DATABASES = "opencode*.db"
_SESSION_FILES = "storage/session/*/ses_*.json"
# The opening tells even an export that was cut short.
_EXPORT = rb'(?s)\s*\{\s*"info"\s*:\s*\{.*?"id"\s*:\s*"(ses_\w+)"'
_PARENT = rb'"parentID"\s*:\s*"(ses_\w+)"'
_CLOCK_SLACK_S = 60.0


def data_folder() -> Path:
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share").expanduser() / RUNTIME


def _stated_databases() -> list[Path]:
    stated = os.environ.get("OPENCODE_DB")
    return [(data_folder() / stated).resolve()] if stated else []


class OpenCodeRuntime:
    name, title, suffix = RUNTIME, "OpenCode", ".db"
    resume_commands = (RESUME,)
    variables = ("XDG_DATA_HOME", "OPENCODE_DB")
    coverage = Coverage(
        tested="1.19.5",
        questions=YES,
        permissions=Support("partly", "not for MCP or plug-in tools"),
        subagents=YES,
        killed=Support("partly", "on macOS, only when no other OpenCode runs"),
        cost=YES,
        receipts=YES,
        resume=YES,
    )

    def __init__(self) -> None:
        self._since: dict[Path, Instant] = {}
        self._wrapped_tags: set[str] = set()
        """The log's tags of the processes that `headway run` has started."""
        self._wrapped_database: Path | None = None
        self._log_signature: Signature | None = None

    def folders(self) -> list[Path]:
        return [data_folder()]

    def watched_folders(self) -> list[Path]:
        """Leave out the worktrees and snapshots beside the database. Each step of a session adds a line to the log."""
        return [(data_folder() / PROCESS_LOG).parent]

    def log_paths(self, since: Instant) -> Iterable[Path]:
        folder = data_folder()
        databases = {*map(Path.resolve, folder.glob(_DATABASES)), *filter(Path.is_file, _stated_databases())}
        # One store holds years of sessions, so its reader has to know what counts as recent.
        self._since = dict.fromkeys([*databases, (folder / "storage").resolve()], since)
        changed = [path for path in databases if any(changed_since([path, Path(f"{path}-wal")], since))]
        # An upgrade copies the files into the database, and leaves them behind.
        return changed if databases else changed_since(folder.glob(_SESSION_FILES), since)

    def process_logs(self, is_wanted: Callable[[Process], bool]) -> Iterable[str]:
        """All processes share the database, so the log that tells their sessions apart stands for the wanted ones."""
        log = data_folder() / PROCESS_LOG
        if (current := signature(log)) in (None, self._log_signature):
            return
        from headway.runtimes.opencode.liveness import running_opencodes

        self._log_signature = current
        for each in running_opencodes(log, is_wanted):
            if each.tags and each.database:
                self._wrapped_tags |= each.tags
                self._wrapped_database = each.database
                self._since.setdefault(each.database, (each.process.seen_at or 0.0) - _CLOCK_SLACK_S)
                yield escape(str(log))

    def detect(self, sample: Sample) -> Hashable | None:
        """Return the kind of store, with its path or, for exports, the id of the conversation."""
        path = sample.file.path
        if self._wrapped_database and path == data_folder() / PROCESS_LOG:
            return "wrapped", self._wrapped_database
        # By name alone: a damaged database must still be reported, and no other program's is ever opened.
        if path.match(_DATABASES) or (os.environ.get("OPENCODE_DB") and path.resolve() in _stated_databases()):
            return "database", path.resolve()
        if path.name.startswith("ses_") and path.resolve().match(_SESSION_FILES):
            return "folder", path.resolve().parents[2]
        if export := re.match(_EXPORT, without_bom(sample.head)):
            return "export", (re.search(_PARENT, sample.head.partition(b'"messages"')[0]) or export)[1].decode()
        return None

    def reader(self, key: Hashable, environment: Environment) -> LogReader:
        # Imported late, so that a check of other logs starts faster.
        from headway.runtimes.opencode.json_stores import ExportStore, FolderStore
        from headway.runtimes.opencode.reader import StoreReader
        from headway.runtimes.opencode.stores import DatabaseStore

        assert isinstance(key, tuple)
        kind, place = key
        if kind == "export":
            return StoreReader(environment, ExportStore)
        since, whole = lambda: self._since.get(place, 0.0), File(place, str(place))
        if kind == "folder":
            return StoreReader(environment, lambda _, batch: FolderStore(whole, batch), since)
        log = data_folder() / PROCESS_LOG
        if kind == "wrapped":
            return StoreReader(
                environment, lambda _, batch: DatabaseStore(whole, batch), since, log, tags=self._wrapped_tags
            )
        # Only the usual database is known to be written on this host. Any other may be a copy.
        if place.parent == data_folder().resolve() or place in _stated_databases():
            return StoreReader(environment, DatabaseStore, since, log, sees_processes=True)
        return StoreReader(environment, DatabaseStore, since, place.parent / PROCESS_LOG)
