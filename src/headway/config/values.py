"""What the tables of `headway.toml` are made of."""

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
    pass


class BadValue(ValueError):
    """A mistake, with the keys and indexes that lead to it."""

    def __init__(self, message: str, *place: str | int) -> None:
        super().__init__(message)
        self.place = place


def version_of(*definitions: object) -> str:
    """A hash of what is meant. Comments, the order of keys and the spelling of a duration do not change it."""
    return blake2b(msgspec.json.encode(definitions, order="sorted"), digest_size=6).hexdigest()


def nearest(word: str, choices: Iterable[str]) -> str | None:
    by_lower_case = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), by_lower_case, n=1)
    close = close or [choice for choice in by_lower_case if word and choice.startswith(word.lower())]
    return by_lower_case[close[0]] if close else None


def unknown(what: str, word: object, choices: Iterable[str]) -> str:
    choices = list(choices)
    if close := nearest(str(word), choices):
        return f"unknown {what} {quoted(word)}; did you mean {close!r}?"
    return f"unknown {what} {quoted(word)}" + (f"; choose from {', '.join(choices)}" if choices else "")
