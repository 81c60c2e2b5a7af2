"""Read Headway's own event format: one JSON object for each event.

A file can also hold a wait snapshot: the edges of the wait graph that an orchestrator already knows, one a line.
"""

from collections.abc import Container, Hashable, Iterable, Iterator
from difflib import get_close_matches
from pathlib import Path, PurePath

import msgspec
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from headway.detection.test_output import count_failing_tests
from headway.model import events as ev
from headway.model.parsing import quoted, snake_case
from headway.runtimes.api import Batch, Environment, File, LogReader, Sample
from headway.runtimes.native.fields import Fields, authority, convert, normalised, time_of
from headway.runtimes.tail import BoundedReader, JsonLines, decode_object

KINDS: dict[str, type[ev.Event]] = {kind: cls for kind, cls in ev.KINDS.items() if cls is not ev.ListedWait}

_REQUIRED = ("id", "run", "kind", "source")


def to_event(fields: Fields, environment: Environment, *, received_at: ev.Instant | None = None) -> ev.Event:
    """Make an event of `normalised` fields, or raise a ValueError that names the cause. Content is fingerprinted."""
    _require(fields, _REQUIRED, "an event")
    kind = _kind(fields.pop("kind"))
    fields.setdefault("operation", fields["run"])
    fields["event_at"] = time_of(fields, "event_at")
    fields["observed_at"] = _observed_at(fields, received_at)
    if kind is ev.Started:
        _normalise_start(fields)
    elif kind is ev.ToolStarted or kind is ev.ToolFinished:
        _normalise_call(fields)
        _fingerprint_content(fields, environment)
    elif kind is ev.Replied:
        _fingerprint_content(fields, environment)
    elif kind is ev.Usage:
        _normalise_usage(fields)
    elif kind is ev.Progress:
        fields.setdefault("metric", "progress")
    elif kind is ev.WaitStarted:
        fields = {"wait": fields["id"], "blocker_type": "agent", **fields, "authority": authority(fields)}
    event = convert(fields, kind)
    return _priced(event, environment) if isinstance(event, ev.Usage) and event.cost_usd is None else event


def _require(fields: Fields, names: Iterable[str], what: str) -> None:
    if missing := [f"`{name}`" for name in names if name not in fields]:
        raise ValueError(f"{what} needs {' and '.join(missing)}")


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


def _normalise_start(fields: Fields) -> None:
    for name in ("project", "worktree"):
        if isinstance(path := fields.get(name), str) and PurePath(path).is_absolute():
            fields[name] = PurePath(path).name or None
    if isinstance(versions := fields.get("versions"), dict):
        fields["versions"] = {name: str(version) for name, version in versions.items() if version not in (None, "")}


def _normalise_call(fields: Fields) -> None:
    fields.setdefault("call", fields["id"])
    if "output" in fields and "failing_tests" not in fields:
        fields["failing_tests"] = count_failing_tests(fields["output"])


def _fingerprint_content(fields: Fields, environment: Environment) -> None:
    fingerprints = environment.fingerprints
    for side, of_content in (("input", fingerprints.of_input), ("output", fingerprints.of_output)):
        digest = fields.get(f"{side}_hash")
        fields[side] = of_content(fields.get(side)) or (None if digest is None else fingerprints.from_text(str(digest)))


def _normalise_usage(fields: Fields) -> None:
    for name, other_name in (("cache_write", "cache_creation"), ("cache_read", "cache_read")):
        for spelling in (f"{other_name}_tokens", f"{other_name}_input_tokens"):
            if spelling in fields:
                fields.setdefault(f"{name}_tokens", fields[spelling])


def _priced(usage: ev.Usage, environment: Environment) -> ev.Usage:
    counts = (usage.input_tokens, usage.output_tokens, usage.cache_read_tokens, usage.cache_write_tokens)
    return replace(usage, cost_usd=environment.prices.cost(usage.model, usage.observed_at, *counts))


class NativeRuntime:
    """Files of events, of wait snapshots, or of both."""

    name = "native"

    def folders(self) -> list[Path]:
        return []

    def log_paths(self, since: ev.Instant) -> Iterable[Path]:
        return ()

    def detect(self, sample: Sample) -> Hashable | None:
        for record in sample.records:
            keys = set(map(snake_case, record))
            if len(keys.intersection(_REQUIRED)) >= len(_REQUIRED) - 1 or _is_edge(keys):
                return sample.file.path
        return None

    def reader(self, key: Hashable, environment: Environment) -> LogReader:
        return NativeReader(environment)


class NativeReader(BoundedReader):
    def __init__(self, environment: Environment) -> None:
        super().__init__(environment)
        self._files: list[JsonLines] = []
        self._edges: list[ev.ListedWait] = []

    def add(self, file: File) -> None:
        self._files.append(JsonLines(file, self._batch))

    def _scan(self) -> Iterator[None]:
        for file in self._files:
            for line, record in file.read(decode_object):
                try:
                    if record is not None:
                        self._handle(record)
                except ValueError as error:
                    file.report(line, str(error))
                yield

    def _handle(self, record: Fields) -> None:
        fields = normalised(record)
        if "kind" not in fields and _is_edge(fields):
            edge = _to_edge(fields)
            self._edges.append(edge)
            self._batch.advance_to(edge.since, edge.last_progress_at or 0)
        else:
            self._batch.events.append(to_event(fields, self._batch.environment))

    def settle(self, now: ev.Instant) -> Batch:
        """Add a start and a wait for each edge, observed now: a snapshot holds at the time of judging."""
        for edge in self._edges:
            id, versions = f"start-{xxh3_64_hexdigest(edge.run.encode())}", {"adapter": "snapshot/1"}
            start = ev.Started(
                id=id, run=edge.run, operation=edge.operation, source=edge.source, observed_at=now, versions=versions
            )
            self._batch.events += start, replace(edge, observed_at=now, depends_on=(id,))
        self._edges = []
        return self._batch.build()


def _is_edge(keys: Container[str]) -> bool:
    return "waiter" in keys or ("operation_id" in keys and "blocker" in keys)


def _to_edge(fields: Fields) -> ev.ListedWait:
    _require(fields, ("operation_id", "waiter", "blocker", "since"), "a snapshot edge")
    ids = {"id": "-", "wait": "-", "run": fields["waiter"], "operation": fields["operation_id"], "source": "snapshot"}
    times = {"observed_at": 0, **{name: time_of(fields, name) for name in ("since", "last_progress_at")}}
    edge = convert({"blocker_type": "agent", **fields, **ids, **times, "authority": authority(fields)}, ev.ListedWait)
    name = f"edge-{xxh3_64_hexdigest(msgspec.msgpack.encode(edge))}"
    return replace(edge, id=name, wait=name)
