"""The Copilot CLI runtime: where its logs are, and how to recognise one."""

import os
import time
from collections.abc import Callable, Hashable, Iterable
from glob import escape
from math import inf
from pathlib import Path

from headway.model.events import Instant
from headway.model.parsing import label
from headway.model.records import Process
from headway.runtimes.api import Environment, LogReader, Sample
from headway.runtimes.copilot_cli import LEAD, LOG_NAME, RESUME, RUNTIME
from headway.runtimes.copilot_cli.locks import Lock, locks_in
from headway.runtimes.coverage import YES, Coverage, Support
from headway.runtimes.processes import is_alive
from headway.runtimes.tail import changed_since, dig

# `headway run` asks ten times a second, and there may be thousands of sessions to look through.
_LOCKS_FRESH_S = 1.0
_WORK_TYPES = ("user.message", "assistant.message", "tool.execution_start")


class CopilotCliRuntime:
    name, default_agent = RUNTIME, LEAD
    title = "Copilot CLI"
    has_portable_readers = True
    resume_commands = (RESUME,)
    variables = ("COPILOT_HOME",)
    coverage = Coverage(
        tested="1.0.102",
        questions=YES,
        permissions=YES,
        subagents=YES,
        killed=YES,
        cost=Support("partly", "older versions state it only when they exit"),
        receipts=YES,
        resume=YES,
    )

    def __init__(self) -> None:
        self._locks: list[Lock] = []
        self._listed_at = -inf

    def folders(self) -> list[Path]:
        return [Path(os.environ.get("COPILOT_HOME") or "~/.copilot").expanduser() / "session-state"]

    def log_paths(self, since: Instant) -> Iterable[Path]:
        [folder] = self.folders()
        # Early versions kept a session in one file, with no folder of its own.
        recent = changed_since([*folder.glob(f"*/{LOG_NAME}"), *folder.glob("*.jsonl")], since)
        in_use = (lock.log for lock in locks_in(folder, "*/") if is_alive(lock.process) is not False)
        return {*recent, *filter(Path.is_file, in_use)}

    def detect(self, sample: Sample) -> Hashable | None:
        """Return the session's id. If its first record is lost, the file's place gives that."""
        for record in sample.records:
            is_header = record.get("type") == "session.start" and dig(record, "data", "copilotVersion")
            if is_header and (session := label(dig(record, "data", "sessionId"))):
                return session
        if sample.is_whole and any(r.get("type") in _WORK_TYPES and {"data", "id"} <= r.keys() for r in sample.records):
            path = sample.file.path.absolute()
            return path.parent.name if path.name == LOG_NAME else path.stem
        return None

    def reader(self, key: Hashable, environment: Environment) -> LogReader:
        # Imported late, so that a check of other logs starts faster.
        from headway.runtimes.copilot_cli.reader import SessionReader

        return SessionReader(str(key), environment)

    def process_logs(self, is_wanted: Callable[[Process], bool]) -> Iterable[str]:
        if time.monotonic() >= self._listed_at + _LOCKS_FRESH_S:
            self._locks, self._listed_at = locks_in(self.folders()[0], "*/"), time.monotonic()
        return [escape(str(lock.log)) for lock in self._locks if is_wanted(lock.process)]
