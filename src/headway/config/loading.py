"""Find and read `headway.toml`, and report an error with its line, its key and what was probably meant."""

import os
import re
import tomllib
from bisect import bisect_left
from collections.abc import Sequence
from contextlib import suppress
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

_UNITS = ("seconds", "minutes", "hours", "days", "weeks")
_TOML_WORDS = {
    "str": "text in quotes",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
}
_BOUND_WORDS = {
    r".* of length >= 1$": "this must not be empty",
    r"text in quotes of length <= (\d+)": r"at most \1 characters",
    r"a list of length <= (\d+)": r"at most \1 items",
    r" >= ": " of at least ",
    r" <= ": " of at most ",
    r" > ": " above ",
}

Place = Sequence[str | int]
SomeTable = TypeVar("SomeTable", bound=Table)


def default_path() -> Path:
    """Return the file's default path. It is never in the current folder, where an agent could plant commands."""
    named = os.environ.get("HEADWAY_CONFIG")
    return Path(os.path.expanduser(named)) if named else user_config_path("headway") / FILE_NAME


def load_or_default(named: Path | None = None) -> Config:
    """Load the named file, which must exist, or else the default one, which need not."""
    if named or os.environ.get("HEADWAY_CONFIG") or os.path.exists(default_path()):
        return load(named or default_path())
    return Config()


def load(path: Path) -> Config:
    """Load a file. Raise ValueError with the line and the key of its first error."""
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
        raise ValueError(f"{path}:{line}: {_place_text(error.place, document)}: {error}") from None
    return replace(config, tasks=tuple(_with_absolute_folder(task, path.absolute().parent) for task in config.tasks))


def _with_absolute_folder(task: Task, base: Path) -> Task:
    if task.folder is None:
        return task
    return replace(task, folder=os.path.normpath(base / os.path.expanduser(task.folder)))


def _place_text(place: Place, document: dict[str, Any]) -> str:
    """Return a place as the user would name it, such as `task 'report', checks[2].type`."""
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
    """Return a place's line. The parser keeps no positions, so search for the shortest prefix that contains it."""

    def contains_place(count: int) -> bool:
        for end in range(count, len(lines) + 1):
            for closing in ("", "]", "]}]", "]}"):
                with suppress(tomllib.TOMLDecodeError):
                    return _at(place, tomllib.loads("\n".join([*lines[:end], closing]))) is not None
        return True

    return min(bisect_left(range(len(lines) + 1), True, key=contains_place), len(lines))


def convert(document: object, to: type[SomeTable]) -> SomeTable:
    """Convert parsed TOML into a table, or raise BadValue."""
    converted = _value(document, types.type_info(to))
    assert isinstance(converted, to)
    return converted


def _value(value: Any, expected: types.Type) -> Any:
    if isinstance(expected, types.Metadata):
        extra = expected.extra or {}
        if extra.get("duration"):
            return _duration(value)
        if "no_shorthand" in extra and not isinstance(value, list):
            raise BadValue(extra["no_shorthand"])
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
        return {key: _member(key, item, expected.value_type) for key, item in _require_table(value).items()}
    if isinstance(expected, types.LiteralType) and value not in expected.values:
        raise BadValue(unknown("value", value, map(str, expected.values)))
    if isinstance(value, str) and "\0" in value:
        raise BadValue("text cannot hold a null character")
    return value


def _member(key: str | int, value: Any, expected: types.Type, annotation: Any = None) -> Any:
    """Convert the value under a key or index, check it against an annotation, and add the key to any error's place."""
    try:
        converted = _value(value, expected)
        return msgspec.convert(converted, annotation) if annotation else converted
    except BadValue as error:
        raise BadValue(str(error), key, *error.place) from None
    except msgspec.ValidationError as error:
        raise BadValue(_in_plain_words(error), key) from None


def _require_table(value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise BadValue(f"expected a table, such as {{ key = value }}, and found {quoted(value)}")
    return value


def _by_type(value: Any, options: list[types.Type]) -> types.Type:
    """Return the member of a union that the table's `type` key names."""
    by_tag = {str(option.tag): option for option in options if isinstance(option, types.StructType)}
    if "type" not in _require_table(value):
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
    for key, item in _require_table(value).items():
        if key == expected.tag_field:
            continue
        if key not in fields:
            raise BadValue(unknown("key", key, fields), key)
        arguments[fields[key].name] = _member(key, item, fields[key].type, annotations[fields[key].name])
    for key, field in fields.items():
        if field.required and key not in value:
            raise BadValue(f"`{key}` is missing")
    return expected.cls(**arguments)


def _in_plain_words(error: msgspec.ValidationError) -> str:
    cause = str(error).partition(" - at ")[0].replace(" | null", "").replace(", got", ", and found")
    cause = re.sub(r"`(\w+)`", lambda word: _TOML_WORDS.get(word[1], word[1]), cause)
    for pattern, words in _BOUND_WORDS.items():
        cause = re.sub(pattern, words, cause)
    return cause[0].lower() + cause[1:]


def _duration(value: object) -> float:
    try:
        return duration(str(value))
    except ValueError as error:
        typed = re.fullmatch(r"\s*(\d+(?:\.\d+)?)\s*([a-zA-Z]+)\s*", str(value))
        # A month has no fixed length, and its nearest spelling would be a minute.
        if typed and not typed[2].lower().startswith("mo") and float(typed[1]) and (unit := nearest(typed[2], _UNITS)):
            raise BadValue(f"{quoted(value)} is not a duration; did you mean '{typed[1]}{unit[0]}'?") from None
        raise BadValue(str(error)) from None
