"""Follow the runtimes' logs: find them, parse what is new, and hand it to the writer one batch at a time.

A log is open while it has a reader in memory. One that has been settled for a while is closed. If it changes, it is
read again from its start, or a long one from its snapshot. So is one that was truncated or replaced, or whose events
could not be stored. The database drops the events that it already has.
"""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePath

from headway.model.events import Instant
from headway.model.records import Problem
from headway.reading import RECENT_S
from headway.runtimes.api import Environment, File
from headway.runtimes.health import LogHealth
from headway.runtimes.logs import LogKey, Logs
from headway.server.diagnostics import Diagnostics
from headway.server.pipeline import OnWriter, Pipeline
from headway.server.tail import checkpoint
from headway.server.tail.checkpoint import LogCheckpoint, Signature, signature
from headway.server.tail.ingest import LogIngest, add_folders
from headway.server.tail.snapshots import LONG_BYTES, SAVED_EVERY_BYTES, LogSnapshots
from headway.storage.database import StoreUnavailable
from headway.storage.snapshots import Snapshots

CLOSED_AFTER_S = 600.0

_ENDING_BYTES = 256
_TEXT_SUFFIXES = (".jsonl", ".ndjson")


class _OpenLog:
    def __init__(self, key: LogKey, now: Instant) -> None:
        self.key, self.changed_at = key, now
        self.ingest = LogIngest()
        self.endings: dict[str, bytes] = {}
        """The last bytes that were read of each file."""
        self.size_in_snapshot = 0

    def was_rewritten(self, path: str, before: Signature | None, now: Signature | None, has_problem: bool) -> bool:
        if now is None or before is None or now == before:
            return now is None
        # A bad line can be mended without changing the file's size, and a document is always written whole.
        if has_problem and (path.endswith(".json") or (now[1] == before[1] and path.endswith(_TEXT_SUFFIXES))):
            return True
        # A file that was emptied may have grown past its old size again.
        return now[0] != before[0] or now[1] < before[1] or _ending(path, before) != self.endings.get(path)


