"""The ways out: runs, operations and their changes."""

import time
from collections.abc import AsyncIterator
from typing import Annotated
from urllib.parse import unquote

import msgspec
import sqlalchemy as sa
from litestar import get, post
from litestar.di import NamedDependency
from litestar.params import FromPath, FromQuery, HeaderParameter, QueryParameter
from litestar.response import ServerSentEvent, ServerSentEventMessage

from headway.engine.aliases import by_true_operation
from headway.engine.timeline import Timeline, timeline_of
from headway.model.events import Dismissed, Instant
from headway.model.parsing import duration, instant, quoted
from headway.model.records import OperationRecord, RunRecord
from headway.model.verdicts import State
from headway.server import clock
from headway.server.monitor import Monitor
from headway.server.pipeline import Pipeline
from headway.storage import event_log, key_value, queries
from headway.storage.queries import Filter, Page
from headway.web.access import is_still_admitted
from headway.web.bodies import AnyRequest, refusal

MAX_PAGE = 1000
KEEP_ALIVE_S = 15.0


@get("/api/v1/runs", summary="List runs, the newest first")
async def list_runs(
    monitor: NamedDependency[Monitor],
    states: Annotated[list[State] | None, QueryParameter(name="state", description="Repeat it for several.")] = None,
    reason: FromQuery[str | None] = None,
    attention: FromQuery[bool | None] = None,
    your_turn: FromQuery[bool | None] = None,
    operation: FromQuery[str | None] = None,
    agent: FromQuery[str | None] = None,
    runtime: FromQuery[str | None] = None,
    project: FromQuery[str | None] = None,
    job: FromQuery[str | None] = None,
    task: FromQuery[str | None] = None,
    name: Annotated[str | None, QueryParameter(description="An agent, OPERATION/RUN, or how either id begins.")] = None,
    since: Annotated[
        str | None, QueryParameter(description="With evidence since this time or age, such as 2h.")
    ] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=MAX_PAGE)] = 100,
    cursor: Annotated[int | None, QueryParameter(ge=0, lt=2**62, description="The `next` of the page before.")] = None,
) -> Page:
    now = clock.now()
    wanted = Filter(
        states=states or (),
        reason=reason,
        attention=attention,
        your_turn=your_turn,
        operation=operation,
        agent=agent,
        runtime=runtime,
        project=project,
        job=job,
        task=task,
        name=name,
        since=_cutoff(since, now) if since else None,
    )
    return await monitor.query(queries.find_runs, wanted, now, limit, cursor)


def _cutoff(since: str, now: float) -> float:
    try:
        return instant(since) if ":" in since or "-" in since else now - duration(since)
    except ValueError as error:
        raise refusal(400, f"`since`: {error}") from None


async def one_run(monitor: Monitor, run: str, operation: str | None) -> RunRecord:
    """`run` is as it stands in the path. Its id is unique only within its operation."""
    wanted = Filter(run=unquote(run), operation=operation)
    found = (await monitor.query(queries.find_runs, wanted, clock.now(), 2)).runs
    if not found:
        raise refusal(404, f"there is no run {quoted(wanted.run)}")
    if len(found) > 1:
        raise refusal(409, f"several operations have a run {quoted(wanted.run)}; name one with ?operation=")
    return found[0]


@get("/api/v1/runs/{run:str}", summary="One run")
async def get_run(
    monitor: NamedDependency[Monitor], run: FromPath[str], operation: FromQuery[str | None] = None
) -> RunRecord:
    return await one_run(monitor, run, operation)


@post("/api/v1/runs/{run:str}/dismiss", status_code=200, summary="Take a run out of attention")
async def dismiss_run(
    monitor: NamedDependency[Monitor], run: FromPath[str], operation: FromQuery[str | None] = None
) -> RunRecord:
    """It keeps its verdict, and comes back if new evidence changes that."""
    found = await one_run(monitor, run, operation)
    if found.attention:
        await dismiss(monitor, [(found.operation, found.run)])
    return await one_run(monitor, run, found.operation)


async def dismiss(monitor: Monitor, runs: list[tuple[str, str]]) -> None:
    """Return once the verdicts show it."""
    id = f"dismissed:{time.time_ns()}"

    def record(pipeline: Pipeline, now: Instant) -> None:
        pipeline.ingestor.record(
            [
                Dismissed(id=f"{id}:{number}", run=run, operation=operation, source="headway", observed_at=now)
                for number, (operation, run) in enumerate(runs)
            ]
        )
        pipeline.evaluator.evaluate_now({operation for operation, _ in runs}, now)

    await monitor.pipeline.call(record)


@get("/api/v1/operations/{operation:str}", summary="One operation: its diagnoses, waits and cycles")
async def get_operation(monitor: NamedDependency[Monitor], operation: FromPath[str]) -> OperationRecord:
    found = await monitor.query(queries.find_operations, [unquote(operation)])
    if not found:
        raise refusal(404, f"there is no operation {quoted(unquote(operation))}")
    return found[0]


@get("/api/v1/operations/{operation:str}/timeline", summary="An operation's events in causal order")
async def get_timeline(monitor: NamedDependency[Monitor], operation: FromPath[str]) -> Timeline:
    found = await monitor.query(_timeline, unquote(operation))
    if not found.operations:
        raise refusal(404, f"there is no operation {quoted(unquote(operation))}")
    return found


def _timeline(connection: sa.Connection, name: str) -> Timeline:
    groups = event_log.joined(connection, event_log.named(connection, [name]))
    events = [event for group in groups for log in event_log.load(connection, group).values() for event in log]
    by_operation = by_true_operation(events)
    return timeline_of({name: by_operation[name]} if name in by_operation else {})


@get("/api/v1/changes", summary="A stream of runs whose verdict or attention changes", media_type="text/event-stream")
async def stream_changes(
    request: AnyRequest,
    monitor: NamedDependency[Monitor],
    after: Annotated[int | None, HeaderParameter(name="Last-Event-ID", ge=0, lt=2**62)] = None,
) -> ServerSentEvent:
    """Server-sent events named `run`. After `Last-Event-ID`, each run that changed meanwhile comes once, as it is."""
    start = await monitor.query(key_value.counted, "revision") if after is None else after

    async def messages(revision: int) -> AsyncIterator[ServerSentEventMessage]:
        yield ServerSentEventMessage(str(revision), event="ready", id=revision)
        spoke_at = time.monotonic()
        while not monitor.stopping and await is_still_admitted(request):
            changes = await monitor.query(queries.changed_runs, revision, clock.now(), MAX_PAGE)
            for revision, run in changes:
                yield ServerSentEventMessage(msgspec.json.encode(run).decode(), event="run", id=revision)
            if time.monotonic() - spoke_at > KEEP_ALIVE_S:
                spoke_at = time.monotonic()
                yield ServerSentEventMessage(str(revision), event="ready", id=revision)
            if not changes:
                await monitor.next_verdicts(within_s=1.0)

    return ServerSentEvent(messages(start))
