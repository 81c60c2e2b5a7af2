"""Routes with which people decide on recoveries, and agents' processes fetch their messages."""

from collections.abc import Callable
from functools import partial
from typing import Annotated

from litestar import get, post
from litestar.di import NamedDependency
from litestar.params import FromQuery, QueryParameter
from msgspec import Meta, Struct, field

from headway.model.events import MAX_LIST, Instant, Name, RunKey
from headway.recovery import repository
from headway.recovery.model import Action, InboxVia, Recovery, Refused, Stage, marked_message
from headway.recovery.worker import Dispatcher, NoSuchRecovery, addressed
from headway.server.app import App
from headway.server.monitor import Monitor
from headway.web.access import is_writer_of, principal_of
from headway.web.api import Cursor, Id, Limit, paged
from headway.web.bodies import AnyRequest, http_error, read_json

_FETCHERS = {"hook": "the hook", "stop_hook": "the hook", "inbox": "the run's process", "wrapper": "`headway run`"}


class RecoveryPage(Struct, frozen=True):
    recoveries: list[Recovery]
    next: str | None


class Approval(Struct, frozen=True, forbid_unknown_fields=True):
    message: str | None = None


class InboxRequest(Struct, frozen=True):
    via: InboxVia
    runs: Annotated[list[tuple[Name, Name]], Meta(max_length=MAX_LIST)]
    """Pairs of an operation and a run id."""
    peek: bool = field(default=False, name="only_look")


class InboxMessage(Struct, frozen=True):
    id: int
    idempotency_key: str
    operation: str
    run: str
    action: Action
    wait: str | None
    message: str


class InboxResponse(Struct):
    messages: list[InboxMessage] = field(default_factory=list, name="letters")
    hold: bool = False
    """A message may still come for a run that is about to end. After a peek: a message is ready."""
    holds_stops: bool = False
    """Some task has `hold_stop`."""


class Acknowledgement(Struct, frozen=True):
    idempotency_key: str


@get("/api/v1/recoveries", summary="List recoveries, the newest first")
async def list_recoveries(
    monitor: NamedDependency[Monitor],
    live: FromQuery[bool | None] = None,
    states: Annotated[list[Stage] | None, QueryParameter(name="state")] = None,
    incident: Annotated[int | None, QueryParameter(ge=0, lt=2**62)] = None,
    operation: FromQuery[str | None] = None,
    limit: Limit = 100,
    cursor: Cursor = None,
) -> RecoveryPage:
    found = await monitor.query(
        repository.find_recoveries,
        live=live,
        states=states or (),
        incident=incident,
        operation=operation,
        limit=limit + 1,
        before=cursor,
    )
    return RecoveryPage(*paged(found, limit))


@get("/api/v1/recoveries/{id:int}", summary="Get a recovery, with its log")
async def get_recovery(monitor: NamedDependency[Monitor], id: Id) -> Recovery:
    return await _found(monitor, id)


@post("/api/v1/recoveries/{id:int}/approve", status_code=200, summary="Approve a proposal")
async def approve(request: AnyRequest, app: NamedDependency[App], id: Id) -> Recovery:
    """The body is empty, or `{"message": "..."}` to edit the message."""
    edit = (await read_json(request, Approval)).message
    try:
        message = None if edit is None else marked_message(edit)
    except ValueError as error:
        raise http_error(400, str(error)) from None
    return await _dispatch(app, lambda each, now: each.approve(id, principal_of(request).name, message, now))


@post("/api/v1/recoveries/{id:int}/reject", status_code=200, summary="Reject a recovery before its delivery")
async def reject(request: AnyRequest, app: NamedDependency[App], id: Id) -> Recovery:
    return await _dispatch(app, lambda each, now: each.reject(id, principal_of(request).name, now))


@post("/api/v1/inbox", status_code=200, summary="Fetch the approved messages for the caller's own runs")
async def fetch_inbox(request: AnyRequest, app: NamedDependency[App]) -> InboxResponse:
    """For the hook, the SDK and `headway run`. Each message is handed out once."""
    asked = await read_json(request, InboxRequest)
    via, is_ending = asked.via, asked.via in ("stop_hook", "wrapper")
    reply = InboxResponse(holds_stops=any(task.hold_stop for task in app.monitor.config.tasks))
    names = [operation for operation, _ in asked.runs]
    operations = set(names) if is_ending else await app.monitor.query(addressed, names, via)

    def fetch(key: RunKey, dispatcher: Dispatcher, now: Instant) -> None:
        dispatcher.evaluate(key[0], now)
        if asked.peek:
            reply.hold |= bool(dispatcher.ready_for(key, via, now))
            return
        taken = dispatcher.take(key, via, now)
        for each in taken:
            reply.messages.append(
                InboxMessage(each.id, each.idempotency_key, *key, each.action, each.wait, each.message)
            )
        reply.hold |= is_ending and not taken and dispatcher.is_worth_waiting(key, via, now)

    for key in dict.fromkeys(asked.runs):
        if key[0] in operations and await is_writer_of(request, key):
            await app.dispatcher.call(partial(fetch, key))
    return reply


@post("/api/v1/inbox/{id:int}/taken", status_code=204, summary="Confirm that a message has arrived")
async def acknowledge_message(request: AnyRequest, app: NamedDependency[App], id: Id) -> None:
    sent, recovery = await read_json(request, Acknowledgement), await _found(app.monitor, id)
    was_fetched = recovery.route.via in _FETCHERS and sent.idempotency_key == recovery.idempotency_key
    if not (was_fetched and await is_writer_of(request, recovery.key)):
        raise http_error(403, f"recovery {id} was not handed to this caller")
    note = f"{_FETCHERS[recovery.route.via]} took it"
    await _dispatch(app, lambda each, now: each.finish(id, "taken", note, now))


async def _found(monitor: Monitor, id: int) -> Recovery:
    if not (recovery := await monitor.query(repository.get_recovery, id)):
        raise http_error(404, f"there is no recovery {id}")
    return recovery


async def _dispatch(app: App, work: Callable[[Dispatcher, Instant], Recovery]) -> Recovery:
    try:
        return await app.dispatcher.call(work)
    except Refused as cause:
        raise http_error(404 if isinstance(cause, NoSuchRecovery) else 409, str(cause)) from None
