"""Copy an agent's content at the call, and turn it into JSON values on the sender's thread.

Neither may pause the agent, and a long call into C on any thread does. So of a large output only the ends are kept,
which is all that its fingerprint reads. A large input or artifact is hashed whole, a piece at a time.
"""

import json
import marshal
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import asdict, fields, is_dataclass
from itertools import islice
from typing import Any, NamedTuple

from xxhash import xxh3_128

LARGE = 1 << 17
"""In characters of JSON, as `_size` estimates them."""

_SMALLEST_SHARE = 1 << 12
_OUTER_ROWS = 16
_SCALAR_SIZE = 8
_SCALARS = frozenset({int, float, bool, type(None)})
_VALUES_SAMPLED, _ITEMS_SAMPLED, _SAMPLED_IN_ALL = 64, 8, 256


class _Marshalled(NamedTuple):
    data: bytes


def snapshot(content: object, *, is_output: bool = False) -> object:
    """Copy content that the agent may change before it is fingerprinted. Marshalling is the cheapest deep copy."""
    if type(content) not in (dict, list, tuple):
        return content
    try:
        if _size(content) > LARGE:
            if not is_output:
                return _copy_of_large_parts(content)
            content = _ends(content, LARGE)
        return _Marshalled(marshal.dumps(content))  # type: ignore[arg-type]
    except Exception:  # It holds the agent's own objects, which may raise anything.
        return content.copy() if isinstance(content, dict | list) else content


def to_json(content: object, *, is_output: bool = False) -> object:
    """Return a snapshot as JSON values, or None if it cannot be converted. The call then has no fingerprint."""
    if content is None or isinstance(content, str):
        return content
    try:
        if isinstance(content, _Marshalled):
            content = marshal.loads(content.data)
        elif _size(content) > LARGE:
            content = _ends(content, LARGE) if is_output else [_ends(content, _SMALLEST_SHARE), _digest(content)]
        return json.loads(_to_text(content))
    except Exception:
        return None


def _serialize(value: Any) -> object:
    if isinstance(value, bytes | bytearray):
        return value.decode(errors="backslashreplace")
    if is_dataclass(value) and not isinstance(value, type):
        return asdict(value)
    for method in ("model_dump", "tolist"):
        if callable(unpack := getattr(value, method, None)):
            return unpack()
    text = str(value)
    if re.fullmatch(r"<.* at 0x[0-9a-fA-F]+>", text):
        # Fingerprints mask addresses, so all such objects would look alike, and their calls like a loop.
        raise TypeError("the object's text is only its address")
    return text


_to_text = json.JSONEncoder(default=_serialize).encode


def _fields_of(value: Any) -> Any:
    """Return a record's fields as a dict, without copying what they hold. Return any other value unchanged."""
    if isinstance(value, type):
        return value
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return vars(value) if hasattr(value, "model_dump") else value


def _size(value: Any, samples: int = _SAMPLED_IN_ALL) -> int:
    """Estimate the length of a value's JSON from a bounded number of its parts."""
    if isinstance(value, str | bytes | bytearray):
        return len(value) + _SCALAR_SIZE
    if type(value) in _SCALARS:
        return _SCALAR_SIZE
    if isinstance(value, dict):
        parts = list(islice(value.values(), min(_VALUES_SAMPLED, samples)))
    elif isinstance(value, list | tuple):
        parts = list(value[:: len(value) // _ITEMS_SAMPLED + 1][:samples])
    elif isinstance(value, set | frozenset | deque):
        parts = list(islice(value, min(_ITEMS_SAMPLED, samples)))
    elif (unpacked := _fields_of(value)) is not value:
        return _size(unpacked, samples)
    else:
        return max(getattr(value, "nbytes", 0), _SCALAR_SIZE) if hasattr(value, "tolist") else _SCALAR_SIZE
    if not parts:
        return (len(value) + 1) * _SCALAR_SIZE
    share = (samples - 1) // len(parts)
    return sum([_size(part, share) + _SCALAR_SIZE for part in parts]) * len(value) // len(parts)


def _sliceable(value: Any) -> Any:
    return list(value) if isinstance(value, set | frozenset | deque) else _fields_of(value)


def _ends(value: Any, room: int) -> object:
    """Return a value of about this size, made of the first and last parts of a larger one."""
    if (size := _size(value)) <= room:
        return value
    value = _sliceable(value)
    if isinstance(value, str | bytes | bytearray):
        return value[: room // 2] + value[-room // 2 :]  # type: ignore[operator]
    count = len(value)
    first = min(max(count * room // size // 2, _ITEMS_SAMPLED), count)
    last = min(first, count - first)
    share = max(room // (first + last), _SMALLEST_SHARE)
    if isinstance(value, dict):
        keys = [*islice(value, first), *reversed([*islice(reversed(value), last)])]
        parts = [value[key] for key in keys]
    else:
        keys, parts = [], [*value[:first], *value[count - last :]]
    if first > _VALUES_SAMPLED:
        # Thousands of rows travel as text. Building them again would start a garbage collection, which walks the
        # agent's whole result. The outermost stay as they are, since a test runner's summary may be among them.
        inner = slice(_OUTER_ROWS, -_OUTER_ROWS)
        parts[inner] = [_to_sorted_text([keys[inner], parts[inner]])]
        keys[inner] = ["(rows)"]
    else:
        parts = [_ends(part, share) for part in parts]
    return dict(zip(keys, parts, strict=True)) | {"(length)": count} if isinstance(value, dict) else [count, *parts]


def _to_sorted_text(value: object) -> str:
    try:
        return json.dumps(value, default=_serialize, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    except TypeError:  # Keys of several types cannot be sorted.
        return _to_text(value)


def _copy_of_large_parts(value: Any) -> Any:
    """Copy the containers that make a value large, and share the rows in them."""
    if type(value) not in (dict, list, tuple):
        return value
    if len(value) > _VALUES_SAMPLED:
        return value if type(value) is tuple else value.copy()
    if type(value) is dict:
        return {key: _copy_of_large_parts(part) for key, part in value.items()}
    return list(map(_copy_of_large_parts, value))


def _digest(value: object) -> str:
    hasher = xxh3_128()
    for piece in _pieces(value):
        hasher.update(_to_text(piece).encode())
    return hasher.hexdigest()


def _pieces(value: Any) -> Iterator[object]:
    """Yield all of a value, in pieces that are not large."""
    if (size := _size(value)) <= LARGE:
        yield value
        return
    value = _sliceable(value)
    step = max(len(value) * LARGE // size // 2, 1)
    if isinstance(value, dict):
        pairs = iter(value.items())
        while some := list(islice(pairs, step)):
            yield from _pieces(some)
        return
    for start in range(0, len(value), step):
        yield from _pieces(value[start : start + step] if step > 1 else value[start])
