"""The Gemini CLI runtime: where its sessions are, and how to recognise one."""

import os
import re
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path

from headway.model.events import Instant
from headway.model.parsing import label
from headway.model.records import Process
from headway.runtimes.api import Environment, LogReader, Sample
from headway.runtimes.coverage import YES, Coverage, Support
from headway.runtimes.gemini_cli import AGENT, RESUME, RUNTIME, layout
from headway.runtimes.gemini_cli.processes import ProcessTable
from headway.runtimes.tail import changed_since, without_bom

_DOCUMENT_START = re.compile(rb'\s*\{\s*"sessionId":\s*"([\w-]+)",\s*"projectHash"')


class GeminiCliRuntime:
    name, default_agent = RUNTIME, AGENT
    title = "Gemini CLI"
    resume_commands = (RESUME,)
    variables = ("GEMINI_CLI_HOME",)
    coverage = Coverage(
        tested="0.72.0",
        questions=Support("partly", "not in 0.61 or earlier"),
        permissions=Support("partly", "inferred for edits and commands; not in 0.61 or earlier"),
        subagents=YES,
        killed=Support("partly", "only if the server saw its process"),
        cost=Support("partly", "routing and compression are not logged"),
        receipts=YES,
        resume=YES,
    )

    def __init__(self) -> None:
        self._processes = ProcessTable()

    def folders(self) -> list[Path]:
        home = Path(os.environ.get("GEMINI_CLI_HOME") or "~").expanduser()
        # The second is for sessions in the macOS sandbox.
        return [home / ".gemini" / "tmp", home / ".cache" / ".gemini" / "tmp"]

    def log_paths(self, since: Instant) -> Iterable[Path]:
        found: set[Path] = set()
        for chats in self._chats():
            found.update(changed_since(layout.session_files(chats), since))
            for subagent in changed_since(chats.glob("*/*.jsonl"), since):
                found |= {subagent, *layout.session_files(chats, subagent.parent.name)}
        return found

    def detect(self, sample: Sample) -> Hashable | None:
        """Return the id of the main agent's session."""
        path = sample.file.path
        for record in sample.records:
            if "projectHash" in record and "startTime" in record and (session := label(record.get("sessionId"))):
                return (record.get("kind") == "subagent" and layout.parent_session(path)) or session
        if cut_short := _DOCUMENT_START.match(without_bom(sample.head)):
            return cut_short[1].decode() if not sample.records and b"\n" in sample.head else None
        lacks_header = sample.is_whole and any(r.get("type") == "gemini" and "id" in r for r in sample.records)
        return (layout.parent_session(path) or path.stem) if lacks_header else None

    def reader(self, key: Hashable, environment: Environment) -> LogReader:
        # Imported late, so that a check of other logs starts faster.
        from headway.runtimes.gemini_cli.reader import SessionReader

        return SessionReader(str(key), environment, self._processes)

    def process_logs(self, is_wanted: Callable[[Process], bool]) -> Iterable[str]:
        """Gemini CLI keeps no file open, so a new session is matched to a process by its folder and time."""
        return self._processes.new_logs(self._chats(), is_wanted)

    def _chats(self) -> list[Path]:
        return [chats for folder in self.folders() for chats in folder.glob(f"*/{layout.CHATS}")]
