"""Store what the tailer has read. This half of tailing belongs to the writer's thread."""

from collections.abc import Mapping

from msgspec.structs import replace

from headway.model.events import Event, Instant, RunKey, WaitEnded, WaitStarted
from headway.model.records import Terminal
from headway.runtimes.api import Batch
from headway.server.pipeline import Pipeline
from headway.storage import verdicts
from headway.storage.event_log import Append
from headway.storage.queries import Filter, find_runs

FOLDERS_KEPT = 10_000
TITLED_OPERATIONS_KEPT = 5_000
# Reached only if the server dies in the middle of a log.
HALF_READ_IS_EVALUATED_AFTER_S = 120.0


class LogIngest:
    """Stores the batches of one open log."""

    def __init__(self) -> None:
        self._terminals: dict[str, Terminal] = {}
        self._deferred: set[str] = set()
        self._new_terminals: dict[str, Terminal] = {}
        self._first_pass: _FirstPass | None = _FirstPass()

    def commit(self, batch: Batch, pipeline: Pipeline, now: Instant) -> None:
        """Store a batch. Until the last one, its operations are not evaluated: half a log would look like silence."""
        add_folders(pipeline, batch.folders)
        pipeline.titles.update(batch.titles)
        pipeline.titles.keep_latest(TITLED_OPERATIONS_KEPT)
        # A row that was written by a fast clock must not move the judge's clock ahead.
        events = [event if event.observed_at <= now else replace(event, observed_at=now) for event in batch.events]
        self._new_terminals |= batch.terminals
        if self._first_pass:
            self._first_pass.add(events)
        if batch.has_more:
            deferred = [Append(events, derived=True)]
            stored = pipeline.ingestor.append(deferred, defer_until=now + HALF_READ_IS_EVALUATED_AFTER_S)
            self._deferred.update(event.operation for event in stored)
            pipeline.evaluator.half_read |= self._deferred
            return
        pipeline.evaluator.half_read -= self._deferred
        if self._first_pass:
            events += self._first_pass.end_answered_waits(pipeline, now)
        changed = self._deferred.union(event.operation for event in pipeline.ingestor.record(events))
        if self._deferred:
            pipeline.evaluator.invalidate(self._deferred)
        # A terminal can be saved only once its operation is.
        known = self._terminals
        news = {name: each for name, each in self._new_terminals.items() if name in changed or known.get(name) != each}
        _save_terminals(pipeline, news)
        known |= news
        self._deferred, self._new_terminals, self._first_pass = set(), {}, None

    def close(self, pipeline: Pipeline, now: Instant) -> None:
        """Record that nobody watches the log's processes any longer."""
        pipeline.evaluator.half_read -= self._deferred
        alive = {name: replace(each, alive=None) for name, each in self._terminals.items() if each.alive}
        _save_terminals(pipeline, alive)


class _FirstPass:
    """What a log held when it was first read to its end."""

    def __init__(self) -> None:
        self._operations: set[str] = set()
        self._sources: set[str] = set()
        self._wait_ids: set[str] = set()

    def add(self, events: list[Event]) -> None:
        self._operations.update(event.operation for event in events)
        self._sources.update(event.source for event in events)
        self._wait_ids.update(event.id for event in events if isinstance(event, WaitStarted))

    def end_answered_waits(self, pipeline: Pipeline, now: Instant) -> list[WaitEnded]:
        """End the stored prompts that the log no longer shows: they were answered while Headway was down."""
        with pipeline.database.transaction() as connection:
            waiting = [
                run.key
                for operation in self._operations
                for run in find_runs(connection, Filter(operation=operation, states=["waiting"]), now, 1000).runs
            ]
        runs = filter(None, (pipeline.evaluator.read_run(key, now) for key in waiting))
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
            if wait.needs_person and wait.source in self._sources and wait.id not in self._wait_ids
        ]


def add_folders(pipeline: Pipeline, folders: Mapping[RunKey, str]) -> None:
    """Remember where runs work, and forget the oldest beyond the limit."""
    pipeline.folders.update(folders)
    pipeline.followed.update(operation for operation, _ in folders)
    if len(pipeline.folders) > FOLDERS_KEPT * 1.1:
        for key in list(pipeline.folders)[:-FOLDERS_KEPT]:
            del pipeline.folders[key]
        pipeline.followed.intersection_update(operation for operation, _ in pipeline.folders)


def _save_terminals(pipeline: Pipeline, terminals: dict[str, Terminal]) -> None:
    if terminals:
        with pipeline.database.transaction() as connection:
            verdicts.save_terminals(connection, terminals)
