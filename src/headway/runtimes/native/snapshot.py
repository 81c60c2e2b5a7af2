"""Read a wait snapshot: the edges of the wait graph that an orchestrator already knows, one a line."""

from collections.abc import Container, Iterable, Iterator

from msgspec import msgpack
from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from headway.model.events import Event, Instant, ListedWait, Started
from headway.runtimes.native.fields import Fields, authority, convert, time_of

SOURCE = "snapshot"
VERSION = "snapshot/1"


def is_edge(keys: Container[str]) -> bool:
    return "waiter" in keys or ("operation_id" in keys and "blocker" in keys)


def to_edge(fields: Fields) -> ListedWait:
    if missing := [f"`{name}`" for name in ("operation_id", "waiter", "blocker", "since") if name not in fields]:
        raise ValueError(f"a snapshot edge needs {' and '.join(missing)}")
    edge = convert(
        {
            "blocker_type": "agent",
            **fields,
            "id": "-",
            "wait": "-",
            "run": fields["waiter"],
            "operation": fields["operation_id"],
            "source": SOURCE,
            "observed_at": 0,
            "since": time_of(fields, "since"),
            "last_progress_at": time_of(fields, "last_progress_at"),
            "authority": authority(fields),
        },
        ListedWait,
    )
    name = f"edge-{xxh3_64_hexdigest(msgpack.encode(edge))}"
    return replace(edge, id=name, wait=name)


def to_events(edges: Iterable[ListedWait], now: Instant) -> Iterator[Event]:
    """Yield a start and a wait for each edge, observed now: a snapshot holds at the time of judging."""
    for edge in edges:
        start = f"start-{xxh3_64_hexdigest(edge.run.encode())}"
        yield Started(
            id=start,
            run=edge.run,
            operation=edge.operation,
            source=SOURCE,
            observed_at=now,
            versions={"adapter": VERSION},
        )
        yield replace(edge, observed_at=now, depends_on=(start,))
