"""Recoveries: what a person decides, and what an agent's own process fetches."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Literal, TypeVar

import msgspec
from litestar import get, post
from litestar.di import NamedDependency
from litestar.params import FromQuery, PathParameter, QueryParameter
from msgspec import Meta, Struct

from headway.model.events import MAX_LIST, Instant, Name
from headway.recovery import dispatch, repository
from headway.recovery.dispatch import Dispatcher
from headway.recovery.model import Action, Recovery, Refused, Stage, marked
from headway.server.app import App
from headway.server.monitor import Monitor
from headway.web.access import principal_of, speaks_for
from headway.web.api.runs import MAX_PAGE
from headway.web.bodies import AnyRequest, read_body, refusal

MAX_BODY = 1 << 20

Result = TypeVar("Result")
_Id = Annotated[int, PathParameter(ge=0, lt=2**62)]
_TAKERS = {"hook": "the hook", "stop_hook": "the hook", "inbox": "the run's process", "wrapper": "`headway run`"}


class RecoveryPage(Struct, frozen=True):
    recoveries: list[Recovery]
    next: str | None


class Approval(Struct, frozen=True, forbid_unknown_fields=True):
    message: str | None = None


class Asking(Struct, frozen=True):
    via: Literal["hook", "stop_hook", "inbox", "wrapper"]
    runs: Annotated[list[tuple[Name, Name]], Meta(max_length=MAX_LIST)]
    """Each an operation and a run."""
    only_look: bool = False


class Letter(Struct, frozen=True):
    id: int
    idempotency_key: str
    operation: str
    run: str
    action: Action
    wait: str | None
    message: str


class Mail(Struct):
    letters: list[Letter] = []
    hold: bool = False
    """Something may yet come for a run that is about to end, or is ready for one that only looks."""
    holds_stops: bool = False
    """Some task has `hold_stop`."""


class Receipt(Struct, frozen=True):
    idempotency_key: str


@get("/api/v1/recoveries", summary="List recoveries, the newest first")
async def list_recoveries(
    monitor: NamedDependency[Monitor],
    live: FromQuery[bool | None] = None,
    states: Annotated[list[Stage] | None, QueryParameter(name="state")] = None,
    incident: Annotated[int | None, QueryParameter(ge=0, lt=2**62)] = None,
    operation: FromQuery[str | None] = None,
    limit: Annotated[int, QueryParameter(ge=1, le=MAX_PAGE)] = 100,
    cursor: Annotated[int | None, QueryParameter(ge=0, lt=2**62)] = None,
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
    return RecoveryPage(found[:limit], str(found[limit - 1].id) if len(found) > limit else None)


@get("/api/v1/recoveries/{id:int}", summary="One recovery, with its log")
async def get_recovery(monitor: NamedDependency[Monitor], id: _Id) -> Recovery:
    return await _found(monitor, id)


@post("/api/v1/recoveries/{id:int}/approve", status_code=200, summary="Approve a proposal")
async def approve(request: AnyRequest, app: NamedDependency[App], id: _Id) -> Recovery:
    """The body is empty, or `{"message": "..."}` to edit the message."""
    edit = (await _body(request, Approval)).message
    try:
        message = None if edit is None else marked(edit)
    except ValueError as error:
        raise refusal(400, str(error)) from None
    return await _dispatch(app, lambda each, now: each.approve(id, principal_of(request).name, message, now))


@post("/api/v1/recoveries/{id:int}/reject", status_code=200, summary="Reject it, until its delivery begins")
async def reject(request: AnyRequest, app: NamedDependency[App], id: _Id) -> Recovery:
    return await _dispatch(app, lambda each, now: each.reject(id, principal_of(request).name, now))


@post("/api/v1/inbox", status_code=200, summary="Take what is approved for the caller's own runs")
async def fetch_mail(request: AnyRequest, app: NamedDependency[App]) -> Mail:
    """For the hook, the SDK and `headway run`. A letter is handed out once."""
    asking = await _body(request, Asking)
    via, monitor = asking.via, app.monitor
    mail, is_ending = (
        Mail(holds_stops=any(task.hold_stop for task in monitor.config.tasks)),
        via in ("stop_hook", "wrapper"),
    )
    names = [operation for operation, _ in asking.runs]
    addressed = set(names) if is_ending else await monitor.query(dispatch.addressed, names, via)

    def look(operation: str, run: str, dispatcher: Dispatcher, now: Instant) -> None:
        dispatcher.evaluate(operation, now)
        if asking.only_look:
            mail.hold |= bool(dispatcher.ready_for((operation, run), via, now))
            return
        taken = dispatcher.take((operation, run), via, now)
        mail.letters += [
            Letter(each.id, each.idempotency_key, operation, run, each.action, each.wait, each.message)
            for each in taken
        ]
        mail.hold |= is_ending and not taken and dispatcher.is_worth_waiting((operation, run), via, now)

    for operation, run in dict.fromkeys(asking.runs):
        if operation in addressed and await speaks_for(request, operation, run):
            await app.dispatcher.call(partial(look, operation, run))
    return mail


@post("/api/v1/inbox/{id:int}/taken", status_code=204, summary="Say that a letter has arrived")
async def confirm_letter(request: AnyRequest, app: NamedDependency[App], id: _Id) -> None:
    receipt, recovery = await _body(request, Receipt), await _found(app.monitor, id)
    is_its_taker = recovery.way.via in _TAKERS and receipt.idempotency_key == recovery.idempotency_key
    if not (is_its_taker and await speaks_for(request, *recovery.key)):
        raise refusal(403, f"recovery {id} was not handed to this caller")
    note = f"{_TAKERS[recovery.way.via]} took it"
    await _dispatch(app, lambda each, now: each.finish(id, "taken", note, now))


async def _body(request: AnyRequest, kind: type[Result]) -> Result:
    body = (await read_body(request, MAX_BODY)).removeprefix(b"\xef\xbb\xbf")
    try:
        return msgspec.json.decode(body.strip() or b"{}", type=kind)
    except (ValueError, RecursionError) as error:
        raise refusal(400, f"the body cannot be read: {error}") from None


async def _found(monitor: Monitor, id: int) -> Recovery:
    if not (recovery := await monitor.query(repository.get_recovery, id)):
        raise refusal(404, f"there is no recovery {id}")
    return recovery


async def _dispatch(app: App, work: Callable[[Dispatcher, Instant], Result]) -> Result:
    try:
        return await app.dispatcher.call(work)
    except Refused as cause:
        raise refusal(404 if isinstance(cause, dispatch.NoSuchRecovery) else 409, str(cause)) from None
