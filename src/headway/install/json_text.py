"""Edit valid JSON as text, leaving every other character as it is."""

import json
import re
from typing import NamedTuple

JsonPath = list[str | int]
"""The object keys and array indexes that lead to a value."""

_SPACE = re.compile(r"[\ufeff \t\r\n]*")
_decode_at = json.JSONDecoder().raw_decode


class _Item(NamedTuple):
    key: str | int
    start: int
    value_start: int
    end: int


class _Container(NamedTuple):
    """An object or array: the offsets of its two brackets, and its items."""

    start: int
    end: int
    items: list[_Item]

    def index_of(self, key: str | int) -> int:
        # Of two equal keys, JSON parsers take the last.
        return max(index for index, item in enumerate(self.items) if item.key == key)


def append(text: str, path: JsonPath, item: str) -> str:
    """Add `item` (with its key, in an object) at the end of a container.

    `remove` undoes this exactly, except for the white space in an empty container: save that with `contents`.
    """
    container = _find(text, path)
    newline = "\r\n" if "\r\n" in text else "\n"
    indent = match[1] if (match := re.search(r"\n([ \t]+)\S", text)) else "  "
    line = f"{newline}{indent * (len(path) + 1)}{item}"
    if container.items:
        at = container.items[-1].end
        return f"{text[:at]},{line}{text[at:]}"
    return f"{text[: container.start + 1]}{line}{newline}{indent * len(path)}{text[container.end :]}"


def contents(text: str, path: JsonPath) -> str:
    """Return the text between a container's brackets."""
    container = _find(text, path)
    return text[container.start + 1 : container.end]


def remove(text: str, path: JsonPath, *, leaving: str = "") -> str:
    """Remove the item at `path`. If it was the only one, put `leaving` between the brackets."""
    container = _find(text, path[:-1])
    items, index = container.items, container.index_of(path[-1])
    if len(items) == 1:
        return text[: container.start + 1] + leaving + text[container.end :]
    start, end = (items[index - 1].end, items[index].end) if index else (items[0].start, items[1].start)
    return text[:start] + text[end:]


def replace(text: str, path: JsonPath, value: str) -> str:
    container = _find(text, path[:-1])
    item = container.items[container.index_of(path[-1])]
    return text[: item.value_start] + value + text[item.end :]


def _find(text: str, path: JsonPath) -> _Container:
    container = _parse_container(text, _skip_space(text, 0))
    for key in path:
        container = _parse_container(text, container.items[container.index_of(key)].value_start)
    return container


def _parse_container(text: str, start: int) -> _Container:
    items: list[_Item] = []
    at = _skip_space(text, start + 1)
    while text[at] not in "]}":
        key, value_start = len(items), at
        if text[start] == "{":
            key, key_end = _decode_at(text, at)
            value_start = _skip_space(text, _skip_space(text, key_end) + 1)
        end = _decode_at(text, value_start)[1]
        items.append(_Item(key, at, value_start, end))
        at = _skip_space(text, end)
        if text[at] == ",":
            at = _skip_space(text, at + 1)
    return _Container(start, at, items)


def _skip_space(text: str, at: int) -> int:
    return match.end() if (match := _SPACE.match(text, at)) else at
