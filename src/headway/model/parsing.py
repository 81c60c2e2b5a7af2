"""Parse times, durations and keys in the forms that people write them."""

import re
from datetime import datetime
from functools import lru_cache

from headway.model.events import MAX_NAME, Instant

_LAST_INSTANT = 1e11  # The year 5138. A larger number is in milliseconds or a smaller unit.
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_PART = r"(\d+(?:\.\d+)?)\s*(ms|s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:(?:ou)?rs?)?|d(?:ays?)?|w(?:eeks?)?)\s*"
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[\s-]+")


def instant(value: object) -> Instant:
    """Parse an ISO 8601 time with its zone, or a Unix time in seconds or in milli-, micro- or nanoseconds."""
    if isinstance(value, str) and (":" in value or not value.strip().replace(".", "", 1).isdecimal()):
        at = _iso_instant(value.strip())
    elif isinstance(value, int | float | str) and not isinstance(value, bool) and len(str(value)) < 32:
        at = float(value)
        for _ in range(3):
            if at >= _LAST_INSTANT:
                at /= 1000
    else:
        raise ValueError(f"{quoted(value)} is not a time")
    if not 0 <= at < _LAST_INSTANT:
        raise ValueError(f"{quoted(value)} is out of range for a time")
    return at


def _iso_instant(text: str) -> Instant:
    try:
        time = datetime.fromisoformat(text if text.endswith("Z") else re.sub(r" ?(UTC|GMT|z)$| (?=[+-])", _zone, text))
    except ValueError:
        raise ValueError(f"{quoted(text)} is not a time; write it like 2026-07-24T18:30:00Z") from None
    if time.tzinfo is None:
        raise ValueError(f"{quoted(text)} has no time zone; add Z for UTC, or an offset such as +02:00")
    return time.timestamp()


def _zone(match: re.Match[str]) -> str:
    return "Z" if match[1] else ""


def duration(text: str) -> float:
    """Parse a duration such as `90`, `90s`, `5m`, `1h 30m` or `2 days` into seconds."""
    plain = text.strip().lower()
    if re.fullmatch(r"\d+(\.\d+)?", plain):
        seconds = float(plain)
    elif re.fullmatch(f"(?:{_PART})+", plain):
        parts = re.findall(_PART, plain)
        seconds = sum(float(number) * _SECONDS["ms" if unit == "ms" else unit[0]] for number, unit in parts)
    else:
        raise ValueError(f"{quoted(text)} is not a duration; write it like 90s, 5m, 2h or 1d")
    if not 0 < seconds <= 1e10:
        raise ValueError(f"{quoted(text)} is out of range for a duration")
    return seconds


def time_or_age(text: str, now: Instant) -> Instant:
    """Parse a time, or an age such as `2h` into the time that long before now."""
    return instant(text) if ":" in text or "-" in text else now - duration(text)


@lru_cache(maxsize=1024)
def snake_case(word: str) -> str:
    return _WORD_BREAK.sub("_", word.strip()).lower()


def label(value: object) -> str | None:
    """Return a name from a runtime's log, cut to the length that events allow, or None if it is not text."""
    return value[:MAX_NAME] if value and isinstance(value, str) else None


def quoted(value: object) -> str:
    """Return the value's repr for an error message, cut to 60 characters."""
    text = repr(value)
    return text if len(text) <= 60 else text[:57] + "..."
