"""Make an event fit to leave the agent: its content reduced to fingerprints, its fields such as the server takes.

A rejected event would leave a hole in its run's numbering. So a value that the format forbids is logged and left out,
and an event that means nothing without it goes as a heartbeat.
"""

import json
import logging
import marshal
import re
from dataclasses import asdict, is_dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Any, SupportsFloat, SupportsIndex

import msgspec

from headway.detection.fingerprint import IDENTITY, Fingerprinter, to_text
from headway.detection.test_output import count_failing_tests
from headway.model.events import KINDS, MAX_NAME, Event

Fields = dict[str, Any]

_CONTENT = ("input", "output", "artifact")
_ENVELOPE = frozenset({"kind", *Event.__struct_fields__})
_FIELD = re.compile(r"at `\$\.(\w+)")

_log = logging.getLogger("headway")


class _Snapshot(bytes):
    pass


def snapshot(content: object) -> object:
    """Content is read later, by when the agent may have changed it. Marshalling is the cheapest deep copy."""
    if type(content) not in (dict, list, tuple):
        return content
    try:
        return _Snapshot(marshal.dumps(content))  # type: ignore[arg-type]
    except ValueError:
        return content.copy() if isinstance(content, dict | list) else content


def name(value: object) -> str:
    return str(value).strip()[:MAX_NAME].encode(errors="replace").decode()


def prepared(event: Fields, fingerprints: Fingerprinter) -> Fields:
    fields = {key: _plain(value) for key, value in event.items() if value is not None and key not in _CONTENT}
    if (content := _as_json(event.get("input"))) is not None and (found := fingerprints.of_input(content)):
        fields["input_hash"] = to_text(found)
    if (content := _as_json(event.get("output"))) is not None and (found := fingerprints.of_output(content)):
        fields["output_hash"] = to_text(found)
        if (failing := count_failing_tests(content)) is not None:
            fields.setdefault("failing_tests", failing)
    if (content := _as_json(event.get("artifact"))) is not None and (found := fingerprints.of_input(content)):
        fields["artifact_hash"] = found[IDENTITY].hex()
    return _valid(fields)


@lru_cache(maxsize=256)
def warn_once(message: str) -> None:
    _log.warning("Headway: %s", message)


def _plain(value: object) -> object:
    if type(value) in (int, float, bool):
        return value
    if isinstance(value, str):
        return name(str.__str__(value))
    if isinstance(value, list | tuple | set | frozenset):
        return list(map(name, value))
    if isinstance(value, dict):
        return {name(key): name(item) for key, item in value.items()}
    if isinstance(value, timedelta):
        return value.total_seconds()
    try:
        if isinstance(value, SupportsFloat | SupportsIndex):
            return int(number) if (number := float(value)).is_integer() else number
        return name(value)
    except Exception:
        return type(value).__name__


def _valid(fields: Fields) -> Fields:
    while True:
        try:
            msgspec.convert(fields, KINDS[fields["kind"]], strict=False)
        except msgspec.ValidationError as error:
            field = found[1] if (found := _FIELD.search(str(error))) else None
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
        else:
            return fields


def _as_json(content: object) -> object:
    """None where it cannot be read, which makes the call a hidden one."""
    if content is None or isinstance(content, str):
        return content
    try:
        value = marshal.loads(content) if isinstance(content, _Snapshot) else content
        return json.loads(json.dumps(value, default=_parts))
    except Exception:  # The agent's own classes may raise anything.
        return None


def _parts(value: Any) -> object:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    for method in ("model_dump", "tolist"):
        if callable(unpack := getattr(value, method, None)):
            return unpack()
    text = str(value)
    if re.fullmatch(r"<.* at 0x[0-9a-fA-F]+>", text):
        # Addresses are masked, so all such objects would look alike, and their calls like a loop.
        raise TypeError("its text is only an address")
    return text
