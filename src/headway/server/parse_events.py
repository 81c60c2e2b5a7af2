"""Parse a body of native events, from a request or from the spool."""

from collections.abc import Callable, Iterable, Sequence
from io import BytesIO
from itertools import islice

import msgspec

from headway.auth.authorize import Admission
from headway.model.events import Event, Instant, MonitorBlind
from headway.runtimes.api import Environment
from headway.runtimes.body_limits import MAX_RECORDS, TooLarge
from headway.runtimes.native.fields import normalised
from headway.runtimes.native.reader import to_event
from headway.runtimes.tail import decode, is_document, split_document, without_bom

MAX_DEPTH = 100
MAX_BAD_ITEMS = 1000
REJECTIONS_LISTED = 100

Authorize = Callable[[Sequence[Event]], Admission]


class Rejection(msgspec.Struct, frozen=True, order=True):
    item: int
    """The item's position in the batch, from 1."""
    line: int
    cause: str


class Receipt(msgspec.Struct, omit_defaults=True):
    """The reply to a batch of events. Each list holds the first hundred of its kind."""

    accepted: int
    rejected: list[Rejection]
    forbidden: list[Rejection] = []
    """Valid events that are not this sender's to send."""
    not_counted: list[Rejection] = []
    """Checks that are accepted, to hold their place in the order, but verify nothing."""


def parse_events(
    body: bytes, environment: Environment, now: Instant, authorize: Authorize, *, behind_s: float | None = None
) -> tuple[Receipt, list[Event]]:
    """Return the reply and the admitted events. With `behind_s` they keep their own times, moved by that much."""
    items = list(islice(_items(without_bom(body)), MAX_RECORDS + 1))
    if len(items) > MAX_RECORDS:
        raise TooLarge(f"{MAX_RECORDS:,} events")
    events, places, rejected = [], [], list[Rejection]()
    for item, (line, text) in enumerate(items, 1):
        if len(rejected) == MAX_BAD_ITEMS:
            cause = f"after {MAX_BAD_ITEMS:,} bad items, this one and all that follow were not read"
            rejected.insert(REJECTIONS_LISTED - 1, Rejection(item, line, cause))
            break
        try:
            event = _event(text, environment, now if behind_s is None else None)
        except ValueError as error:
            rejected.append(Rejection(item, line, str(error)))
            continue
        if behind_s is not None:
            event = msgspec.structs.replace(event, observed_at=min(max(event.observed_at + behind_s, 0), now))
        events.append(event)
        places.append(item)

    def listed(causes: dict[int, str]) -> list[Rejection]:
        first = sorted(causes)[:REJECTIONS_LISTED]
        return [Rejection(places[index], items[places[index] - 1][0], causes[index]) for index in first]

    admitted, forbidden, not_counted = authorize(events)
    return Receipt(len(admitted), rejected[:REJECTIONS_LISTED], listed(forbidden), listed(not_counted)), list(admitted)


def _event(text: bytes, environment: Environment, received_at: Instant | None) -> Event:
    record = decode(text, msgspec.json.decode)
    if text.count(b"{") + text.count(b"[") > MAX_DEPTH and _is_deeper(record, MAX_DEPTH):
        raise ValueError(f"JSON is nested more than {MAX_DEPTH} deep")
    event = to_event(normalised(record), environment, received_at=received_at)
    if isinstance(event, MonitorBlind):
        raise ValueError("only the server itself can say that it was blind")
    return event


def _items(body: bytes) -> Iterable[tuple[int, bytes]]:
    if is_document(body.lstrip().partition(b"\n")[0]):
        return split_document(body)
    return ((line, text) for line, text in enumerate(BytesIO(body), 1) if not text.isspace())


def _is_deeper(value: object, limit: int) -> bool:
    level = [value] if isinstance(value, dict | list) else []
    for _ in range(limit):
        inside = (each.values() if type(each) is dict else each for each in level if each)
        level = [item for items in inside for item in items if type(item) is dict or type(item) is list]
    return bool(level)
