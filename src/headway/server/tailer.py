"""Keep reading the runtimes' logs, and look after the processes behind them.

A log is *open* while it has a reader in memory. One that has been settled for a while is closed, and is read again
from its start if it ever changes. So is one that was truncated or replaced, or whose evidence could not be stored:
the store drops what it already has.
"""

from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path, PurePath

from msgspec.structs import replace

from headway.model.events import Event, Instant, WaitEnded
from headway.model.records import Problem, Terminal
from headway.reading import RECENT_S
from headway.runtimes.api import Environment, File
from headway.runtimes.logs import Logs
from headway.server import tail_checkpoint
from headway.server.evaluator import PROBLEMS_KEPT, Evaluator
from headway.server.tail_checkpoint import Followed, Signature, signature
from headway.storage import verdicts
from headway.storage.event_log import Append
from headway.storage.queries import Filter, find_runs

CLOSED_AFTER_S = 600.0
FOLDERS_KEPT = 10_000

_ENDING_BYTES = 256


class FollowedOperations:
    """The operations whose own log is read: those that have a run with a known folder."""

    def __init__(self, folders: dict[tuple[str, str], str]) -> None:
        self._folders = folders
        self._operations: set[str] = set()
        self._runs = 0

    def __contains__(self, operation: object) -> bool:
        if operation not in self._operations and len(self._folders) != self._runs:
            self._operations, self._runs = {name for name, _ in self._folders}, len(self._folders)
        return operation in self._operations


class _Open:
    def __init__(self, key: tuple[str, Hashable], now: Instant) -> None:
        self.key = key
        self.changed_at = now
        self.terminals: dict[str, Terminal] = {}
        self.endings: dict[str, bytes] = {}
        """The last bytes that were read of each file."""
        self.is_new = True

    def was_rewritten(self, path: str, before: Signature | None, now: Signature | None) -> bool:
        if now is None or before is None or now == before:
            return now is None
        # A file that was emptied may have grown past its old size again.
        return now[0] != before[0] or now[1] < before[1] or _ending(path, before) != self.endings.get(path)


