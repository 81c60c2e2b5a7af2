"""Look up in a thread's rollout what a hook's payload leaves out. It may be huge, so it is searched from its end."""

import json
import mmap

from headway.client import JsonObject
from headway.runtimes.hooks import as_dict, label

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

_ENDS = ("task_complete", "turn_aborted")


class Record:
    def __init__(self, line: bytes) -> None:
        try:
            self._fields = as_dict(json.loads(line))
        except ValueError:
            self._fields = {}
        self.payload = as_dict(self._fields.get("payload"))
        self.kind = str(self.payload.get("type") or self._fields.get("type"))
        self.call = label(self.payload.get("call_id"))
        self.is_result = self.kind.endswith("_output")

    @property
    def at(self) -> float | None:
        from datetime import datetime

        try:
            return datetime.fromisoformat(self._fields["timestamp"]).timestamp()
        except (KeyError, TypeError, ValueError):
            return None


class Rollout:
    """A file that is missing or empty has no records."""

    def __init__(self, path: str) -> None:
        self.path = path

    def header(self) -> JsonObject:
        try:
            with open(self.path, "rb") as file:
                return Record(file.readline()).payload
        except OSError:
            return {}

    def attribution(self, turn: str) -> JsonObject:
        """Return what the turn's start says of its cause."""
        starts = (each for each in self._naming("task_started") if each.payload.get("turn_id") == turn)
        return next((as_dict(each.payload.get("turn_attribution")) for each in starts), {})

    def end_of(self, turn: str) -> Record | None:
        for record in self._naming(turn):
            if record.kind in (*_ENDS, "task_started") and record.payload.get("turn_id") == turn:
                return record if record.kind in _ENDS else None
        return None

    def last_step_at(self) -> float | None:
        """Return the time of the latest record that is sure to give the reader an event."""
        steps = (
            each for each in self._records() if each.is_result or each.kind in ("token_usage_record", "task_started")
        )
        return next((each.at for each in steps), None)

    def asks_a_person(self) -> bool:
        """Return whether approvals go to the user, and not to a reviewing model."""
        for record in self._naming("approvals_reviewer"):
            if record.kind in ("turn_context", "thread_settings_applied"):
                settings = as_dict(record.payload.get("thread_settings", record.payload))
                return settings.get("approvals_reviewer") in (None, "user")
        return True

    def open_calls(self) -> list[str]:
        """Return the calls of the model's latest reply that have no result, in their order."""
        calls: list[str] = []
        finished = set()
        for record in self._records():
            if record.kind in (*_ENDS, "task_started") or (record.is_result and calls):
                break
            if record.is_result:
                finished.add(record.call)
            elif record.call and record.kind.endswith("_call"):
                calls.insert(0, record.call)
        return [call for call in calls if call not in finished]

    def has_finished(self, call: str) -> bool:
        """Return whether a call has ended, also one that a script made."""
        record = next(self._naming(call), None)
        return record is not None and (record.is_result or record.kind == "item_completed")

    def _naming(self, name: str) -> "Iterator[Record]":
        """Yield the records that have this key or value. In a text, its quotes would be escaped."""
        return self._records(json.dumps(name).encode())

    def _records(self, holding: bytes = b"}") -> "Iterator[Record]":
        """Yield the records that hold these bytes, the latest first."""
        try:
            with open(self.path, "rb") as file:
                text = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        except (OSError, ValueError):
            return
        with text:
            start = text.rfind(b"\n") + 1
            while (found := text.rfind(holding, 0, start)) >= 0:
                start = text.rfind(b"\n", 0, found) + 1
                yield Record(text[start : text.find(b"\n", found)])
