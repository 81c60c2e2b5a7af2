"""Read the rollouts of a conversation, and link subagents to their parents."""

from collections.abc import Iterator
from glob import escape
from pathlib import Path

from headway.model.events import Instant
from headway.model.parsing import label
from headway.model.records import Terminal
from headway.runtimes.api import Batch, BatchBuilder, Environment, File
from headway.runtimes.codex import ARCHIVE, RESUME, SUFFIXES
from headway.runtimes.codex.process import ProcessMonitor
from headway.runtimes.codex.records import Record, decode_record, is_internal
from headway.runtimes.codex.thread import Thread
from headway.runtimes.resume import resume_command
from headway.runtimes.tail import BoundedReader, JsonLines

_NO_TURNS = "it records no turn that Headway understands; this version of Codex is too old or too new"
_NO_HEADER = "it does not begin with the `session_meta` record that names its thread"


class RolloutReader(BoundedReader):
    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        self._rollouts: dict[Path, _Rollout] = {}
        self._searched: set[str] = set()
        """The threads whose rollouts have been read or looked for."""

    def add(self, file: File) -> None:
        if (path := file.path.resolve()) not in self._rollouts:
            self._rollouts[path] = _Rollout(file, self._batch)

    def _scan(self) -> Iterator[None]:
        done = 0
        while unread := list(self._rollouts.values())[done:]:
            for rollout in unread:
                yield from rollout.scan()
            done += len(unread)
            self._add_subagents()
        # Reverting a thread continues it in a new rollout.
        in_order = sorted(self._threads(), key=lambda thread: thread.began_at)
        threads = {thread.id: thread for thread in in_order}
        for thread in in_order:
            if thread is not threads[thread.id]:
                later = (each for each in in_order if each.id == thread.id and each.began_at > thread.began_at)
                if prompted_at := next(filter(None, (each.first_prompt_at for each in later)), None):
                    thread.close_runs(prompted_at)
            _link_children(thread, threads)

    def settle(self, now: Instant) -> Batch:
        unsettled = False
        # Of a reverted thread's rollouts, only the latest can have a process.
        read = [(each.thread, each.process) for each in self._rollouts.values() if each.thread]
        latest = {thread.id: thread for thread, _ in sorted(read, key=lambda pair: pair[0].began_at)}
        for thread, process in read:
            is_latest = thread is latest[thread.id]
            if is_latest:
                unsettled |= process.settle(thread, now)
            if not process.has_died:
                unsettled |= thread.infer_approval_prompt(now)
            if thread.run and is_latest and not thread.is_child:
                # Any other than `codex exec` is a server that many conversations share.
                pid = process.pid if thread.is_unattended else None
                self._batch.terminals[thread.id] = Terminal(None, pid, process.is_alive, _resume(thread))
            elif thread.run and thread.is_review:
                # The rollout of the thread that asked for the review may hold no run.
                self._batch.terminals.setdefault(thread.operation, Terminal(resume=_resume(thread)))
        return self._batch.build(unsettled=unsettled)

    def _threads(self) -> list[Thread]:
        return [rollout.thread for rollout in self._rollouts.values() if rollout.thread]

    def _add_subagents(self) -> None:
        self._searched.update(thread.id for thread in self._threads())
        for rollout in list(self._rollouts.values()):
            for child in rollout.thread.subagents.spawned if rollout.thread else ():
                if child not in self._searched and child.replace("-", "").isalnum():
                    self._searched.add(child)
                    for path in _find_rollouts(child, rollout.path.absolute().parent):
                        self.add(File(path, str(path)))


class _Rollout:
    def __init__(self, file: File, batch: BatchBuilder) -> None:
        self.path = file.path
        self.thread: Thread | None = None
        self.process = ProcessMonitor(file.path, batch.environment)
        self._lines, self._batch = JsonLines(file, batch, self._restart), batch
        self._was_read = self._is_internal = False

    def _restart(self) -> None:
        self.thread, self._was_read = None, True

    def scan(self) -> Iterator[None]:
        # Archiving or compressing a thread moves its rollout away.
        if self._was_read and not self.path.exists():
            return
        self.process.before_read()
        for line, record in self._lines.read(decode_record):
            if record is not None:
                self._handle(record, line)
            yield
        self._batch.advance_to(self._lines.at)
        if self.thread and not self.thread.is_understood:
            self._lines.report_once(_NO_TURNS)

    def _handle(self, record: Record, line: int) -> None:
        at = self._lines.date(line, record.timestamp)
        if self.thread is None and record.type == "session_meta" and label(record.payload.id):
            self.thread, self._is_internal = Thread(record.payload, at, self._batch), is_internal(record.payload)
        elif self.thread is None:
            self._lines.report_once(_NO_HEADER)
        elif at and not self._is_internal:
            self.thread.handle(record, at)


def _resume(thread: Thread) -> str | None:
    return resume_command(RESUME, thread.operation)


def _find_rollouts(thread: str, folder: Path) -> list[Path]:
    """Look for a thread's rollouts in a folder, and then under the other days and the archive beside it."""
    is_dated = "".join(folder.parts[-3:]).isdecimal()
    sessions = folder.parents[2] if is_dated else folder.with_name("sessions") if folder.name == ARCHIVE else None
    places = [(folder, ""), *([(sessions, "*/*/*/"), (sessions.parent, f"{ARCHIVE}/")] if sessions else [])]
    for top, inside in places:
        if paths := [path for path in top.glob(f"{inside}rollout-*-{escape(thread)}*") if path.name.endswith(SUFFIXES)]:
            return sorted(paths)
    return []


def _link_children(parent: Thread, threads: dict[str, Thread]) -> None:
    for name, parent_run in parent.subagents.spawned.items():
        if name in threads and threads[name].is_child and (run := threads[name].run):
            run.amend(at=run.began_at, parent=parent_run)
            if closed_at := parent.subagents.closed_at.get(name):
                run.close(at=closed_at, note=f"{closed_at:.3f}", reason="closed_by_parent")
