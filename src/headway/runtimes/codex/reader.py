"""Find a conversation's rollouts, read them, and tie subagents to their parents."""

import os
import shlex
from collections.abc import Hashable, Iterable
from contextlib import suppress
from glob import escape
from pathlib import Path

import msgspec

from headway.model import events as ev
from headway.model.parsing import instant, label
from headway.model.records import Terminal
from headway.runtimes.codex.records import Payload, decode_record, is_side_work, operation_of
from headway.runtimes.codex.thread import RUNTIME, Thread
from headway.runtimes.reader import File, LogReader, ReadContext, Sample
from headway.runtimes.tail import JsonLines

_NO_TURNS = "it records no turn that Headway understands; this version of Codex is too old or too new"
_NO_BEGINNING = "it does not begin with the `session_meta` record that names its thread"
_NO_THREAD = ""


class CodexSource:
    name = RUNTIME

    def __init__(self, intake: ReadContext) -> None:
        self._intake = intake

    def usual_folders(self) -> list[Path]:
        return [Path(os.environ.get("CODEX_HOME") or "~/.codex").expanduser() / "sessions"]

    def recent_files(self, since: ev.Instant) -> Iterable[Path]:
        # A resumed thread stays in the folder of the day that it began, so no folder is too old.
        for path in self.usual_folders()[0].rglob("rollout-*.jsonl"):
            with suppress(OSError):
                if path.stat().st_mtime >= since:
                    yield path

    def log_key(self, sample: Sample) -> Hashable | None:
        for record in sample.records:
            if record.get("type") == "session_meta":
                with suppress(msgspec.ValidationError):
                    if label((meta := msgspec.convert(record.get("payload"), Payload)).id):
                        return operation_of(meta)
        is_rollout = any(r.get("type") in ("response_item", "event_msg") and "payload" in r for r in sample.records)
        return _NO_THREAD if sample.is_whole and is_rollout else None

    def open(self, key: Hashable) -> LogReader:
        return _ConversationLog(self._intake)


class _Rollout:
    def __init__(self, file: File, intake: ReadContext) -> None:
        self.path = file.path
        self.thread: Thread | None = None
        self._lines, self._intake = JsonLines(file, intake), intake
        self._line, self._at = 0, 0.0
        self._is_side_work = False
        self._complaints: set[str] = set()

    def read(self) -> None:
        # Archiving a thread moves its rollout away.
        if self._line and not self.path.exists():
            return
        for line, record in self._lines.read(decode_record):
            if line <= self._line:
                self.thread = None
            self._line = line
            try:
                self._at = instant(record.timestamp)
            except ValueError as error:
                # Records are in order, so one without a time happened no earlier than the one before it.
                if not self._at:
                    self._lines.complain(line, f"`timestamp`: {error}")
            if self.thread is None and record.type == "session_meta" and label(record.payload.id):
                self.thread, self._is_side_work = Thread(record.payload, self._intake), is_side_work(record.payload)
            elif self.thread is None:
                self._complain_once(_NO_BEGINNING)
            elif self._at and not self._is_side_work:
                self.thread.take(record, self._at)
        self._intake.latest = max(self._intake.latest, self._at)
        if self.thread and not self.thread.is_understood:
            self._complain_once(_NO_TURNS)

    def _complain_once(self, cause: str) -> None:
        if cause not in self._complaints:
            self._complaints.add(cause)
            self._lines.complain(None, cause)

    def find(self, thread: str) -> Iterable[Path]:
        """Another thread's rollout: beside this one, or under another day of the same `sessions` folder."""
        pattern, folder = f"rollout-*-{escape(thread)}.jsonl", self.path.absolute().parent
        if beside := list(folder.glob(pattern)):
            return beside
        is_dated = "".join(folder.parts[-3:]).isdecimal()
        return folder.parents[2].glob(f"*/*/*/{pattern}") if is_dated else ()


class _ConversationLog:
    def __init__(self, intake: ReadContext) -> None:
        self._intake = intake
        self._rollouts: dict[Path, _Rollout] = {}
        self._sought: set[str] = set()

    def add(self, file: File) -> None:
        if (path := file.path.resolve()) not in self._rollouts:
            self._rollouts[path] = _Rollout(file, self._intake)

    def read(self) -> None:
        unread = list(self._rollouts.values())
        while unread:
            for rollout in unread:
                rollout.read()
            known = len(self._rollouts)
            self._add_subagents()
            unread = list(self._rollouts.values())[known:]
        threads = self._threads()
        for thread in threads.values():
            _link_children(thread, threads)
            if thread.run and not thread.is_child:
                self._intake.terminals[thread.id] = Terminal(resume=f"codex resume {shlex.quote(thread.id)}")

    def settle(self, now: ev.Instant) -> bool:
        runs = [rollout.thread.run for rollout in self._rollouts.values() if rollout.thread and rollout.thread.run]
        return any([run.look_for_prompt(now) for run in runs])  # noqa: C419 (every run must be asked)

    def _threads(self) -> dict[str, Thread]:
        return {rollout.thread.id: rollout.thread for rollout in self._rollouts.values() if rollout.thread}

    def _add_subagents(self) -> None:
        self._sought.update(self._threads())
        for rollout in list(self._rollouts.values()):
            for child in rollout.thread.spawned if rollout.thread else ():
                if child not in self._sought and child.replace("-", "").isalnum():
                    self._sought.add(child)
                    for path in rollout.find(child):
                        self.add(File(path, str(path)))


def _link_children(parent: Thread, threads: dict[str, Thread]) -> None:
    for name, by in parent.spawned.items():
        if name in threads and threads[name].is_child and (run := threads[name].run):
            run.note(ev.Started, "", run.began_at, parent=by)
            if dismissed_at := parent.dismissed.get(name):
                run.note(ev.Closed, f"{dismissed_at:.3f}", dismissed_at, reason="closed_by_parent")
