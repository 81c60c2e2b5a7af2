"""Build the judges of long operations away from the writer's thread, from a snapshot if there is one."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Lock

import sqlalchemy as sa
from msgspec.structs import astuple, force_setattr

from headway.engine.run import RunState
from headway.model.events import Event, Instant, MonitorBlind
from headway.server.cached_judge import CachedJudge
from headway.server.monitor import Monitor
from headway.server.pipeline import OnWriter, Pipeline
from headway.storage import event_log, key_value
from headway.storage.database import Database, StoreUnavailable, select_in
from headway.storage.event_log import Operations
from headway.storage.schema import runs
from headway.storage.snapshots import Position, Snapshots

_SAME_TIME_S = 0.001


class JudgeLoader:
    """Its methods block, and are for any thread but the writer's."""

    def __init__(
        self, database: Database, blind: Sequence[MonitorBlind], snapshots: Snapshots, on_writer: OnWriter
    ) -> None:
        self._database, self._blind, self._snapshots, self._on_writer = database, blind, snapshots, on_writer
        self._building = Lock()
        """Keeps two threads from building the same judge."""
        on_writer(lambda pipeline, _: setattr(pipeline.judges, "restore", self._restored))

    def load(self, operations: Iterable[str]) -> None:
        """Put in the cache the judges of those of these operations that are long."""
        self.save_retired()
        for name in list(operations):
            with self._building:
                groups, generation, now = self._on_writer(partial(_long_groups, name))
                for group in groups:
                    self._on_writer(partial(_adopt, self._build(group, now), generation))

    def save_retired(self) -> None:
        retired, generation = self._on_writer(lambda each, _: (each.judges.take_retired(), each.judges.generation))
        while retired:
            cached = retired.pop()
            position = {str(id): row for id, row in cached.read_up_to.items()}
            with self._database.transaction() as connection:
                sources = _describe(connection, position)
            if generation == self._on_writer(lambda pipeline, _: pipeline.judges.generation):
                self._snapshots.save(_name(cached.operations), cached, position, sources)

    def save_all(self) -> None:
        """Store a snapshot of each long judge, as the server stops."""
        with suppress(StoreUnavailable):
            self._on_writer(_retire_all)
            self.save_retired()

    def _build(self, group: Operations, now: Instant) -> CachedJudge:
        with self._database.transaction() as connection:
            cached = self._restored(connection, group)
        cached = cached or self._unjudged(group)
        try:
            cached.advance(now)
        except Exception:
            # It is left to fail again on the writer's thread, which reports that and tries again later.
            return self._unjudged(group)
        return cached

    def _restored(self, connection: sa.Connection, group: Operations) -> CachedJudge | None:
        """Return the group's judge from its snapshot, with the later events pending. The writer may call this too."""
        cached: CachedJudge | None = self._snapshots.load(_name(group), partial(_describe, connection))
        if not (cached and cached.operations == group):
            return None
        cached.wake(self._blind, cached.judge.clock)
        cached.changed |= dict.fromkeys(_not_stored(connection, cached))
        return cached if cached.catch_up(connection) else None

    def _unjudged(self, group: Operations) -> CachedJudge:
        cached = CachedJudge(group, [], self._blind)
        with self._database.transaction() as connection:
            cached.catch_up(connection)
        _share_strings(cached.pending)
        return cached


async def load_judges(monitor: Monitor, loader: JudgeLoader) -> None:
    """Serve the evaluator's requests for long operations, and store snapshots of their judges at the end."""

    def finish(name: str, pipeline: Pipeline, _: Instant) -> None:
        pipeline.evaluator.loading.discard(name)

    executor = ThreadPoolExecutor(1, "loader")
    try:
        while True:
            monitor.needs_loader.clear()
            await asyncio.wrap_future(executor.submit(loader.save_retired))
            # One at a time, so that neither its verdicts nor the server's stop wait for all the others.
            for name in (names := await monitor.pipeline.call(lambda each, _: sorted(each.evaluator.loading))):
                await asyncio.wrap_future(executor.submit(loader.load, [name]))
                await monitor.pipeline.call(partial(finish, name))
                monitor.has_work.set()
            if not names:
                await monitor.needs_loader.wait()
    finally:
        if monitor.stopping:
            await asyncio.wrap_future(executor.submit(loader.save_all))
        executor.shutdown(wait=False)


def _long_groups(name: str, pipeline: Pipeline, now: Instant) -> tuple[list[Operations], int, Instant]:
    with pipeline.database.transaction() as connection:
        groups = pipeline.judges.long_absent(connection, event_log.named(connection, [name]))
    return groups, pipeline.judges.generation, now


def _adopt(cached: CachedJudge, generation: int, pipeline: Pipeline, _: Instant) -> None:
    if generation == pipeline.judges.generation:
        with pipeline.database.transaction() as connection:
            pipeline.judges.adopt(connection, cached)


def _retire_all(pipeline: Pipeline, _: Instant) -> None:
    with pipeline.database.transaction() as connection:
        pipeline.judges.retire_all(connection)


def _name(group: Operations) -> str:
    return f"judge {sorted(group.values())}"


def _describe(connection: sa.Connection, position: Position) -> bytes:
    """Describe the events that a judge has seen. Another database, missing events or a clock's step change this."""
    outlines = [event_log.outline(connection, int(id), row) for id, row in position.items()]
    return repr((key_value.read(connection, "database_id", str), outlines)).encode()


def _not_stored(connection: sa.Connection, cached: CachedJudge) -> Iterator[RunState]:
    """Yield the runs that the database does not have as the judge does. A backup may hold events and not verdicts."""
    query = sa.select(runs.c.operation_id, runs.c.run, runs.c.reason, runs.c.last_evidence_at)
    rows = select_in(connection, query, runs.c.operation_id, cached.operations)
    stored = {(cached.operations[id], name): (reason, at) for id, name, reason, at in rows}
    for key, run in cached.judge.runs.items():
        reason, at = stored.get(key, (None, 0.0))
        if reason != run.verdict.reason or abs(at - run.summary.evidence_at) > _SAME_TIME_S:
            yield run


def _share_strings(events: Iterable[Event]) -> None:
    """Make equal strings one object. Decoding gives each event its own, which take memory and are slow to unpickle."""
    shared = dict[str, str]().setdefault
    for event in events:
        for name, value in zip(event.__struct_fields__, astuple(event), strict=True):
            if type(value) is str:
                force_setattr(event, name, shared(value, value))
        force_setattr(event, "depends_on", tuple(map(shared, event.depends_on, event.depends_on)))
