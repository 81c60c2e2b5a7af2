"""Encode events for storage: each as a MessagePack array of its kind's number and its fields, by position.

This is a stored format. Add a kind at the end of `LAYOUTS` and a field at the end of its line, and move nothing:
a row that was written before a field existed is then shorter, and takes the default. Such fields follow a `|`, and are
left off when they are empty, because an event that is sent again is known by its bytes.
"""

from collections.abc import Callable
from functools import cache
from operator import attrgetter

import msgspec

from headway.model import events as ev
from headway.model.pickling import constructor

COMMON = "id run source event_at boot_id source_seq depends_on elapsed_s clock_error_s trace_id"
_STARTED = (
    "agent parent window_s window_steps heartbeat_s checks metrics infer_progress spend_without_progress_usd"
    " spend_without_progress_tokens unattended owner runtime project worktree branch job task versions host"
)
_WAIT = "wait blocker blocker_type blocker_operation reason owner due_in_s authority parked lapses call group quorum"

LAYOUTS: dict[type[ev.Event], str] = {
    ev.Started: _STARTED,
    ev.ContractBound: _STARTED,
    ev.Joined: "alias alias_operation",
    ev.Heartbeat: "| busy longest_s",
    ev.ContactFailed: "",
    ev.ToolStarted: "call tool timeout_s input",
    ev.ToolFinished: "call tool ok input output failing_tests polling | reply reads",
    ev.Compacted: "",
    ev.Usage: "request model input_tokens output_tokens cache_read_tokens cache_write_tokens cost_usd",
    ev.Progress: "metric artifact_hash value better",
    ev.WaitStarted: _WAIT,
    ev.ListedWait: f"since last_progress_at {_WAIT}",
    ev.WaitEnded: "wait",
    ev.ClaimedDone: "reason",
    ev.Failed: "reason",
    ev.Cancelled: "reason",
    ev.Closed: "reason",
    ev.Resumed: "alias",
    ev.OutcomeChecked: "check result version rubric uncertainty | cause detail tests_removed",
    ev.SlotMissed: "",
    ev.Dismissed: "| by dismissal seen_reason quiet_s undo",
    ev.CheckIgnored: "check",
    ev.Acted: "action result number subjects",
    ev.ClosingMessage: "asks claims has_history number",
    ev.Moved: "project worktree branch number",
    ev.ClaimRefuted: "claim",
    ev.Replied: "input output",
    ev.MonitorBlind: "",
}

_FIELDS: list[tuple[type[ev.Event], list[str]]] = [
    (kind, f"{COMMON} {own}".replace("|", "").split()) for kind, own in LAYOUTS.items()
]
_GETTERS = {
    kind: (number, attrgetter(*fields), len(LAYOUTS[kind].partition("|")[2].split()))
    for number, (kind, fields) in enumerate(_FIELDS)
}

# Sorted, so that a redelivered event has the same bytes whatever the order of its `versions`.
_encode = msgspec.msgpack.Encoder(order="deterministic").encode
_decode = msgspec.msgpack.Decoder().decode


def encode_event(event: ev.Event) -> bytes:
    """Encode an event without its operation and `observed_at`, which have their own columns."""
    number, fields_of, later = _GETTERS[type(event)]
    values = fields_of(event)
    while later and not values[-1]:
        values, later = values[:-1], later - 1
    return _encode((number, *values))


def decode_event(body: bytes, operation: str, observed_at: ev.Instant) -> ev.Event:
    number, *values = _decode(body)
    return _constructor(number, len(values))(operation, observed_at, *values)


@cache
def _constructor(number: int, stored: int) -> Callable[..., ev.Event]:
    kind, names = _FIELDS[number]
    return constructor(kind, ("operation", "observed_at", *names[:stored]))
