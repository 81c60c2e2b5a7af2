"""Routes for runs and operations: read them, follow their changes and verify them."""

import asyncio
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
from headway.engine.titles import Titles
from headway.model.events import CheckResult
from headway.model.parsing import quoted, time_or_age
from headway.model.records import Checked, FollowUp, OperationRecord, RunRecord, Verification
from headway.model.verdicts import State
from headway.outcomes.claims import CannotVerifyError
from headway.server import clock
from headway.server.app import App
from headway.server.monitor import Monitor
from headway.storage import event_log, key_value, queries
from headway.storage.queries import Filter, Order, Page
from headway.web.access import is_still_authorized
from headway.web.api import MAX_PAGE, Cursor, Limit
from headway.web.bodies import AnyRequest, http_error

KEEP_ALIVE_S = 15.0


@get("/api/v1/runs", summary="List runs")
async def list_runs(
    monitor: NamedDependency[Monitor],
    titles: NamedDependency[Titles],
    states: Annotated[list[State] | None, QueryParameter(name="state", description="Repeat it for several.")] = None,
    follow_up: Annotated[list[FollowUp] | None, QueryParameter(description="Repeat it for several.")] = None,
    reason: FromQuery[str | None] = None,
    attention: FromQuery[bool | None] = None,
    your_turn: FromQuery[bool | None] = None,
    operation: FromQuery[str | None] = None,
    agent: FromQuery[str | None] = None,
    runtime: FromQuery[str | None] = None,
    project: FromQuery[str | None] = None,
    job: FromQuery[str | None] = None,
    task: FromQuery[str | None] = None,
    name: Annotated[str | None, QueryParameter(description="An agent, OPERATION/RUN, or an id's prefix.")] = None,
    since: Annotated[str | None, QueryParameter(description="Active since this time, or age such as 2h.")] = None,
    order: Annotated[Order, QueryParameter(description="The newest first, by follow-up, or by urgency.")] = "newest",
    limit: Limit = 100,
    cursor: Cursor = None,
) -> Page:
    now = clock.now()
    wanted = Filter(
        states=states or (),
        follow_ups=follow_up or (),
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
    page = await monitor.query(queries.find_runs, wanted, now, limit, cursor, order)
    return Page([titles.add_to(run) for run in page.runs], page.next)


def _cutoff(since: str, now: float) -> float:
    try:
        return time_or_age(since, now)
    except ValueError as error:
        raise http_error(400, f"`since`: {error}") from None


async def one_run(monitor: Monitor, run: str, operation: str | None) -> RunRecord:
    """Find a run by its id, still percent-encoded from the path. An id is unique only within its operation."""
    wanted = Filter(run=unquote(run), operation=operation)
    found = (await monitor.query(queries.find_runs, wanted, clock.now(), 2)).runs
    if not found:
        raise http_error(404, f"there is no run {quoted(wanted.run)}")
    if len(found) > 1:
        raise http_error(409, f"several operations have a run {quoted(wanted.run)}; name one with ?operation=")
    return found[0]


@get("/api/v1/runs/{run:str}", summary="Get a run")
async def get_run(
    monitor: NamedDependency[Monitor],
    titles: NamedDependency[Titles],
    run: FromPath[str],
    operation: FromQuery[str | None] = None,
) -> RunRecord:
    return titles.add_to(await one_run(monitor, run, operation))


@get("/api/v1/operations/{operation:str}", summary="Get an operation's diagnoses, waits and cycles")
async def get_operation(monitor: NamedDependency[Monitor], operation: FromPath[str]) -> OperationRecord:
    found = await monitor.query(queries.find_operations, [unquote(operation)])
    if not found:
        raise http_error(404, f"there is no operation {quoted(unquote(operation))}")
    return found[0]


@get("/api/v1/operations/{operation:str}/timeline", summary="Get an operation's events in causal order")
async def get_timeline(monitor: NamedDependency[Monitor], operation: FromPath[str]) -> Timeline:
    found = await monitor.query(_timeline, unquote(operation))
    if not found.operations:
        raise http_error(404, f"there is no operation {quoted(unquote(operation))}")
    return found


def _timeline(connection: sa.Connection, name: str) -> Timeline:
    groups = event_log.linked_groups(connection, event_log.named(connection, [name]))
    events = [event for group in groups for log in event_log.load(connection, group).values() for event in log]
    by_operation = by_true_operation(events)
    return timeline_of({name: by_operation[name]} if name in by_operation else {})


@get("/api/v1/changes", summary="Stream changes of verdict, attention or follow-up", media_type="text/event-stream")
async def stream_changes(
    request: AnyRequest,
    monitor: NamedDependency[Monitor],
    titles: NamedDependency[Titles],
    after: Annotated[int | None, HeaderParameter(name="Last-Event-ID", ge=0, lt=2**62)] = None,
) -> ServerSentEvent:
    """Server-sent events named `run`. With `Last-Event-ID`, each run changed since then comes once, up to date."""
    start = await monitor.query(key_value.read_counter, "revision") if after is None else after

    async def messages(revision: int) -> AsyncIterator[ServerSentEventMessage]:
        yield ServerSentEventMessage(str(revision), event="ready", id=revision)
        sent_at = time.monotonic()
        while not monitor.stopping and await is_still_authorized(request):
            changes = await monitor.query(queries.changed_runs, revision, clock.now(), MAX_PAGE)
            for revision, run in changes:
                yield ServerSentEventMessage(msgspec.json.encode(titles.add_to(run)).decode(), event="run", id=revision)
            if time.monotonic() - sent_at > KEEP_ALIVE_S:
                sent_at = time.monotonic()
                yield ServerSentEventMessage(str(revision), event="ready", id=revision)
            if not changes:
                await monitor.next_verdicts(within_s=1.0)

    return ServerSentEvent(messages(start))


@post("/api/v1/runs/{run:str}/verify", status_code=200, summary="Run a claim's checks again, or record a judgment")
async def verify_run(
    app: NamedDependency[App],
    titles: NamedDependency[Titles],
    run: FromPath[str],
    operation: FromQuery[str | None] = None,
    check: Annotated[str | None, QueryParameter(description="Only this check.")] = None,
    result: Annotated[CheckResult | None, QueryParameter(description="A person's judgment. No check is run.")] = None,
    uncertainty: Annotated[float | None, QueryParameter(ge=0, le=1, description="That judgment's uncertainty.")] = None,
) -> Verification:
    """The reply comes when the checks have ended. They continue if the caller disconnects."""
    found = await one_run(app.monitor, run, operation)
    if uncertainty is not None and result is None:
        raise http_error(400, "`uncertainty` needs a `result`")
    key, reports = found.key, {}
    try:
        if result:
            reports = await app.claims.call(
                lambda each, now: each.record_judgment(key, check, result, uncertainty, now)
            )
        elif round := await app.claims.call(lambda each, now: each.check_again(key, check, now)):
            reports = await asyncio.wrap_future(round.done)
    except CannotVerifyError as cause:
        raise http_error(409, f"cannot verify {quoted(found.run)}: {cause}") from None
    await app.monitor.pipeline.call(lambda pipeline, now: pipeline.evaluator.evaluate_now([found.operation], now))
    checked = [Checked(name, report.result, report.detail) for name, report in reports.items()]
    return Verification(titles.add_to(await one_run(app.monitor, run, found.operation)), checked)