class Tailer:
    """Its methods run on the desk's thread."""

    def __init__(self, desk: Evaluator, environment: Environment, data: Path) -> None:
        self.problems: dict[tuple[str, str], Problem] = {}
        self.skipped: Counter[str] = Counter()
        self._desk, self._data = desk, data
        self._logs = Logs(environment, only_runtimes=True)
        self._locator = tail_checkpoint.load(data)
        self._open: dict[str, _Open] = {}
        self._log_of = {path: name for name, log in self._locator.logs.items() for path in log.files}
        self._not_logs: dict[str, Signature | None] = {}
        self._unsaved = False
        self.run_folders = {(operation, run): folder for operation, run, folder in self._locator.folders}

    @property
    def folders(self) -> list[Path]:
        return [folder for folder in self._logs.folders() if folder.is_dir()]

    def is_reading(self, path: str) -> bool:
        return self._log_of.get(path.removesuffix("-wal").removesuffix("-shm")) in self._open

    def discover(self, now: Instant, retention_s: float) -> None:
        """Open the logs that are new or have changed."""
        since = max(min(now - RECENT_S, self._locator.looked_at or now), now - retention_s)
        paths = {str(path) for path in self._logs.log_paths(since)}
        paths.update(path for log in self._locator.logs.values() if log.unsettled for path in log.files)
        signatures = {path: signature(path) for path in paths}
        self._not_logs = {path: seen for path, seen in self._not_logs.items() if signatures.get(path) == seen}
        # Oldest first, so that rows which a fork copied are met in their original before the copy.
        for path in sorted(paths - self._not_logs.keys(), key=lambda path: (signatures[path] or (0, 0, 0))[2]):
            log = self._locator.logs.get(self._log_of.get(path, ""))
            if log is None or (not self.is_reading(path) and (log.unsettled or log.files[path] != signatures[path])):
                self._add(path, now)
        self._locator.looked_at = now
        self._collect_problems([])

    def _add(self, path: str, now: Instant) -> None:
        before = signature(path)
        key = self._logs.add(File(Path(path), PurePath(path).name)) if before else None
        if key is None:
            self._forget_file(path)
            self._not_logs[path] = before
            return
        name = repr(key)
        if self._log_of.get(path, name) != name:
            self._forget_file(path)
        log = self._locator.logs.setdefault(name, Followed())
        self._log_of[path], log.files[path], self._unsaved = name, None, True
        if name not in self._open:
            self._open[name] = _Open(key, now)
            for other in log.files.keys() - {path}:
                self._add(other, now)

    def _forget_file(self, path: str) -> None:
        if name := self._log_of.pop(path, None):
            del self._locator.logs[name].files[path]
            if not self._locator.logs[name].files and name not in self._open:
                del self._locator.logs[name]
            self._unsaved = True

    def worth_reading(self, now: Instant) -> list[str]:
        """The open logs that have changed or are unsettled. Those that have long been neither are closed."""
        names = []
        for name, reader in list(self._open.items()):
            log = self._locator.logs[name]
            if log.unsettled or any(signature(path) != seen or not seen for path, seen in log.files.items()):
                names.append(name)
            elif now - reader.changed_at > CLOSED_AFTER_S:
                self._close(name)
        return names

    def read(self, name: str, now: Instant) -> None:
        log = self._locator.logs[name]
        signatures = {path: signature(path) for path in log.files}
        if any(self._open[name].was_rewritten(path, log.files[path], current) for path, current in signatures.items()):
            self._close(name)
            for path in signatures:
                if not self.is_reading(path):
                    self._add(path, now)
            if name not in self._open:
                return
            signatures = {path: signature(path) for path in log.files}
        reader = self._open[name]
        try:
            unsettled = self._take_in(reader, now)
        except BaseException:
            log.files = dict.fromkeys(log.files)
            self._close(name)
            raise
        if (signatures, unsettled) != (log.files, log.unsettled):
            reader.endings = {path: _ending(path, each) for path, each in signatures.items() if each}
            log.files, log.unsettled, reader.changed_at, self._unsaved = signatures, unsettled, now, True

    def _take_in(self, reader: _Open, now: Instant) -> bool:
        batch = self._logs.read(reader.key)
        while batch.has_more:
            batch.extend(self._logs.read(reader.key))
        batch.extend(self._logs.settle(reader.key, now))
        self.run_folders |= batch.folders
        self.skipped.update(batch.skipped)
        self._collect_problems(batch.problems)
        # A row that was written while the log was being read, or by a fast clock, must not run the judge's ahead.
        events = [event if event.observed_at <= now else replace(event, observed_at=now) for event in batch.events]
        if reader.is_new:
            reader.is_new = False
            events += self._end_forgotten_waits(events, now)
        touched = {event.operation for event in self._desk.store([Append(events, derived=True)])} if events else ()
        known = reader.terminals
        news = {name: each for name, each in batch.terminals.items() if name in touched or known.get(name) != each}
        self._save_terminals(news)
        known |= news
        return batch.unsettled

    def _end_forgotten_waits(self, events: list[Event], now: Instant) -> list[WaitEnded]:
        """A prompt that was answered while Headway was away leaves no trace, but that the log no longer shows it."""
        ids, sources = {event.id for event in events}, {event.source for event in events}
        with self._desk.database.transaction() as connection:
            asking = [
                run
                for operation in {event.operation for event in events}
                for run in find_runs(connection, Filter(operation=operation, states=["waiting"]), now, 1000).runs
            ]
        runs = filter(None, (self._desk.current(run.operation, run.run, now) for run in asking))
        return [
            WaitEnded(
                id=f"{wait.id[:400]}:forgotten",
                run=wait.run,
                operation=wait.operation,
                source=wait.source,
                observed_at=now,
                wait=wait.wait,
            )
            for wait in (wait.event for run in runs for wait in run.summary.waits.values())
            if wait.needs_person and wait.source in sources and wait.id not in ids
        ]

    def _save_terminals(self, terminals: dict[str, Terminal]) -> None:
        if terminals:
            with self._desk.database.transaction() as connection:
                verdicts.save_terminals(connection, terminals)

    def _close(self, name: str) -> None:
        reader, log = self._open.pop(name), self._locator.logs[name]
        self._logs.forget(reader.key)
        if not log.files:
            del self._locator.logs[name]
        self._save_terminals({op: replace(each, alive=None) for op, each in reader.terminals.items() if each.alive})

    def _collect_problems(self, problems: list[Problem]) -> None:
        """One for each file and cause, under the file's own name: its folders' names are private."""
        for problem in self._logs.take_problems() + problems:
            name = PurePath(problem.file).name
            self.problems.setdefault((name, problem.cause), Problem(name, problem.line, problem.cause))
        while len(self.problems) > PROBLEMS_KEPT:
            del self.problems[next(iter(self.problems))]

    def save(self) -> None:
        if not self._unsaved:
            return
        for path in [path for path in self._log_of if not self.is_reading(path) and not signature(path)]:
            self._forget_file(path)
        folders = self.run_folders
        for key in list(folders)[:-FOLDERS_KEPT]:
            del folders[key]
        self._locator.folders = [(operation, run, folder) for (operation, run), folder in folders.items()]
        tail_checkpoint.save(self._data, self._locator)
        self._unsaved = False


def _ending(path: str, as_of: Signature) -> bytes:
    """Nothing for a database, which is rewritten in place all the time."""
    if path.endswith(".jsonl"):
        with suppress(OSError), open(path, "rb") as file:
            file.seek(start := max(as_of[1] - _ENDING_BYTES, 0))
            return file.read(as_of[1] - start)
    return b""
