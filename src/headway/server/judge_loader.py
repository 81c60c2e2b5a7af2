"""Build the judges of long operations away from the writer's thread, from a snapshot if there is one."""

import asyncio
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from headway.model.events import Instant, MonitorBlind
from headway.server.cached_judge import CachedJudge
from headway.server.monitor import Monitor
from headway.server.pipeline import OnWriter, Pipeline
from headway.storage import event_log
from headway.storage.database import Database, StoreUnavailable
from headway.storage.event_log import Operations
from headway.storage.snapshots import Position, Snapshots


class JudgeLoader:
    """Its methods block, and are for any thread but the writer's."""

    def __init__(
        self, database: Database, blind: Sequence[MonitorBlind], snapshots: Snapshots, on_writer: OnWriter
    ) -> None:
        self._database, self._blind, self._snapshots, self._on_writer = database, blind, snapshots, on_writer

    def load(self, operations: Iterable[str]) -> None:
        """Put in the cache the judges of those of these operations that are long."""
        for cached in self._on_writer(lambda pipeline, _: pipeline.judges.take_retired()):
            self._save(cached)
        for group, now in self._on_writer(partial(_long_groups, list(operations))):
            self._on_writer(partial(_adopt, self._build(group, now)))

    def save_all(self) -> None:
        """Store a snapshot of each long judge, as the server stops."""
        with suppress(StoreUnavailable):
            self._on_writer(_retire_all)
            self.load(())

    def _build(self, group: Operations, now: Instant) -> CachedJudge:
        cached = self._restored(group, now) or self._unjudged(group)
        try:
            cached.advance(now)
        except Exception:
            # It is left to fail again on the writer's thread, which reports that and tries again later.
            return self._unjudged(group)
        return cached

    def _restored(self, group: Operations, now: Instant) -> CachedJudge | None:
        with self._database.transaction() as connection:
            cached: CachedJudge | None = self._snapshots.load(_name(group), partial(_secret, connection))
            if not (cached and cached.operations == group):
                return None
            cached.wake(self._blind, now)
            return cached if cached.catch_up(connection) else None

    def _unjudged(self, group: Operations) -> CachedJudge:
        cached = CachedJudge(group, [], self._blind)
        with self._database.transaction() as connection:
            cached.catch_up(connection)
        return cached

    def _save(self, cached: CachedJudge) -> None:
        position = {str(id): row for id, row in cached.read_up_to.items()}
        with self._database.transaction() as connection:
            secret = _secret(connection, position)
        self._snapshots.save(_name(cached.operations), cached, position, secret)


async def load_judges(monitor: Monitor, loader: JudgeLoader) -> None:
    """Serve the evaluator's requests for long operations, and store snapshots of their judges at the end."""

    def finish(names: set[str], pipeline: Pipeline, _: Instant) -> None:
        pipeline.evaluator.loading -= names

    executor = ThreadPoolExecutor(1, "loader")
    try:
        while True:
            if not (names := await monitor.pipeline.call(lambda pipeline, _: pipeline.evaluator.loading.copy())):
                await monitor.needs_loader.wait()
            monitor.needs_loader.clear()
            await asyncio.wrap_future(executor.submit(loader.load, names))
            await monitor.pipeline.call(partial(finish, names))
            monitor.has_work.set()
    finally:
        if monitor.stopping:
            await asyncio.wrap_future(executor.submit(loader.save_all))
        executor.shutdown(wait=False)


def _long_groups(names: list[str], pipeline: Pipeline, now: Instant) -> list[tuple[Operations, Instant]]:
    with pipeline.database.transaction() as connection:
        return [(group, now) for group in pipeline.judges.long_absent(connection, event_log.named(connection, names))]


def _adopt(cached: CachedJudge, pipeline: Pipeline, _: Instant) -> None:
    with pipeline.database.transaction() as connection:
        pipeline.judges.adopt(connection, cached)


def _retire_all(pipeline: Pipeline, _: Instant) -> None:
    with pipeline.database.transaction() as connection:
        pipeline.judges.retire_all(connection)


def _name(group: Operations) -> str:
    return f"judge {sorted(group.values())}"


def _secret(connection: sa.Connection, position: Position) -> bytes:
    """Describe the events that a judge has seen. A restored backup, or a step of the clock, changes this."""
    return repr([event_log.outline(connection, int(id), row) for id, row in position.items()]).encode()
