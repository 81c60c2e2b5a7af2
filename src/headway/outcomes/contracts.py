"""The job that applies `headway.toml`: it binds runs to tasks, and drives their checks, probes and schedules."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from weakref import WeakKeyDictionary

from headway.client import home
from headway.config import Config
from headway.engine.run import FORGOTTEN_AFTER_S, RunState
from headway.model.events import Event, Instant
from headway.outcomes.binding import FRESH_S, Binder
from headway.outcomes.check_runner import CheckRunner, OnDesk
from headway.outcomes.probe_runner import ProbeRunner
from headway.outcomes.schedules import ScheduleMonitor
from headway.runtimes.api import Environment
from headway.server import clock
from headway.server.config_history import ConfigHistory
from headway.server.evaluator import Evaluator
from headway.server.monitor import Monitor
from headway.storage.database import StoreUnavailable
from headway.storage.queries import Filter, find_runs

TICK_S = 1.0
STORE_TRIED_AGAIN_AFTER_S = 2.0
# Long enough for every check to notice, and end its processes.
WINDS_DOWN_IN_S = 0.3

_UNSETTLED = ("working", "waiting", "stuck", "uncertain")
_RUNS_RESUMED_AT_MOST = 100_000


class Contracts:
    """Its methods run on the desk's thread, and it has no clock.

    A replica that does not lead only keeps its configuration current, and runs the checks that a person asks it for.
    """

    def __init__(
        self,
        desk: Evaluator,
        environment: Environment,
        folders: dict[tuple[str, str], str],
        config: Config,
        path: Path | None,
        *,
        key: bytes,
        on_desk: OnDesk,
        keeps_time: bool = True,
    ) -> None:
        self.editions = ConfigHistory(config, path, desk.problems)
        self.binder = Binder(desk, self.editions, folders)
        self.checker = CheckRunner(desk, folders, on_desk)
        self.prober = ProbeRunner(desk, key, on_desk)
        self.timekeeper = ScheduleMonitor(desk, folders)
        self.desk, self._environment = desk, environment
        self._priced_by: Config | None = None
        self._leads, self._keeps_time = desk.leads, keeps_time and desk.leads

    def start(self, now: Instant) -> None:
        """Take up the runs that were under way when the server stopped."""
        self._refresh(now)
        self.desk.listeners.append(self.hear)
        if not (self._leads and (tasks := self.editions.latest.tasks)):
            return
        wanted = [Filter(task=task.name, states=_UNSETTLED, since=now - FORGOTTEN_AFTER_S) for task in tasks]
        wanted.append(Filter(states=_UNSETTLED, since=now - FRESH_S))
        with self.desk.database.transaction() as connection:
            runs = [run for each in wanted for run in find_runs(connection, each, now, _RUNS_RESUMED_AT_MOST).runs]
        self.desk.judge_again({run.operation for run in runs})

    def stop(self) -> bool:
        """Return whether anything was under way."""
        was_busy = bool(self.checker.rounds or self.prober.watches)
        with suppress(ValueError):
            self.desk.listeners.remove(self.hear)
        self.checker.call_off_all()
        self.prober.stop_all()
        return was_busy

    def hear(self, runs: list[RunState], now: Instant) -> list[Event]:
        self._refresh(now)
        events: list[Event] = []
        for run in runs:
            self.timekeeper.hear(run, now)
            if not (self._leads or run.key in self.checker.rounds):
                continue
            if bound := self.binder.bind(run, now):
                events.append(bound)
            elif binding := self.binder.binding(run):
                events += self.checker.hear(run, binding, now)
                self.prober.hear(run, binding, now)
        return events

    def tick(self, now: Instant) -> Instant:
        """Return when there is next something to do."""
        self._refresh(now)
        self.prober.tick(now)
        self.timekeeper.tick(now)
        if undecided := self.binder.undecided:
            self.desk.judge_again(undecided)
            undecided.clear()
        return min(self.prober.next_due, self.timekeeper.next_due)

    def _refresh(self, now: Instant) -> None:
        self.editions.refresh(now)
        if self._priced_by is not self.editions.latest:
            self._priced_by, self._environment.prices.own = self.editions.latest, self.editions.latest.rates
        if self._keeps_time:
            self.timekeeper.adopt(self.editions.latest.tasks, now)


in_force: WeakKeyDictionary[Monitor, Contracts] = WeakKeyDictionary()


async def apply_contracts(monitor: Monitor, *, keeps_time: bool = True) -> None:
    deliveries: set[asyncio.Task[None]] = set()

    async def deliver(work: Callable[[Instant], None]) -> None:
        while True:
            try:
                return await monitor.at_desk(lambda: work(clock.now()))
            except StoreUnavailable:
                await asyncio.sleep(STORE_TRIED_AGAIN_AFTER_S)
            except Exception:
                return monitor.desk.complain("the result of a check or probe could not be recorded")

    def begin_delivery(work: Callable[[Instant], None]) -> None:
        if not monitor.stopping:
            deliveries.add(task := asyncio.create_task(deliver(work)))
            task.add_done_callback(deliveries.discard)

    def on_desk(work: Callable[[Instant], None]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            monitor.loop.call_soon_threadsafe(begin_delivery, work)

    def start() -> Contracts:
        # Kept if the job is started again, or a full disk would make it forget the runs' editions.
        if monitor not in in_force:
            key, config, path = home.key(str(monitor.data)), monitor.config, monitor.config_path
            contracts = Contracts(
                monitor.desk,
                monitor.environment,
                monitor.folders,
                config,
                path,
                key=key,
                on_desk=on_desk,
                keeps_time=keeps_time,
            )
            contracts.start(clock.now())
            in_force[monitor] = contracts
        return in_force[monitor]

    contracts = await monitor.at_desk(start)
    try:
        while True:
            due = await monitor.at_desk(lambda: contracts.tick(clock.now()))
            monitor.config = contracts.editions.latest
            await asyncio.sleep(min(max(due - clock.now(), 0.05), TICK_S))
    except asyncio.CancelledError:
        if await monitor.at_desk(in_force.pop(monitor).stop):
            await asyncio.sleep(WINDS_DOWN_IN_S)
        for task in deliveries:
            task.cancel()
        raise
