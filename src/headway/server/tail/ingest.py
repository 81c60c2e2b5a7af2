"""Store what the tailer has read. This half of tailing belongs to the writer's thread."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from headway.model.events import Event, Instant, RunKey, WaitEnded, WaitStarted
from headway.model.records import Terminal
from headway.runtimes.api import Batch
from headway.server.pipeline import Pipeline
from headway.storage import event_log, verdicts
from headway.storage.event_log import Append
from headway.storage.queries import Filter, find_runs

FOLDERS_KEPT = 10_000
TITLED_OPERATIONS_KEPT = 5_000
# Reached only if the server dies in the middle of a log.
HALF_READ_IS_EVALUATED_AFTER_S = 120.0


class LogContents(Struct):
    """What the stored batches of a log have held."""

    last_ids: dict[str, str] = {}
    """The id of each operation's latest event."""
    sources: set[str] = set()
    wait_ids: set[str] = set()

    def add(self, events: list[Event]) -> None:
        self.last_ids |= {event.operation: event.id for event in events}
        self.sources.update(event.source for event in events)
        self.wait_ids.update(event.id for event in events if isinstance(event, WaitStarted))

    def are_stored(self, pipeline: Pipeline, _: Instant) -> bool:
        """Return whether the database still has them. Retention drops events, and a backup lacks some."""
        with pipeline.database.transaction() as connection:
            return event_log.has_derived(connection, self.last_ids)


class LogIngest:
    """Stores the batches of one open log. The tailer waits for each call, so it may read this object in between."""

    def __init__(self) -> None:
        self.contents = LogContents()
        self.is_first_pass = True
        self._terminals: dict[str, Terminal] = {}
        self._deferred: set[str] = set()
        self._new_terminals: dict[str, Terminal] = {}

    def can_skip(self, batch: Batch) -> bool:
        """Return whether a batch says nothing new, as most do that only follow a look at a live process."""
        if batch.events or batch.folders or batch.titles or batch.has_more:
            return False
        is_known = batch.terminals.items() <= self._terminals.items()
        return is_known and not (self.is_first_pass or self._deferred or self._new_terminals)

    def commit(self, batch: Batch, pipeline: Pipeline, now: Instant) -> list[RunKey]:
        """Store a batch. Until the last one, its operations are not evaluated: half a log would look like silence.

        At the end of the first pass, return the runs that are stored as waiting, for `end_answered_waits`.
        """
        add_folders(pipeline, batch.folders)
        pipeline.titles.update(batch.titles)
        pipeline.titles.keep_latest(TITLED_OPERATIONS_KEPT)
        # A row that was written by a fast clock must not move the judge's clock ahead.
        events = [event if event.observed_at <= now else replace(event, observed_at=now) for event in batch.events]
        self._new_terminals |= batch.terminals
        self.contents.add(events)
        if batch.has_more:
            deferred = [Append(events, derived=True)]
            stored = pipeline.ingestor.append(deferred, defer_until=now + HALF_READ_IS_EVALUATED_AFTER_S)
            self._deferred.update(event.operation for event in stored)
            pipeline.evaluator.half_read |= self._deferred
            return []
        changed = self._deferred.union(event.operation for event in pipeline.ingestor.record(events))
        # A terminal can be saved only once its operation is.
        known = self._terminals
        news = {name: each for name, each in self._new_terminals.items() if name in changed or known.get(name) != each}
        _save_terminals(pipeline, news)
        known |= news
        waiting = self._waiting_runs(pipeline, now) if self.is_first_pass else []
        self._new_terminals, self.is_first_pass = {}, False
        if waiting:
            self._deferred.update(operation for operation, _ in waiting)
            pipeline.evaluator.half_read |= self._deferred
        else:
            self._release(pipeline)
        return waiting

    def _waiting_runs(self, pipeline: Pipeline, now: Instant) -> list[RunKey]:
        with pipeline.database.transaction() as connection:
            filters = (Filter(operation=operation, states=["waiting"]) for operation in self.contents.last_ids)
            return [run.key for each in filters for run in find_runs(connection, each, now, 1000).runs]

    def end_answered_waits(self, waiting: list[RunKey], pipeline: Pipeline, now: Instant) -> None:
        """End the stored prompts that the log no longer shows: they were answered while Headway was down."""
        runs, contents = filter(None, (pipeline.evaluator.read_run(key, now) for key in waiting)), self.contents
        ends = [
            WaitEnded(
                id=f"{wait.id[:400]}:forgotten",
                run=wait.run,
                operation=wait.operation,
                source=wait.source,
                observed_at=now,
                wait=wait.wait,
            )
            for wait in (wait.event for run in runs for wait in run.summary.waits.values())
            if wait.needs_person and wait.source in contents.sources and wait.id not in contents.wait_ids
        ]
        pipeline.ingestor.record(ends)
        self._release(pipeline)

    def _release(self, pipeline: Pipeline) -> None:
        """Have the operations evaluated that were held back."""
        pipeline.evaluator.half_read -= self._deferred
        if self._deferred:
            with pipeline.database.transaction() as connection:
                verdicts.set_unjudged(connection, event_log.named(connection, self._deferred))
            pipeline.evaluator.own_backlog.add(self._deferred)
        self._deferred = set()

    def close(self, pipeline: Pipeline, now: Instant) -> None:
        """Record that nobody watches the log's processes any longer."""
        pipeline.evaluator.half_read -= self._deferred
        alive = {name: replace(each, alive=None) for name, each in self._terminals.items() if each.alive}
        _save_terminals(pipeline, alive)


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
