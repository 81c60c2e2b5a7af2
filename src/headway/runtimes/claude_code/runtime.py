"""The Claude Code runtime: where its transcripts are, and how to recognise one."""

from collections.abc import Callable, Container, Hashable, Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from glob import escape
from pathlib import Path

from headway.model.events import Instant
from headway.model.records import Process
from headway.runtimes.api import BatchBuilder, Environment, LogReader, Sample
from headway.runtimes.capabilities import Finding, HookInstaller, TelemetryMapper
from headway.runtimes.claude_code import HOOK_SOURCE, RESUME, RUNTIME, config_folder
from headway.runtimes.claude_code.rows import BOOKKEEPING_TYPES, CONVERSATION_TYPES
from headway.runtimes.claude_code.status import StatusFiles
from headway.runtimes.coverage import YES, Coverage, Support


class ClaudeCodeRuntime:
    name, default_agent = RUNTIME, "claude"
    has_portable_readers = True
    resume_commands = (RESUME,)
    title = "Claude Code"
    coverage = Coverage(
        tested="2.1.358",
        questions=YES,
        permissions=YES,
        subagents=YES,
        killed=YES,
        cost=YES,
        receipts=YES,
        resume=YES,
        messages=Support("hooks"),
    )
    hook_source = HOOK_SOURCE
    variables = ("CLAUDE_CONFIG_DIR",)

    def __init__(self) -> None:
        self._status_files = StatusFiles()

    def folders(self) -> list[Path]:
        return [Path(config_folder(), "projects"), Path(config_folder(), "sessions")]

    def log_paths(self, since: Instant) -> Iterable[Path]:
        projects, sessions = self.folders()
        live = {status.session_id for status in self._status_files.in_folder(sessions)}
        found = set()
        for path in projects.rglob("*.jsonl"):
            with suppress(OSError):
                if path.stem in live or path.stat().st_mtime >= since:
                    lead = _lead_transcript(path)
                    found |= {path, lead} if lead.exists() else {path}
        return found

    def detect(self, sample: Sample) -> Hashable | None:
        """Return the conversation's id, or an empty key for a file that holds only titles and the like."""
        for record in sample.records:
            session, kind = record.get("sessionId"), str(record.get("type"))
            # Other programs log prompts under the same keys, but as plain text.
            is_row = kind in CONVERSATION_TYPES and not isinstance(record.get("message"), str)
            if isinstance(session, str) and (is_row or "pid" in record or "parentUuid" in record):
                return session
        if sample.is_whole and sample.records and all(str(r.get("type")) in BOOKKEEPING_TYPES for r in sample.records):
            return ""
        return None

    def reader(self, key: Hashable, environment: Environment) -> LogReader:
        # Imported late, so that a check of other logs starts faster.
        from headway.runtimes.claude_code.reader import TranscriptReader

        return TranscriptReader(str(key), environment, self._status_files)

    def process_logs(self, is_wanted: Callable[[Process], bool]) -> Iterable[str]:
        """Claude Code keeps no file open, but names its process in a status file for as long as it runs."""
        projects, sessions = self.folders()
        for status in self._status_files.in_folder(sessions):
            if is_wanted(status.process):
                yield f"{escape(str(projects))}/*/{escape(Path(status.session_id).name)}.jsonl"

    def telemetry_mapper(self, batch: BatchBuilder, followed: Container[str]) -> TelemetryMapper:
        from headway.runtimes.claude_code.telemetry import ClaudeCodeMapper

        return ClaudeCodeMapper(batch, followed)

    def hook_installer(self) -> HookInstaller:
        from headway.runtimes.claude_code import install

        return install

    def diagnose(self, last_seen: Mapping[str, datetime]) -> Iterable[Finding]:
        from headway.runtimes.claude_code.install import NO_STATUS_FILES, diagnose_hooks

        projects, sessions = self.folders()
        if projects.is_dir() and not sessions.is_dir():
            yield NO_STATUS_FILES
        yield diagnose_hooks(last_seen)


def _lead_transcript(path: Path) -> Path:
    """Return the main transcript that a subagent's belongs to, or else the path itself."""
    folder = next((parent.parent for parent in path.parents if parent.name == "subagents"), None)
    return folder.with_name(f"{folder.name}.jsonl") if folder and folder.name else path
