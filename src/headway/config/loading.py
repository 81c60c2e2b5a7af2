"""Find and read `headway.toml`."""

import os
import re
import tomllib
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import inspect as types
from msgspec.structs import replace
from platformdirs import user_config_path

from headway.config.schema import Config, Task
from headway.config.values import BadValue, Table, nearest, unknown
from headway.model.parsing import duration, quoted

FILE_NAME = "headway.toml"

Place = Sequence[str | int]


def default_path() -> Path:
    """Never the current folder: it may be an agent's, and this file holds commands."""
    named = os.environ.get("HEADWAY_CONFIG")
    return Path(os.path.expanduser(named)) if named else user_config_path("headway") / FILE_NAME


def load_usual(named: Path | None = None) -> Config:
    """A file that the user named must exist. The usual one need not."""
    if named or os.environ.get("HEADWAY_CONFIG") or os.path.exists(default_path()):
        return load(named or default_path())
    return Config()


def load(path: Path) -> Config:
    """Raise ValueError, naming the place of the first mistake."""
    path = Path(os.path.expanduser(path))
    try:
        text = path.read_text(encoding="utf-8-sig")
        document = tomllib.loads(text)
    except OSError as error:
        raise ValueError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ValueError(f"{path}: this is not UTF-8 text; save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path}: this is not valid TOML: {error}") from None
    try:
        config = convert(document, Config)
    except BadValue as error:
        line = _line_of(error.place, text.split("\n"))
        raise ValueError(f"{path}:{line}: {_spelt(error.place, document)}: {error}") from None
    return replace(config, tasks=tuple(_anchored(task, path.absolute().parent) for task in config.tasks))


def _anchored(task: Task, base: Path) -> Task:
    if task.folder is None:
        return task
    return replace(task, folder=os.path.normpath(base / os.path.expanduser(task.folder)))


def _spelt(place: Place, document: dict[str, Any]) -> str:
    keys = "".join(f"[{key + 1}]" if isinstance(key, int) else f".{key}" for key in place).lstrip(".")
    name = _at((*place[:2], "name"), document) if place[0] == "task" and len(place) > 1 else None
    if not isinstance(name, str):
        return keys
    within = keys.partition(".")[2]
    return f"task {name!r}, {within}" if within else f"task {name!r}"


def _at(place: Place, value: Any) -> Any:
    for key in place:
        if isinstance(key, int):
            items = value if isinstance(value, list) else [value]
            value = items[key] if key < len(items) else None
        else:
            value = value.get(key) if isinstance(value, dict) else None
    return value


def _line_of(place: Place, lines: list[str]) -> int:
    """The parser keeps no positions, so find the shortest beginning of the file that holds the place."""

    def holds_it(count: int) -> bool:
        for end in range(count, len(lines) + 1):
            for closing in ("", "]", "]}]", "]}"):
                with suppress(tomllib.TOMLDecodeError):
                    return _at(place, tomllib.loads("\n".join([*lines[:end], closing]))) is not None
        return True

    return min(bisect_left(range(len(lines) + 1), True, key=holds_it), len(lines))


SomeTable = TypeVar("SomeTable", bound=Table)

_UNITS = ("seconds", "minutes", "hours", "days", "weeks")
_TOML_WORDS = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}


def convert(document: object, to: type[SomeTable]) -> SomeTable:
    converted = _value(document, types.type_info(to))
    assert isinstance(converted, to)
    return converted


@contextmanager
def _within(key: str | int) -> Iterator[None]:
    try:
        yield
    except BadValue as error:
        raise BadValue(str(error), key, *error.place) from None


def _value(value: Any, expected: types.Type) -> Any:
    if isinstance(expected, types.Metadata):
        notes = expected.extra or {}
        if notes.get("duration"):
            return _duration(value)
        if "no_shorthand" in notes and not isinstance(value, list):
            raise BadValue(notes["no_shorthand"])
        return _value(value, expected.type)
    if isinstance(expected, types.UnionType):
        options = [option for option in expected.types if not isinstance(option, types.NoneType)]
        return _value(value, options[0] if len(options) == 1 else _by_type(value, options))
    if isinstance(expected, types.StructType):
        return _table(value, expected)
    if isinstance(expected, types.VarTupleType):
        items = value if isinstance(value, list) else [value]
        return tuple(_member(index, item, expected.item_type) for index, item in enumerate(items))
    if isinstance(expected, types.DictType):
        return {key: _member(key, item, expected.value_type) for key, item in _keyed(value).items()}
    if isinstance(expected, types.LiteralType) and value not in expected.values:
        raise BadValue(unknown("value", value, map(str, expected.values)))
    if isinstance(value, str) and "\0" in value:
        raise BadValue("text cannot hold a null character")
    return value


def _member(key: str | int, value: Any, expected: types.Type) -> Any:
    with _within(key):
        return _value(value, expected)


def _keyed(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadValue(f"expected a table, such as {{ key = value }}, and found {quoted(value)}")
    return value


def _by_type(value: Any, options: list[types.Type]) -> types.Type:
    by_tag = {str(option.tag): option for option in options if isinstance(option, types.StructType)}
    if "type" not in _keyed(value):
        if misspelt := nearest("type", value):
            raise BadValue(unknown("key", misspelt, ["type"]), misspelt)
        raise BadValue(f"`type` is missing; choose from {', '.join(by_tag)}")
    if str(value["type"]) not in by_tag:
        raise BadValue(unknown("type", value["type"], by_tag), "type")
    return by_tag[value["type"]]


def _table(value: Any, expected: types.StructType) -> Any:
    fields = {field.encode_name: field for field in expected.fields}
    annotations = {field.name: field.type for field in msgspec.structs.fields(expected.cls)}
    arguments = {}
    for key, item in _keyed(value).items():
        if key == expected.tag_field:
            continue
        if key not in fields:
            raise BadValue(unknown("key", key, fields), key)
        with _within(key):
            arguments[fields[key].name] = _typed(_value(item, fields[key].type), annotations[fields[key].name])
    for key, field in fields.items():
        if field.required and key not in value:
            raise BadValue(f"`{key}` is missing")
    return expected.cls(**arguments)


def _typed(value: Any, annotation: Any) -> Any:
    try:
        return msgspec.convert(value, annotation)
    except msgspec.ValidationError as error:
        cause = str(error).partition(" - at ")[0].replace(" | null", "").replace(", got", ", and found")
        cause = re.sub(r"`(\w+)`", lambda word: _TOML_WORDS.get(word[1], word[1]), cause)
        raise BadValue(cause[0].lower() + cause[1:]) from None


def _duration(value: object) -> float:
    try:
        return duration(str(value))
    except ValueError as error:
        typed = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-zA-Z]+)\s*", str(value))
        # A month has no fixed length, and its nearest spelling would be a minute.
        if typed and not typed[2].lower().startswith("mo") and float(typed[1]) and (unit := nearest(typed[2], _UNITS)):
            raise BadValue(f"{quoted(value)} is not a duration; did you mean '{typed[1]}{unit[0]}'?") from None
        raise BadValue(str(error)) from None
