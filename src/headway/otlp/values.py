"""Make attribute values fit for evidence. Senders put any type in any attribute."""

import re
from functools import lru_cache
from math import isfinite
from typing import Any

import msgspec
from xxhash import xxh3_128_hexdigest

TOKEN_FIELDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")

# Leaves room to build an event's id out of two or three of them.
_LONGEST = 128
_LONGEST_PATH = 1024
_MOST_TOKENS = 10**12
LONGEST_S = 1e10
_ABSOLUTE_PATH = re.compile(r"(?:^|[\s=:(\"'])(?:~?/|[A-Za-z]:[\\/]|\\\\)(?:[^\\/]*[\\/])*")
_CLASS_NAME = re.compile(r"[\w.$:<>-]{1,128}")


def name(value: object) -> str | None:
    """A label. A local model's name, for one, is the path of its file, and only the file's name is kept."""
    return _without_folders(value[:_LONGEST_PATH]) if value and isinstance(value, str) else None


@lru_cache(maxsize=4096)
def _without_folders(text: str) -> str | None:
    return _ABSOLUTE_PATH.sub(" ", text.replace("\0", "")).strip()[:_LONGEST] or None


def identifier(value: object) -> str | None:
    """An id. One that cannot be kept as it is becomes its hash, so that two ids never become one."""
    if type(value) is int:
        value = str(value)
    if not value or not isinstance(value, str):
        return None
    if len(value) > _LONGEST or "/" in value or "\\" in value or "\0" in value:
        return xxh3_128_hexdigest(value.encode())
    return value


def error_class(value: object) -> str | None:
    """The class of an error, unless the sender put its message there."""
    return value.rpartition(".")[2] or None if isinstance(value, str) and _CLASS_NAME.fullmatch(value) else None


def token_counts(fields: dict[str, Any]) -> list[int]:
    """In the order of `TOKEN_FIELDS`."""
    counts = []
    for field in TOKEN_FIELDS:
        count = fields.get(field, 0)
        counts.append(count if type(count) is int and 0 <= count <= _MOST_TOKENS else _tokens(count))
    return counts


def _tokens(value: object) -> int:
    if value is None or value == "":
        return 0
    count = number(value)
    if count is None or count > _MOST_TOKENS:
        raise ValueError(f"a token count must be a number from 0 to {_MOST_TOKENS}")
    return int(count)


def number(value: Any) -> float | None:
    """A quantity that is not negative, sent as a number or as text."""
    try:
        found = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return found if isfinite(found) and found >= 0 else None


def amount(value: object, *, per: float = 1) -> float | None:
    """Seconds or dollars."""
    found = number(value)
    return found / per if found is not None and found / per <= LONGEST_S else None


def parsed(value: object) -> Any:
    """A structure, whether it was sent as one or as a string of JSON. Other text stays as it is."""
    if isinstance(value, str) and value.startswith(("{", "[")):
        try:
            return msgspec.json.decode(value)
        except (ValueError, RecursionError):
            return value
    return value


def member(value: object, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
