"""Assemble the server: the pipeline, the features that subscribe to it, and the jobs that run beside it."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from headway.auth import ownership
from headway.client import home
from headway.cluster import repository as hosts
from headway.cluster.forwarder import Upstream, forward
from headway.cluster.hosts import watch_hosts
from headway.cluster.leader import Leadership, follow_database_clock
from headway.cluster.repository import database_id
from headway.config import Config
from headway.incidents import repository as incidents
from headway.incidents.grouping import Incidents
from headway.model.events import Event, Instant
from headway.notify import outbox, sender
from headway.outcomes import schedules
from headway.outcomes.context import CallSoon
from headway.outcomes.contracts import Contracts, apply_contracts
from headway.recovery import repository as recoveries
from headway.recovery.reconciler import Reconciler
from headway.recovery.routing import Router
from headway.recovery.worker import Dispatcher, run_recoveries
from headway.reporting import keeping
from headway.runtimes.api import Environment
from headway.runtimes.processes import is_alive
from headway.runtimes.registry import load_runtimes
from headway.server import clock
from headway.server.cached_judge import Transitions
from headway.server.config_history import ConfigHistory
from headway.server.diagnostics import Diagnostics
from headway.server.judge_loader import JudgeLoader, load_judges
from headway.server.memory import free_memory
from headway.server.monitor import Job, Monitor
from headway.server.pipeline import Pipeline
from headway.server.receive import EvidenceReceiver, drain_spool
from headway.server.tail.loop import tail_logs
from headway.server.tail.tailer import Tailer
from headway.server.threads import Confined
from headway.storage import replicas, retention, verdicts
from headway.storage.database import Database
from headway.storage.event_log import Appended
from headway.storage.snapshots import Snapshots

RETENTION_EVERY_S = 3600.0
SNAPSHOTS_KEPT_S = 7 * 24 * 3600.0
OPERATIONS_DROPPED_AT_ONCE = 500
OWNERSHIP_AWAITS_EVIDENCE_S = 600.0


class Features:
    """The features that live on the writer's thread, subscribed to the pipeline."""

    def __init__(
        self,
        pipeline: Pipeline,
        call_soon: CallSoon,
        hash_key: bytes,
        data: Path | None = None,
        *,
        is_collector: bool = False,
    ) -> None:
        self._pipeline = pipeline
        runtimes, _ = load_runtimes()
        self.incidents = Incidents(lambda: pipeline.configs.latest, pipeline.downtime, runtimes)
        self.reconciler = Reconciler(lambda: pipeline.configs.latest, pipeline.downtime, Router(runtimes))
        self.dispatcher = Dispatcher(pipeline, self.reconciler, self.incidents)
        self.contracts = Contracts(pipeline, call_soon, hash_key, data, watches_schedules=not is_collector)
        subscribers = pipeline.evaluator.subscribers
        subscribers.before_save["contracts"] = self.contracts.bind
        subscribers.in_transaction["incidents"] = self.incidents.on_verdicts
        subscribers.in_transaction["recoveries"] = self.reconciler.on_verdicts
        subscribers.in_transaction["leader's queue"] = self.contracts.leave_to_leader
        subscribers.in_transaction["ledgers"] = keeping.on_verdicts
        subscribers.after_commit["checks"] = self.contracts.on_verdicts
        subscribers.after_commit["titles"] = self._follow_aliases
        clock_steps = pipeline.downtime.clock_steps
        clock_steps.in_transaction += [incidents.shift, outbox.shift, recoveries.shift, schedules.shift, hosts.shift]
        clock_steps.after_commit.append(lambda _, now: self._restart_contracts(now))
        if pipeline.database.is_shared:
            pipeline.ingestor.listeners.append(self._judge_own_logs)
        else:
            with pipeline.database.transaction() as connection:
                verdicts.mark_terminals_unknown(connection)

    def _restart_contracts(self, now: Instant) -> None:
        """Start checks, probes and schedules again, since they hold times from before a step of the clock."""
        if self._pipeline.evaluator.is_leader:
            self.contracts.stop()
            self.contracts.take_lead(now)

    def _judge_own_logs(self, appended: Appended) -> None:
        """Only the replica that reads a log knows its runs' folders and titles, which its subscribers need."""
        followed = self._pipeline.followed
        self._pipeline.evaluator.own_backlog.add(followed.intersection(event.operation for event in appended.events))

    def _follow_aliases(self, transitions: Transitions, _: Instant) -> list[Event]:
        self._pipeline.titles.learn_aliases(transitions.judge.aliases)
        return []

    def drop_expired(self, before: Instant) -> int:
        """Drop some of the operations that ended before then, and return how many."""
        with self._pipeline.database.transaction() as connection:
            dropped = retention.drop_expired(connection, before, OPERATIONS_DROPPED_AT_ONCE)
            incidents.drop_closed(connection, before)
            recoveries.drop_orphans(connection, before)
        self._pipeline.judges.forget(dropped)
        self._pipeline.titles.forget(dropped)
        return len(dropped)


