"""Find a conversation's rollouts, read them, and tie subagents to their parents."""

import shlex
from collections.abc import Iterable
from glob import escape
from pathlib import Path

from headway.model import events as ev
from headway.model.parsing import instant, label
from headway.model.records import Terminal
from headway.runtimes.api import Batch, BatchBuilder, Environment, File
from headway.runtimes.codex.records import decode_record, is_side_work
from headway.runtimes.codex.thread import Thread
from headway.runtimes.tail import JsonLines

_NO_TURNS = "it records no turn that Headway understands; this version of Codex is too old or too new"
_NO_BEGINNING = "it does not begin with the `session_meta` record that names its thread"


class _Rollout:
    def __init__(self, file: File, batch: BatchBuilder) -> None:
        self.path = file.path
        self.thread: Thread | None = None
        self._lines, self._batch = JsonLines(file, batch), batch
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
                self.thread, self._is_side_work = Thread(record.payload, self._batch), is_side_work(record.payload)
            elif self.thread is None:
                self._complain_once(_NO_BEGINNING)
            elif self._at and not self._is_side_work:
                self.thread.take(record, self._at)
        self._batch.latest = max(self._batch.latest, self._at)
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


class RolloutReader:
    def __init__(self, environment: Environment) -> None:
        self._batch = BatchBuilder(environment)
        self._rollouts: dict[Path, _Rollout] = {}
        self._sought: set[str] = set()

    def add(self, file: File) -> None:
        if (path := file.path.resolve()) not in self._rollouts:
            self._rollouts[path] = _Rollout(file, self._batch)

    def read(self) -> Batch:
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
                self._batch.terminals[thread.id] = Terminal(resume=f"codex resume {shlex.quote(thread.id)}")
        return self._batch.build()

    def settle(self, now: ev.Instant) -> Batch:
        runs = [rollout.thread.run for rollout in self._rollouts.values() if rollout.thread and rollout.thread.run]
        return self._batch.build(unsettled=any([run.look_for_prompt(now) for run in runs]))  # noqa: C419 (every run must be asked)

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
