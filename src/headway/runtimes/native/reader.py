"""Headway's own event format: one JSON object for each event."""

from collections.abc import Hashable, Iterable
from difflib import get_close_matches
from pathlib import Path, PurePath
from typing import Any

import msgspec

from headway.detection.test_output import count_failing_tests
from headway.model import events as ev
from headway.model.parsing import quoted, snake_case
from headway.runtimes.native import snapshot
from headway.runtimes.native.fields import Fields, authority, convert, normalised, time_of
from headway.runtimes.reader import File, LogReader, ReadContext, Sample
from headway.runtimes.tail import JsonLines

KINDS: dict[str, type[ev.Event]] = {kind: cls for kind, cls in ev.KINDS.items() if cls is not ev.ListedWait}

_REQUIRED = ("id", "run", "kind", "source")


def to_event(fields: Fields, intake: ReadContext, *, received_at: ev.Instant | None = None) -> ev.Event:
    """Make an event of `normalised` fields, or raise a ValueError that names the cause. Raw content ends here."""
    if absent := [f"`{name}`" for name in _REQUIRED if name not in fields]:
        raise ValueError(f"an event needs {' and '.join(absent)}")
    kind = _kind(fields.pop("kind"))
    fields.setdefault("operation", fields["run"])
    fields["event_at"] = time_of(fields, "event_at")
    fields["observed_at"] = _observed_at(fields, received_at)
    if prepare := _PREPARE.get(kind):
        prepare(fields, intake)
    event = convert(fields, kind)
    return _priced(event, intake) if isinstance(event, ev.Usage) and event.cost_usd is None else event


def _kind(name: object) -> type[ev.Event]:
    spelling = snake_case(str(name)[:100]).replace("canceled", "cancelled")
    if spelling not in KINDS:
        nearest = get_close_matches(spelling, KINDS, n=1)
        raise ValueError(f"unknown kind {quoted(name)}" + (f"; did you mean {nearest[0]!r}?" if nearest else ""))
    return KINDS[spelling]


class _Delivery(msgspec.Struct):
    held_s: ev.Amount = 0.0


def _observed_at(fields: Fields, received_at: ev.Instant | None) -> ev.Instant:
    if received_at is not None:
        return max(received_at - convert(fields, _Delivery).held_s, 0.0) if "held_s" in fields else received_at
    at = time_of(fields, "observed_at") if "observed_at" in fields else fields["event_at"]
    if at is None:
        raise ValueError("an event in a file needs `observed_at` or `event_at`")
    return at


def _started(fields: Fields, intake: ReadContext) -> None:
    for name in ("project", "worktree"):
        if isinstance(path := fields.get(name), str) and PurePath(path).is_absolute():
            fields[name] = PurePath(path).name or None
    if isinstance(versions := fields.get("versions"), dict):
        fields["versions"] = {name: str(version) for name, version in versions.items() if version not in (None, "")}


def _call(fields: Fields, intake: ReadContext) -> None:
    fields.setdefault("call", fields["id"])
    if "output" in fields and "failing_tests" not in fields:
        fields["failing_tests"] = count_failing_tests(fields["output"])
    prints = intake.fingerprints
    for side, of_content in (("input", prints.of_input), ("output", prints.of_output)):
        digest = fields.get(f"{side}_hash")
        fields[side] = of_content(fields.get(side)) or (None if digest is None else prints.from_text(str(digest)))


def _usage(fields: Fields, intake: ReadContext) -> None:
    for name, other_name in (("cache_write", "cache_creation"), ("cache_read", "cache_read")):
        for spelling in (f"{other_name}_tokens", f"{other_name}_input_tokens"):
            if spelling in fields:
                fields.setdefault(f"{name}_tokens", fields[spelling])


def _priced(usage: ev.Usage, intake: ReadContext) -> ev.Usage:
    counts = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
    return msgspec.structs.replace(usage, cost_usd=intake.prices.cost(usage.model, usage.observed_at, *counts))


def _progress(fields: Fields, intake: ReadContext) -> None:
    fields.setdefault("metric", "progress")


def _wait(fields: Fields, intake: ReadContext) -> None:
    fields.setdefault("wait", fields["id"])
    fields.setdefault("blocker_type", "agent")
    fields["authority"] = authority(fields)


_PREPARE = {
    ev.Started: _started,
    ev.ToolStarted: _call,
    ev.ToolFinished: _call,
    ev.Usage: _usage,
    ev.Progress: _progress,
    ev.WaitStarted: _wait,
}


class NativeSource:
    """Files of events, of wait snapshots, or of both."""

    name = "native"

    def __init__(self, intake: ReadContext) -> None:
        self._intake = intake

    def usual_folders(self) -> list[Path]:
        return []

    def recent_files(self, since: ev.Instant) -> Iterable[Path]:
        return ()

    def log_key(self, sample: Sample) -> Hashable | None:
        for record in sample.records:
            keys = set(map(snake_case, record))
            if len(keys.intersection(_REQUIRED)) >= len(_REQUIRED) - 1 or snapshot.is_edge(keys):
                return sample.file.path
        return None

    def open(self, key: Hashable) -> LogReader:
        return _NativeLog(self._intake)


class _NativeLog:
    def __init__(self, intake: ReadContext) -> None:
        self._intake = intake
        self._files: list[JsonLines] = []
        self._edges: list[ev.ListedWait] = []

    def add(self, file: File) -> None:
        self._files.append(JsonLines(file, self._intake))

    def read(self) -> None:
        for file in self._files:
            for line, record in file.read(msgspec.json.decode):
                try:
                    self._take(record)
                except ValueError as error:
                    file.complain(line, str(error))

    def _take(self, record: Any) -> None:
        fields = normalised(record)
        if "kind" not in fields and snapshot.is_edge(fields):
            edge = snapshot.to_edge(fields)
            self._edges.append(edge)
            self._intake.latest = max(self._intake.latest, edge.since, edge.last_progress_at or 0)
        else:
            self._intake.events.append(to_event(fields, self._intake))

    def settle(self, now: ev.Instant) -> bool:
        self._intake.events += snapshot.to_events(self._edges, now)
        self._edges = []
        return False