class Tailer:
    """Belongs to a thread of its own, so that parsing a long log holds up no request and no verdict."""

    def __init__(
        self,
        environment: Environment,
        data: Path,
        diagnostics: Diagnostics,
        on_writer: OnWriter,
        load_judges: Callable[[Iterable[str]], None] = lambda _: None,
    ) -> None:
        """`load_judges` readies these operations' judges, so that the writer need not."""
        self.environment, self._load_judges = environment, load_judges
        self._data, self._diagnostics, self._on_writer = data, diagnostics, on_writer
        self._logs = Logs(environment, only_runtimes=True)
        self._checkpoint = checkpoint.load(data)
        self._snapshots = LogSnapshots(Snapshots(data, environment.fingerprints.key), self._logs, self._checkpoint.id)
        self._open: dict[str, _OpenLog] = {}
        self._log_of = {path: name for name, log in self._checkpoint.logs.items() for path in log.files}
        self._not_logs: dict[str, Signature | None] = {}
        self._faulty: dict[str, LogHealth] = {}
        """The open or recent logs that have problems or unknown records."""
        self._failed: set[str] = set()
        """The logs whose reader raised."""
        self._load_problems = self._logs.take_problems()
        self._search_problems: list[Problem] = []
        self._is_unsaved = False
        self._title_changes_saved = 0
        on_writer(self._restore)

    def _restore(self, pipeline: Pipeline, _: Instant) -> None:
        saved = self._checkpoint
        with pipeline.database.transaction() as connection:
            checkpoint.reconcile(connection, saved)
        add_folders(pipeline, {(operation, run): folder for operation, run, folder in saved.folders})
        pipeline.titles.by_operation |= saved.titles
        pipeline.titles.aliases |= saved.title_aliases
        pipeline.titles.failures |= saved.failures

    def _collect(self, pipeline: Pipeline, _: Instant) -> None:
        """Copy into the checkpoint what the writer holds, if anything has changed."""
        titles = pipeline.titles
        self._is_unsaved |= titles.changes != self._title_changes_saved
        if self._is_unsaved:
            self._checkpoint.folders = [(*key, folder) for key, folder in pipeline.folders.items()]
            self._checkpoint.titles = titles.by_operation.copy()
            self._checkpoint.failures = list(titles.failures.items())
            self._checkpoint.title_aliases, self._title_changes_saved = list(titles.aliases.items()), titles.changes
            with pipeline.database.transaction() as connection:
                checkpoint.mark_saved(connection, self._checkpoint)

    def folders(self) -> list[Path]:
        """Return the existing folders to watch for changes."""
        return [folder for folder in self._logs.watched_folders() if folder.is_dir()]

    def is_reading(self, path: str) -> bool:
        return self._name_of(path) in self._open

    def _name_of(self, path: str) -> str | None:
        return self._log_of.get(path.removesuffix("-wal").removesuffix("-shm"))

    def discover(self, now: Instant, retention_s: float) -> None:
        """Open the logs that are new or have changed."""
        since = max(min(now - RECENT_S, self._checkpoint.looked_at or now), now - retention_s)
        paths = set(map(str, self._logs.log_paths(since)))
        paths.update(path for log in self._checkpoint.logs.values() if log.unsettled for path in log.files)
        self._drop_old_faults(paths)
        paths.update(path for name in self._faulty for path in self._checkpoint.logs[name].files)
        signatures = {path: signature(path) for path in paths}
        self._not_logs = {path: seen for path, seen in self._not_logs.items() if signatures.get(path) == seen}
        # Oldest first, so that rows which a fork copied are met in their original before the copy.
        for path in sorted(paths - self._not_logs.keys(), key=lambda path: (signatures[path] or (0, 0, 0))[2]):
            log = self._checkpoint.logs.get(self._log_of.get(path, ""))
            if log is None or (not self.is_reading(path) and (log.unsettled or log.files[path] != signatures[path])):
                self._add(path, now)
        self._checkpoint.looked_at = now
        self._search_problems = self._logs.take_problems()
        self._report()

    def _drop_old_faults(self, recent: set[str]) -> None:
        """Forget the faults of logs that are gone, or too old for `headway check` to read."""
        current = {self._log_of.get(path) for path in recent} | self._open.keys()
        self._faulty = {name: health for name, health in self._faulty.items() if name in current}
        for name in self._failed - current:
            self._diagnostics.clear("internal", ("log", name))
        self._failed &= current

    def _add(self, path: str, now: Instant) -> None:
        before, problems = signature(path), len(self._logs.problems)
        key = self._logs.add(File(Path(path), PurePath(path).name)) if before else None
        if key is None:
            self._forget_file(path)
            # One that could not be opened is tried at every search: a change of its rights leaves its signature.
            if len(self._logs.problems) == problems:
                self._not_logs[path] = before
            return
        name = repr(key)
        if self._log_of.get(path, name) != name:
            self._forget_file(path)
        log = self._checkpoint.logs.setdefault(name, LogCheckpoint())
        self._log_of[path], log.files[path], self._is_unsaved = name, None, True
        if name not in self._open:
            self._open[name] = _OpenLog(key, now)
            for other in log.files.keys() - {path}:
                self._add(other, now)

    def _forget_file(self, path: str) -> None:
        if name := self._log_of.pop(path, None):
            log = self._checkpoint.logs[name]
            del log.files[path]
            if self._faulty.pop(name, None):
                # The fault may have been this file's, which only reading the rest again can show.
                log.files = dict.fromkeys(log.files)
            if not log.files and name not in self._open:
                del self._checkpoint.logs[name]
            self._is_unsaved = True

    def logs_to_read(self, now: Instant, among: Iterable[str] | None = None) -> list[str]:
        """Return the open logs that have changed or are unsettled, and close those that have long been neither.

        With `among`, look only at the logs that those files belong to.
        """
        self.environment.round = (self.environment.round or 0) + 1
        names, wanted = [], self._open if among is None else self._open.keys() & map(self._name_of, among)
        # In the order of discovery, so that a log which was closed and opened again still precedes its forks.
        for name in [name for name in self._checkpoint.logs if name in wanted]:
            log, opened = self._checkpoint.logs[name], self._open[name]
            if log.unsettled or any(signature(path) != seen or not seen for path, seen in log.files.items()):
                names.append(name)
            elif now - opened.changed_at > CLOSED_AFTER_S:
                self._save_snapshot(name, after_bytes=0)
                self._close(name)
        return names

    def read(self, name: str, now: Instant, is_stopping: Callable[[], bool] = bool) -> None:
        """Read an open log to its end, and wait until its events are committed."""
        log = self._checkpoint.logs[name]
        signatures = {path: signature(path) for path in log.files}
        bad = {file for file, _ in self._faulty[name].problems} if name in self._faulty else ()
        if any(
            self._open[name].was_rewritten(path, log.files[path], current, os.path.basename(path) in bad)
            for path, current in signatures.items()
        ):
            self._close(name)
            for path in signatures:
                if not self.is_reading(path):
                    self._add(path, now)
            if name not in self._open:
                self._report()
                return
            signatures = {path: signature(path) for path in log.files}
        opened, unsettled = self._open[name], None
        try:
            if opened.ingest.is_first_pass:
                self._restore_snapshot(opened, signatures)
            unsettled = self._read_batches(opened, now, is_stopping)
            self._diagnostics.clear("internal", ("log", name))
            self._note_health(name, self._logs.health[opened.key])
        except StoreUnavailable:
            raise
        except Exception:
            # One log that makes its reader raise must not keep the others from being read.
            message = f"a log of {opened.key[0]} could not be read, so its runs may be missing or out of date"
            self._diagnostics.report_error(("log", name), message)
            self._failed.add(name)
        finally:
            if unsettled is None:
                log.files = dict.fromkeys(log.files)
                self._close(name)
        if unsettled is not None and (signatures, unsettled) != (log.files, log.unsettled):
            opened.endings = {path: _ending(path, each) for path, each in signatures.items() if each}
            log.files, log.unsettled, opened.changed_at, self._is_unsaved = signatures, unsettled, now, True

    def _read_batches(self, opened: _OpenLog, now: Instant, is_stopping: Callable[[], bool]) -> bool | None:
        """Return whether the log is unsettled, or None if the server stopped before its end."""
        while not is_stopping():
            batch = self._logs.read(opened.key)
            if not batch.has_more:
                batch.extend(self._logs.settle(opened.key, now))
            if not opened.ingest.can_skip(batch) and (waiting := self._on_writer(partial(opened.ingest.commit, batch))):
                self._load_judges({operation for operation, _ in waiting})
                self._on_writer(partial(opened.ingest.end_answered_waits, waiting))
            if not batch.has_more:
                return batch.unsettled
        return None

    def _restore_snapshot(self, opened: _OpenLog, paths: Iterable[str]) -> None:
        is_long = self._logs.is_portable(opened.key) and self._logs.size_of(opened.key) >= LONG_BYTES
        if (
            is_long
            and (found := self._snapshots.load(opened.key, paths))
            and self._on_writer(found.contents.are_stored)
        ):
            self._logs.open(opened.key, self._logs.files_of(opened.key), found.reader)
            opened.ingest.contents, opened.size_in_snapshot = found.contents, found.size

    def _save_snapshot(self, name: str, *, after_bytes: int) -> None:
        """Store a long log's reader, if the log has grown by more than that and not since it was last read."""
        opened, files = self._open[name], self._checkpoint.logs[name].files
        sizes = {path: seen[1] for path, seen in files.items() if seen}
        size = sum(sizes.values())
        is_worth_it = size >= LONG_BYTES and size > opened.size_in_snapshot + after_bytes
        if is_worth_it and self._logs.is_portable(opened.key) and all(signature(p) == files[p] for p in files):
            # A file that could not be opened may be readable next time, and a reader never withdraws that problem.
            if all(problem.line is not None for problem in self._logs.health[opened.key].problems.values()):
                self._snapshots.save(opened.key, opened.ingest.contents, sizes)
            opened.size_in_snapshot = size

    def _close(self, name: str) -> None:
        opened = self._open.pop(name)
        self._logs.forget(opened.key)
        if not self._checkpoint.logs[name].files:
            del self._checkpoint.logs[name]
        self._on_writer(opened.ingest.close)

    def _note_health(self, name: str, health: LogHealth) -> None:
        log, has_faults = self._checkpoint.logs[name], bool(health.problems) or health.has_untested_format
        had_faults, log.has_faults = log.has_faults, has_faults
        self._is_unsaved |= had_faults != has_faults
        was_listed = self._faulty.pop(name, None)
        if health.problems or health.skipped:
            self._faulty[name] = health
        if had_faults or was_listed or name in self._faulty:
            self._report()

    def _report(self) -> None:
        self._diagnostics.set_logs(self._faulty.values(), self._load_problems + self._search_problems)

    def save(self, *, is_last: bool = False) -> None:
        """Write the checkpoint if it has changed, and snapshots of the long logs that have."""
        self._save_checkpoint()
        for name in self._open:
            self._save_snapshot(name, after_bytes=0 if is_last else SAVED_EVERY_BYTES)

    def _save_checkpoint(self) -> None:
        self._on_writer(self._collect)
        if not self._is_unsaved:
            return
        for path in [path for path in self._log_of if not self.is_reading(path) and not signature(path)]:
            self._forget_file(path)
        checkpoint.save(self._data, self._checkpoint)
        self._is_unsaved = False


def _ending(path: str, as_of: Signature) -> bytes:
    """Return a text log's last bytes as of a signature. A database has none: it is rewritten in place all the time."""
    if path.endswith(_TEXT_SUFFIXES):
        with suppress(OSError), open(path, "rb") as file:
            file.seek(start := max(as_of[1] - _ENDING_BYTES, 0))
            return file.read(as_of[1] - start)
    return b""
