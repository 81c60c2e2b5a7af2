"""Prepare an event to leave the agent: reduce its content to fingerprints, and make its fields valid.

A rejected event would leave a gap in its run's sequence numbers. So an invalid value is logged and left out, and an
event that means nothing without that value is sent as a heartbeat.
"""

import logging
import re
from datetime import timedelta
from functools import lru_cache
from typing import SupportsFloat, SupportsIndex

import msgspec

from headway.client import JsonObject
from headway.client.content import to_json
from headway.detection.fingerprint import IDENTITY, Fingerprinter, to_text
from headway.detection.test_output import count_failing_tests
from headway.model.events import KINDS, MAX_NAME, Event

_CONTENT = ("input", "output", "artifact")
_ENVELOPE = frozenset({"kind", *Event.__struct_fields__})
_INVALID_FIELD = re.compile(r"at `\$\.(\w+)")


def to_name(value: object) -> str:
    """Return the value as text that an event's name fields accept."""
    return str(value).strip()[:MAX_NAME].encode(errors="replace").decode()


def prepare(event: JsonObject, fingerprints: Fingerprinter) -> JsonObject:
    """Return a valid native event, with fingerprints in place of `input`, `output` and `artifact`."""
    fields = {key: _to_field(value) for key, value in event.items() if value is not None and key not in _CONTENT}
    if (content := to_json(event.get("input"))) is not None and (fingerprint := fingerprints.of_input(content)):
        fields["input_hash"] = to_text(fingerprint)
    content = to_json(event.get("output"), is_output=True)
    if content is not None and (fingerprint := fingerprints.of_output(content)):
        fields["output_hash"] = to_text(fingerprint)
        if (failing := count_failing_tests(content)) is not None:
            fields.setdefault("failing_tests", failing)
    if (content := to_json(event.get("artifact"))) is not None and (fingerprint := fingerprints.of_input(content)):
        fields["artifact_hash"] = fingerprint[IDENTITY].hex()
    return _make_valid(fields)


@lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    logging.getLogger("headway").warning("Headway: %s", message)


def _to_field(value: object) -> object:
    if type(value) in (int, float, bool):
        return value
    if isinstance(value, str):
        return to_name(str.__str__(value))
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(to_name, value))
    if isinstance(value, dict):
        return {to_name(key): to_name(item) for key, item in value.items()}
    if isinstance(value, timedelta):
        return value.total_seconds()
    try:
        if isinstance(value, SupportsFloat | SupportsIndex):
            return int(number) if (number := float(value)).is_integer() else number
        return to_name(value)
    except Exception:
        return type(value).__name__


def _make_valid(fields: JsonObject) -> JsonObject:
    while True:
        try:
            msgspec.convert(fields, KINDS[fields["kind"]], strict=False)
            return fields
        except msgspec.ValidationError as error:
            field = match[1] if (match := _INVALID_FIELD.search(str(error))) else None
            if field and str(error).startswith("Expected `str") and isinstance(fields[field], int | float):
                fields[field] = str(fields[field])
            elif field:
                warn_once(f"`{field}` is left out of a {fields['kind']} event: {error}")
                del fields[field]
            elif fields["kind"] != "heartbeat":
                warn_once(f"a {fields['kind']} event is not reported: {error}")
                fields = {key: value for key, value in fields.items() if key in _ENVELOPE} | {"kind": "heartbeat"}
            else:
                raise
