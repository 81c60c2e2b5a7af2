"""Convert attribute values into valid event fields. A sender may put any type in any attribute."""

import re
from collections.abc import Iterable
from functools import lru_cache
from math import isfinite
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

MAX_AMOUNT = 1e10

_MAX_NAME = 128  # Leaves room to build an event's id out of two or three names.
_MAX_PATH = 1024
_MAX_TOKENS = 10**12
_FOLDERS = re.compile(r"(?:^|[\s=:(\"'])(?:~?/|[A-Za-z]:[\\/]|\\\\)(?:[^\\/]*[\\/])*")
_CLASS_NAME = re.compile(r"[\w.$:<>-]{1,128}")


def name(value: object) -> str | None:
    """Return a label without the folders of any absolute path in it. A local model, for one, is named by its path."""
    return _strip_folders(value[:_MAX_PATH]) if value and isinstance(value, str) else None


@lru_cache(maxsize=4096)
def _strip_folders(text: str) -> str | None:
    return _FOLDERS.sub(" ", text.replace("\0", "")).strip()[:_MAX_NAME] or None


def identifier(value: object) -> str | None:
    """Return an id. One that is too long or may be a path is hashed rather than cut, so that ids stay distinct."""
    if type(value) is int:
        value = str(value)
    if not value or not isinstance(value, str):
        return None
    if len(value) > _MAX_NAME or "/" in value or "\\" in value or "\0" in value:
        return xxh3_128_hexdigest(value.encode())
    return value


def error_class(value: object) -> str | None:
    """Return an error's class name, or None if the sender put its message there."""
    return value.rpartition(".")[2] or None if isinstance(value, str) and _CLASS_NAME.fullmatch(value) else None


def token_counts(fields: dict[str, Any], names: Iterable[str]) -> list[int]:
    """Return these fields as token counts, with 0 for a missing one. Raise ValueError for an invalid one."""
    counts = []
    for field in names:
        count = fields.get(field, 0)
        counts.append(count if type(count) is int and 0 <= count <= _MAX_TOKENS else _token_count(count))
    return counts


def _token_count(value: object) -> int:
    count = 0 if value is None or value == "" else _number(value)
    if count is None or count > _MAX_TOKENS:
        raise ValueError(f"a token count must be a number from 0 to {_MAX_TOKENS}")
    return int(count)


def amount(value: object, *, per: float = 1) -> float | None:
    """Return seconds or dollars, divided by `per`, or None if the value is not a valid amount."""
    number = _number(value)
    return number / per if number is not None and number / per <= MAX_AMOUNT else None


def _number(value: Any) -> float | None:
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return number if isfinite(number) and number >= 0 else None


def parse_json(value: object) -> Any:
    """Decode a string that holds a JSON object or array. Return any other value unchanged."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return msgspec.json.decode(value)
        except (ValueError, RecursionError):
            return value
    return value


def items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
