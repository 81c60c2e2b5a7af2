"""Normalise the spelling of the fields of an event or snapshot edge, and validate them."""

import re
from typing import Any, TypeVar
from unicodedata import normalize

import msgspec

from headway.model.events import MAX_NAME, Instant
from headway.model.parsing import instant, snake_case

Fields = dict[str, Any]
Target = TypeVar("Target")

_NAMES = frozenset(
    "id run operation operation_id source boot_id trace_id agent parent job task call tool reply request metric wait"  # noqa: SIM905
    " artifact_hash waiter blocker blocker_operation owner group check version".split()
)
_LISTS = frozenset({"depends_on", "checks", "metrics"})
_KEYWORDS = frozenset({"result", "better", "blocker_type"})
_TYPES = {"int": "a whole number", "float": "a number", "str": "text", "bool": "true or false", "array": "a list"}
_CONTENT = frozenset({"input", "output"})


def normalised(record: object) -> Fields:
    """Return the record with keys in snake case, names trimmed, and empty values left out."""
    if not isinstance(record, dict):
        raise ValueError("expected a JSON object")
    fields = {}
    for key, value in record.items():
        name = snake_case(key[:64])
        if name in _CONTENT:
            pass
        elif value is None or (isinstance(value, str) and not value.strip()):
            continue
        elif name in _LISTS:
            value = [_name(item) for item in (value if isinstance(value, list) else [value])]
        elif name in _NAMES:
            value = _name(value)
        elif isinstance(value, str):
            # A long reason is cut, so that the event is not refused for it.
            value = (
                value.strip().lower() if name in _KEYWORDS else value[:MAX_NAME] if name == "reason" else value.strip()
            )
        fields[name] = value
    return fields


def _name(value: object) -> object:
    if isinstance(value, str):
        # Normalising takes quadratic time at worst, and so long a name is refused anyway.
        return value if len(value := value.strip()) > 3 * MAX_NAME else normalize("NFC", value)
    return str(value) if type(value) is int else value


def time_of(fields: Fields, name: str) -> Instant | None:
    try:
        return instant(fields[name]) if name in fields else None
    except ValueError as error:
        raise ValueError(f"`{name}`: {error}") from None


def authority(fields: Fields) -> object:
    stated = fields.get("authority")
    return None if str(stated).lower() in ("none", "null", "agent", "false") else stated


def convert(fields: Fields, to: type[Target]) -> Target:
    try:
        return msgspec.convert(fields, to, strict=False)
    except msgspec.ValidationError as error:
        cause, _, field = str(error).removeprefix("Object ").partition(" - at `$.")
        if (wrong := re.fullmatch(r"Expected `(\w+)(?: \| null)?`(?:, got `\w+`|(.*))", cause)) and wrong[1] in _TYPES:
            raise ValueError(f"`{field} must be {_TYPES[wrong[1]]}{wrong[2] or ''}"[:300]) from None
        raise ValueError((f"`{field}: {cause}" if field else cause)[:300]) from None
