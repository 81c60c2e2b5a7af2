"""Find, on the server, the other runs that were at work on this host during a run."""

from collections.abc import Iterator
from concurrent.futures import Future, wait
from functools import partial
from math import inf

from headway.model.events import Instant, RunKey
from headway.model.records import RunRecord
from headway.outcomes.context import CallSoon, CheckContext
from headway.outcomes.matching import folder_for
from headway.outcomes.schedules import is_slot
from headway.outcomes.workspace.host import Host, WrappedCommand
from headway.outcomes.workspace.inspection import Neighbours
from headway.outcomes.workspace.parties import AT_WORK, Party, family, party_of, promised_paths, workspace_name
from headway.server.pipeline import Pipeline
from headway.storage.queries import Filter, find_runs

MAX_NEIGHBOURS = 1000
LOOK_EVERY_S, QUIET_WITHIN_S = 2.0, 3600.0

_POLL_S = 0.1
_UNSETTLED = Filter(states=("working", "waiting", "stuck", "uncertain"))
_AT_WORK = Filter(states=("working", "waiting"))


class Neighbourhood:
    """It belongs to the writer's thread."""

    def __init__(self, pipeline: Pipeline, host: Host, call_soon: CallSoon) -> None:
        self._pipeline, self._host, self._call_soon = pipeline, host, call_soon
        self._awaited: dict[RunKey, tuple[set[str], Instant]] = {}
        """By run, the neighbours that it waits for, and until when."""
        self._looked_at = -inf

    def asker(self, key: RunKey, context: CheckContext) -> Neighbours:
        """Return the function by which a check's thread asks for a run's neighbours."""

        def answer(
            found: Future[list[Party]], commands: list[WrappedCommand], workspace: str | None, now: Instant
        ) -> None:
            try:
                found.set_result(self._of(key, commands, workspace, now))
            except Exception as error:
                found.set_exception(error)

        def ask(_: str, workspace: str | None) -> list[Party]:
            found: Future[list[Party]] = Future()
            # A day's commands are many files, so they are read on this thread.
            commands = self._host.commands.all()
            self._call_soon(partial(answer, found, commands, workspace))
            while not wait([found], _POLL_S).done:
                context.time_left()
            return found.result()

        return ask

    def await_quiet(self, key: RunKey, neighbours: set[str], now: Instant) -> None:
        if neighbours:
            self._awaited[key] = neighbours, now + QUIET_WITHIN_S

    def take_quiet(self, now: Instant) -> list[RunKey]:
        """Return the runs whose awaited neighbours have all stopped, and stop waiting for them."""
        if not self._awaited or abs(now - self._looked_at) < LOOK_EVERY_S:
            return []
        self._looked_at = now
        with self._pipeline.database.transaction() as connection:
            active = {run.run for run in find_runs(connection, _UNSETTLED, now, MAX_NEIGHBOURS).runs if _is_active(run)}
        active.update(each.run for each in self._host.commands.all() if each.as_party().is_active)
        quiet = [key for key, (ids, _) in self._awaited.items() if ids.isdisjoint(active)]
        self._awaited = {key: each for key, each in self._awaited.items() if key not in quiet and now < each[1]}
        return quiet

    def _of(self, key: RunKey, commands: list[WrappedCommand], workspace: str | None, now: Instant) -> list[Party]:
        if (run := self._pipeline.evaluator.read_run(key, now)) is None:
            return []
        own, known = {each.id for each in (*run.lineage(), *family(run))}, {each.run for each in commands}
        found = [each.as_party() for each in commands if {*own, run.operation}.isdisjoint((each.run, each.parent))]
        for record in _recent(self._pipeline, run.summary.began_at, now):
            is_related = record.operation == run.operation and (record.run in own or run.summary.is_wrapped)
            if not (is_related or record.parent or record.host or record.run in known or is_slot(record)):
                found += _party(record, self._pipeline, self._host, workspace, now)
        return found


def _is_active(run: RunRecord) -> bool:
    return not run.closed and (run.reason in AT_WORK or run.state == "waiting")


def _recent(pipeline: Pipeline, since: Instant, now: Instant) -> Iterator[RunRecord]:
    """Yield the runs with evidence since then, and those that are in a long call."""
    with pipeline.database.transaction() as connection:
        pages = [find_runs(connection, each, now, MAX_NEIGHBOURS) for each in (Filter(since=since), _AT_WORK)]
    yield from {record.key: record for page in pages for record in page.runs}.values()


def _party(record: RunRecord, pipeline: Pipeline, host: Host, wanted: str | None, now: Instant) -> Iterator[Party]:
    task = next((task for task in pipeline.configs.latest.tasks if task.name == record.task), None)
    own_folder = pipeline.folders.get(record.key)
    folder = folder_for(task, own_folder) if task else None
    workspace = workspace_name(own_folder or folder, host.fingerprints)
    if wanted not in (None, workspace):
        return
    promises = promised_paths(((check, folder) for check in task.checks), host.fingerprints) if task else frozenset()
    began_at, ended_at = record.started_at.timestamp(), record.last_evidence_at.timestamp()
    if record.receipt:
        judge = pipeline.evaluator.read_judge(record.operation, now)
        if judge and (run := judge.runs.get(record.key)):
            yield party_of(run, judge, now, workspace=workspace, promises=promises)
    elif workspace or promises:
        is_active = _is_active(record)
        # A check's result is evidence too, but no sign that the run was still at work.
        alive_at = record.signals.reachability.at
        until = inf if is_active else alive_at.timestamp() if alive_at else ended_at
        spans = ((began_at, until),)
        yield Party(
            id=record.run, began_at=began_at, spans=spans, workspace=workspace, promises=promises, is_active=is_active
        )