class App:
    """A server for one data folder. With an `upstream` it is a collector, and leaves alerts and schedules to that."""

    def __init__(
        self,
        data: Path,
        config: Config,
        config_path: Path | None = None,
        database_url: str | None = None,
        upstream: Upstream | None = None,
    ) -> None:
        key, diagnostics = home.key(str(data)), Diagnostics()
        database = Database(database_url or data / "headway.db")
        if database.is_shared:
            key = _join_cluster(database, data, key)
        with database.transaction() as connection:
            self.database_id = database_id(connection)
        pipeline = Pipeline(database, ConfigHistory(config, config_path, diagnostics), diagnostics, clock.now())
        self.monitor = monitor = Monitor(data, pipeline)
        monitor.is_collector = upstream is not None
        features = Features(pipeline, monitor.call_soon, key, data, is_collector=monitor.is_collector)
        self._features = monitor.confine(features)
        self.claims, self.dispatcher = monitor.confine(features.contracts.claims), monitor.confine(features.dispatcher)
        self.incidents = features.incidents
        # The writer and the tailer each need their own.
        new_environment = partial(Environment, key=key, is_alive=is_alive)
        self.receiver = EvidenceReceiver(monitor, pipeline, new_environment())
        self._snapshots, pipeline.judges.has_loader = Snapshots(data, key), True
        loader = JudgeLoader(database, pipeline.downtime.blind, self._snapshots, monitor.pipeline.wait_for)
        tailer = Tailer(new_environment(), data, diagnostics, monitor.pipeline.wait_for, loader.load)
        leadership, contracts = Leadership(database), monitor.confine(features.contracts)

        async def follow() -> None:
            # The leader's job cannot stop its checks if the lead is lost while that job waits for the database.
            await contracts.call(lambda each, _: pipeline.evaluator.is_leader and each.stop())
            await apply_contracts(contracts, is_leader=False)

        self.jobs: dict[str, Job] = {
            "leadership": leadership.contend,
            "clock": partial(follow_database_clock, monitor),
            "contracts": leadership.job(partial(apply_contracts, contracts, is_leader=True), follow),
            "spool": partial(drain_spool, monitor, self.receiver),
            "loader": partial(load_judges, monitor, loader),
            "snapshots": self._drop_old_snapshots,
            "memory": partial(free_memory, monitor),
            "worker": self.receiver.frameworks.follow_load,
            "logs": partial(tail_logs, monitor, Confined(ThreadPoolExecutor(1, "tailer"), tailer)),
            "ledgers": leadership.job(partial(keeping.derive_all_missing, monitor)),
            "retention": leadership.job(self._drop_old_history),
            "recoveries": leadership.job(partial(run_recoveries, self.dispatcher)),
        }
        if upstream:
            self.jobs["forwarding"] = partial(forward, monitor, upstream)
            return
        self.jobs |= {
            "alerts": leadership.job(partial(sender.send_alerts, monitor), partial(sender.copy_problems, monitor)),
            "digests": leadership.job(partial(sender.enqueue_digests, monitor)),
            "pings": leadership.job(partial(sender.send_pings, monitor)),
            "hosts": leadership.job(partial(watch_hosts, monitor)),
        }

    async def _drop_old_snapshots(self) -> None:
        while True:
            kept_s = min(self.monitor.config.retention_s, SNAPSHOTS_KEPT_S)
            await asyncio.to_thread(self._snapshots.drop_older, time.time() - kept_s)
            await asyncio.sleep(RETENTION_EVERY_S)

    async def _drop_old_history(self) -> None:
        while True:
            retention_s = self.monitor.config.retention_s
            # Waiting first gives the tailer time to find out which conversations are still alive.
            await asyncio.sleep(min(max(retention_s / 10, 1), 60))
            while await self._features.call(lambda each, now: each.drop_expired(now - self.monitor.config.retention_s)):
                pass
            await self.monitor.write(ownership.drop_unused, clock.now() - OWNERSHIP_AWAITS_EVIDENCE_S)
            await asyncio.sleep(min(retention_s / 10, RETENTION_EVERY_S))


def _join_cluster(database: Database, data: Path, own_key: bytes) -> bytes:
    """Adopt the shared database's clock and fingerprint key, and return that key."""
    with database.transaction() as connection:
        clock.follow(*replicas.read_clock(connection))
        key = replicas.agree_on_key(connection, own_key)
    if key != own_key:
        # Hooks on this host must fingerprint as the server does.
        (draft := data / "key.new").unlink(missing_ok=True)
        home.write_private(str(draft), key + b"\n", durable=True)
        draft.replace(data / "key")
    return key
