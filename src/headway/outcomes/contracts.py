"""Apply `headway.toml` in the server: bind runs to tasks, and drive their checks, probes and schedules.

Only the leader does so. Another replica keeps its configuration current, and runs the checks that a person asks it for.
"""

import asyncio
from collections.abc import Iterator, Sequence
from pathlib import Path

import sqlalchemy as sa

from headway.config import Task
from headway.engine.run import ATTENTION_EXPIRES_S, RunState
from headway.model.events import Event, Instant
from headway.outcomes.binder import FRESH_S, Binder, Binding
from headway.outcomes.claims import ClaimChecker
from headway.outcomes.context import CallSoon
from headway.outcomes.matching import task_for
from headway.outcomes.probe_runner import ProbeRunner
from headway.outcomes.probes import ProbeReader
from headway.outcomes.refuter import Refuter
from headway.outcomes.schedules import ScheduleMonitor
from headway.outcomes.workspace.host import Host
from headway.server import clock
from headway.server.cached_judge import CachedJudge, Transitions
from headway.server.pipeline import Pipeline
from headway.server.threads import Confined
from headway.storage import verdicts
from headway.storage.queries import Filter, find_runs

TICK_S, SHORTEST_TICK_S = 1.0, 0.05
# Long enough for every check to notice that it is cancelled, and end its processes.
WIND_DOWN_S = 0.3

_UNSETTLED = ("working", "waiting", "stuck", "uncertain")
_RUNS_RESUMED_AT_MOST = 100_000


class Contracts:
    def __init__(
        self, pipeline: Pipeline, call_soon: CallSoon, hash_key: bytes, data: Path | None, *, watches_schedules: bool
    ) -> None:
        self._pipeline, self._evaluator, self._watches_schedules = pipeline, pipeline.evaluator, watches_schedules
        self._binder = Binder(pipeline.configs, pipeline.folders)
        self._schedules: ScheduleMonitor | None = None
        self.claims = ClaimChecker(pipeline, self._binder, call_soon, Host(data, hash_key))
        self.refuter = Refuter(pipeline, call_soon, hash_key)
        self.probes = ProbeRunner(pipeline.ingestor.record, call_soon, self._show_probe_problem, hash_key)

    def take_lead(self, now: Instant) -> None:
        """Start applying contracts, and take up the runs that were under way when the last leader stopped."""
        if self._evaluator.is_leader:
            return
        if tasks := self._pipeline.configs.latest.tasks:
            wanted = [Filter(task=task.name, states=_UNSETTLED, since=now - ATTENTION_EXPIRES_S) for task in tasks]
            wanted.append(Filter(states=_UNSETTLED, since=now - FRESH_S))
            with self._pipeline.database.transaction() as connection:
                runs = [run for each in wanted for run in find_runs(connection, each, now, _RUNS_RESUMED_AT_MOST).runs]
            self._evaluator.invalidate({run.operation for run in runs})
        if self._watches_schedules:
            self._schedules = ScheduleMonitor(self._pipeline)
            self._schedules.use_tasks(tasks, now)
        self._evaluator.is_leader = True

    def stop(self) -> bool:
        """Give up the lead, and cancel all checks and probes. Return whether any was running."""
        was_busy = bool(self.claims.runner.rounds or self.probes.watches)
        self._evaluator.is_leader, self._schedules = False, None
        self.claims.runner.cancel_all()
        self.probes.stop_all()
        return was_busy

    def tick(self, now: Instant) -> Instant:
        """Do what is due by the clock, and return when there is next something to do."""
        self._pipeline.configs.reload(now)
        self.probes.tick(now)
        if self._evaluator.is_leader:
            self.claims.tick(now)
        if overdue := self._binder.take_overdue(now):
            self._evaluator.invalidate(overdue)
        if not self._schedules:
            return self.probes.next_due
        self._schedules.use_tasks(self._pipeline.configs.latest.tasks, now)
        self._schedules.tick(now)
        return min(self.probes.next_due, self._schedules.next_due)

    def bind(self, cached: CachedJudge, now: Instant) -> Iterator[Event]:
        """Yield the contracts that the changed runs lack, before their verdicts are saved."""
        for run in cached.changed if self._evaluator.is_leader else ():
            if cached.find(run.key) is run and (contract := self._binder.bind(run, cached.judge.aliases, now)):
                yield contract

    def leave_to_leader(self, connection: sa.Connection, transitions: Sequence[Transitions], now: Instant) -> None:
        """On another replica, mark the operations that a task matches as due for the leader."""
        if not self._evaluator.is_leader and (tasks := self._pipeline.configs.latest.tasks):
            matched = [each for each in transitions if any(task_for(tasks, run, None) for run in each.runs.values())]
            verdicts.set_due(connection, [id for each in matched for id in each.operations], verdicts.AWAITS_LEADER)

    def on_verdicts(self, transitions: Transitions, now: Instant) -> Iterator[Event]:
        """Test the changed runs' claims, and start and stop their checks and probes."""
        for run in transitions.runs if self._evaluator.is_leader else ():
            if self._schedules:
                self._schedules.on_verdict(run, now)
            # Passing checks would verify the run for good, so they wait until its claim has been tested.
            is_suspect = self.refuter.on_verdict(run, transitions.judge, now)
            if binding := self._binder.binding(run, transitions.judge.aliases):
                yield from () if is_suspect else self.claims.on_verdict(run, transitions.judge, binding, now)
                self._update_probes(run, binding, now)

    def _update_probes(self, run: RunState, binding: Binding, now: Instant) -> None:
        summary, watches = run.summary, self.probes.watches
        is_over = summary.claim or summary.ending or summary.proof or run.verdict.state == "unreachable"
        until = summary.evidence_at + ATTENTION_EXPIRES_S
        for id in watches.keys() & binding.contract_ids:
            watches[id].until = until
            if is_over or (watches[id].key, watches[id].context.folder) != (run.key, binding.context.folder):
                self.probes.stop(id)
        if is_over or now >= until or binding.is_wrappers or not binding.task.progress:
            return
        if (id := binding.contract_ids[0]) not in watches:
            context = binding.new_context(summary.began_at)
            self.probes.start(id, run.key, binding.task, context, summary.window_s).until = until

    def _show_probe_problem(self, task: Task, reader: ProbeReader) -> None:
        # A probe that cannot read makes a healthy run look stuck, so `headway doctor` must say so.
        name, cause = reader.probe.title, reader.problem
        problem = cause and f"the probe {name!r} of the task {task.name!r} gives no reading: {cause}"
        self._pipeline.diagnostics.set("probe", (task.name, name), problem, log=False)


async def apply_contracts(contracts: Confined[Contracts], *, is_leader: bool) -> None:
    """Keep the contracts' clock ticking, until the server stops or the lead changes hands."""
    try:
        if is_leader:
            await contracts.call(Contracts.take_lead)
        while True:
            due_at = await contracts.call(Contracts.tick)
            await asyncio.sleep(min(max(due_at - clock.now(), SHORTEST_TICK_S), TICK_S))
    except asyncio.CancelledError:
        if await contracts.call(lambda each, _: each.stop()):
            await asyncio.sleep(WIND_DOWN_S)
        raise
