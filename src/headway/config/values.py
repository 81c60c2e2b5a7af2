"""The value types, the error and the spelling suggestions that all tables of `headway.toml` share."""

from collections.abc import Iterable
from difflib import get_close_matches
from hashlib import blake2b
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from headway.model.parsing import quoted

Duration = Annotated[float, Meta(gt=0, extra={"duration": True})]
"""Seconds, written like `90s` or `5m`."""
Text = Annotated[str, Meta(min_length=1)]
Label = Annotated[str, Meta(min_length=1, max_length=200)]
Positive = Annotated[int, Meta(ge=1, le=2**53)]


class Table(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """A table of the file. Hashes of tables are stored, so a field's encoded name and default must not change."""


class BadValue(ValueError):
    """An invalid value. `place` holds the keys and indexes that lead to it."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place = place


def version_of(*definitions: object) -> str:
    """Return a hash of parsed values. Comments, the order of keys and the spelling of a duration do not change it."""
    return blake2b(msgspec.json.encode(definitions, order="sorted"), digest_size=6).hexdigest()


def first_duplicate(names: Iterable[str]) -> tuple[int, str] | None:
    """Return the index and the value of the first name that repeats an earlier one."""
    seen: dict[str, int] = {}
    return next(((index, name) for index, name in enumerate(names) if seen.setdefault(name, index) != index), None)


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Return the choice that the word is most likely a misspelling or the start of."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower_case, n=1)
    close = close or [choice for choice in by_lower_case if word and choice.startswith(word.lower())]
    return by_lower_case[close[0]] if close else None


def unknown(what: str, word: object, choices: Iterable[str]) -> str:
    """Return the message for an unknown word, with the nearest choice or else all of them."""
    choices = list(choices)
    if close := nearest(str(word), choices):
        return f"unknown {what} {quoted(word)}; did you mean {close!r}?"
    return f"unknown {what} {quoted(word)}" + (f"; choose from {', '.join(choices)}" if choices else "")
