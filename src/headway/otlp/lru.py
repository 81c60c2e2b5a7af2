"""A bounded memory."""

from typing import Generic, TypeVar

Key = TypeVar("Key")
Value = TypeVar("Value")


class LruCache(Generic[Key, Value]):
    """Keeps at least the `size` entries used last, and at most twice as many."""

    def __init__(self, size: int) -> None:
        self._size = size
        self._young: dict[Key, Value] = {}
        self._old: dict[Key, Value] = {}

    def get(self, key: Key) -> Value | None:
        value = self._young.get(key)
        if value is None and key in self._old:
            value = self.put(key, self._old.pop(key))
        return value

    def put(self, key: Key, value: Value) -> Value:
        if len(self._young) >= self._size:
            self._old, self._young = self._young, {}
        self._young[key] = value
        return value

    def drop(self, key: Key) -> None:
        self._young.pop(key, None)
        self._old.pop(key, None)
