"""Find the logs of the runtimes that a wrapped command starts, and make their runs part of the wrapper's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from glob import escape
from pathlib import Path

import psutil

from headway.model.events import Event, Instant, Joined, Started
from headway.runtimes.claude_code.reader import config_folder
from headway.runtimes.claude_code.status import StatusFiles
from headway.runtimes.logs import Logs
from headway.runtimes.processes import is_alive
from headway.runtimes.reader import File, ReadContext

OPEN_FILES_EVERY_S = 2.0
READ_EVERY_S = 1.0


class Joiner:
    def __init__(self, started: Started, intake: ReadContext) -> None:
        self._started, self._intake = started, intake
        self._logs = Logs(intake, only_runtimes=True)
        self._status_files = StatusFiles()
        self._is_ours: dict[int, bool] = {}
        self._sessions: set[str] = set()
        self._files: set[Path] = set()
        self._joined: set[tuple[str, str]] = set()
        self._events_seen = 0
        self._listed_at = self._read_at = 0.0

    def look(self, now: Instant, *, last: bool = False) -> list[Event]:
        """Return the new links. The runtimes' own evidence is left in the intake: a server reads it for itself."""
        self._note_sessions()
        if abs(now - self._listed_at) >= OPEN_FILES_EVERY_S:
            self._listed_at = now
            self._follow(self._open_logs())
        if not last and abs(now - self._read_at) < READ_EVERY_S:
            return []
        self._read_at = now
        self._follow(self._transcripts())
        for log in self._logs.by_key.values():
            log.read()
            log.settle(now)
        fresh, self._events_seen = self._intake.events[self._events_seen :], len(self._intake.events)
        return [link for event in fresh if type(event) is Started for link in self._links(event, now)]

    def _note_sessions(self) -> None:
        """Claude Code keeps no file open, but names its process in a status file for as long as it runs."""
        statuses = self._status_files.in_folder(config_folder() / "sessions")
        self._is_ours = {s.pid: self._is_ours[s.pid] if s.pid in self._is_ours else _descends(s.pid) for s in statuses}
        # A killed process leaves its file behind, and the number may since have gone to one of ours.
        self._sessions |= {s.session_id for s in statuses if self._is_ours[s.pid] and is_alive(s.process)}

    def _transcripts(self) -> Iterator[Path]:
        for session in self._sessions - {path.stem for path in self._files}:
            yield from (config_folder() / "projects").glob(f"*/{escape(Path(session).name)}.jsonl")

    def _open_logs(self) -> Iterator[Path]:
        folders = [folder.resolve() for source in self._logs.sources for folder in source.usual_folders()]
        folders = [folder for folder in folders if folder.is_dir()]
        for process in psutil.Process().children(recursive=True) if folders else ():
            with suppress(psutil.Error):
                for file in process.open_files():
                    path, is_written = Path(file.path), getattr(file, "mode", "r") != "r"
                    if is_written and path.suffix == ".jsonl" and any(map(path.is_relative_to, folders)):
                        yield path

    def _follow(self, paths: Iterator[Path]) -> None:
        for path in set(paths) - self._files:
            if self._logs.add(File(path, path.name)):
                self._files.add(path)

    def _links(self, inner: Started, now: Instant) -> Iterator[Joined]:
        own, key = self._started, (inner.operation, inner.run)
        # A resumed conversation holds earlier prompts too, and a subagent stays a run of its own.
        if inner.parent or inner.observed_at < own.observed_at or key in self._joined:
            return
        self._joined.add(key)
        id = f"{own.run}:joined:{len(self._joined)}"
        yield Joined(
            id=id,
            run=own.run,
            operation=own.operation,
            source=own.source,
            observed_at=now,
            alias=inner.run,
            alias_operation=inner.operation,
        )
        # If an earlier wrapper has taken the conversation into its operation, this run follows it there.
        yield Joined(
            id=f"{id}:back",
            run=own.run,
            operation=inner.operation,
            source=own.source,
            observed_at=now + 0.001,
            alias_operation=own.operation,
        )


def _descends(pid: int) -> bool:
    try:
        return any(parent.pid == os.getpid() for parent in psutil.Process(pid).parents())
    except psutil.Error:
        return False
