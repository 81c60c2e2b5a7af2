"""Restrict each writer to its own runs. A run belongs to the first writer that names it.

Operations that `joined` events have merged form a *family*, within which a run's id is unique. Several writers may
share a family, and then also share its event ids and sequence numbers: reusing another writer's would mark that
writer's run as conflicting. Refusing the event would let the first writer lock out the second. So the event is renamed
instead, in the same way each time it is sent. A guest cannot enter a family that another writer began.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from headway.auth.guests import is_guest
from headway.auth.tokens import LOCAL
from headway.engine.aliases import Aliases
from headway.model import events as ev
from headway.model.events import Event, Instant
from headway.model.parsing import quoted
from headway.storage import event_log
from headway.storage.database import Database, chunks, insert, retried, select_in
from headway.storage.schema import operation_writers, operations, run_writers

_BY_OPERATION = (
    sa.select(operation_writers.c.operation, operation_writers.c.family, operation_writers.c.sole_writer)
    .where(operation_writers.c.operation.in_(sa.bindparam("names", expanding=True)))
    .order_by(operation_writers.c.operation)
    .with_for_update()
)
_BY_RUN = run_writers.select().where(
    run_writers.c.family.in_(sa.bindparam("families", expanding=True)),
    run_writers.c.run.in_(sa.bindparam("runs", expanding=True)),
)
_RUNS_AT_ONCE = 200
_INDEXES_CACHED = 200
# Rebuilding an index also finds what another replica committed out of order, and forgets what retention deleted.
_INDEX_TTL_S = 60.0

FamilyRun = tuple[str, str]
"""A family's name and a run's id."""
Numbered = dict[int, Event]
"""Events by their index in a request."""


class Family(NamedTuple):
    name: str
    sole_writer: str | None  # None once several writers have written to it.


def _runs_named_by(event: Event) -> tuple[str, ...]:
    """Return the runs that a writer must own to send the event. A check or a link between operations needs none."""
    if isinstance(event, ev.Joined | ev.Resumed) and event.alias:
        return event.run, event.alias
    return () if isinstance(event, ev.Joined | ev.OutcomeChecked) else (event.run,)


def _claim_operations(connection: sa.Connection, names: set[str], writer: str, now: Instant) -> dict[str, Family]:
    """Give unowned operations to the writer, and return each operation's family, locked until the transaction ends."""
    found = _families(connection, names)
    if new := names - found.keys():
        _claim_stored_for_local(connection, new, now)
        rows = [{"operation": name, "family": name, "sole_writer": writer, "claimed_at": now} for name in sorted(new)]
        connection.execute(insert(connection, operation_writers).on_conflict_do_nothing(), rows)
        found |= _families(connection, new)
    return found


def _families(connection: sa.Connection, names: Iterable[str]) -> dict[str, Family]:
    rows = (row for chunk in chunks(sorted(names)) for row in connection.execute(_BY_OPERATION, {"names": chunk}))
    return {operation: Family(family, writer) for operation, family, writer in rows}


def _claim_stored_for_local(connection: sa.Connection, names: set[str], now: Instant) -> None:
    """Give this host the stored runs that have no owner: those from its own logs, or from before the first token."""
    if not (stored := event_log.named(connection, names)):
        return
    for group in event_log.linked_groups(connection, stored):
        logs, known = event_log.load(connection, group), _families(connection, group.values())
        aliases = Aliases()
        aliases.learn(event for log in logs.values() for event in log)
        unknown = {name: aliases.true_name(name, "")[0] for name in logs if name not in known}
        keys = {(unknown[name], run) for name in unknown for event in logs[name] for run in _runs_named_by(event)}
        if keys:
            in_use = {family for family, _ in keys}
            rows = [
                {"operation": name, "family": family, "sole_writer": LOCAL, "claimed_at": now}
                for name, family in sorted(unknown.items())
                if family in in_use
            ]
            connection.execute(insert(connection, operation_writers).on_conflict_do_nothing(), rows)
            _claim_runs(connection, keys, LOCAL)


def _claim_runs(connection: sa.Connection, keys: set[FamilyRun], writer: str) -> dict[FamilyRun, str]:
    """Give unowned runs to the writer, and return each run's owner."""
    found = _writers_of(connection, keys)
    if new := keys - found.keys():
        rows = [{"family": family, "run": run, "writer": writer} for family, run in sorted(new)]
        connection.execute(insert(connection, run_writers).on_conflict_do_nothing(), rows)
        found |= _writers_of(connection, new)
    return found


def _writers_of(connection: sa.Connection, keys: Collection[FamilyRun]) -> dict[FamilyRun, str]:
    found, ordered = dict[FamilyRun, str](), sorted(keys)
    # The database tries every family with every run, so the lists are kept short.
    for start in range(0, len(ordered), _RUNS_AT_ONCE):
        families, runs = zip(*ordered[start : start + _RUNS_AT_ONCE], strict=True)
        rows = connection.execute(_BY_RUN, {"families": list(set(families)), "runs": list(set(runs))})
        found |= {(family, run): writer for family, run, writer in rows}
    return found


def writer_of(connection: sa.Connection, operation: str, run: str) -> str | None:
    family = sa.select(operation_writers.c.family).where(operation_writers.c.operation == operation).scalar_subquery()
    query = sa.select(run_writers.c.writer).where(run_writers.c.family == family, run_writers.c.run == run)
    writer: str | None = connection.scalar(query)
    return writer


def _merge_family(connection: sa.Connection, family: str, into: Family) -> None:
    """Move a family's operations and runs into another family."""
    moved = sa.select(sa.literal(into.name, run_writers.c.family.type), run_writers.c.run, run_writers.c.writer)
    copy = insert(connection, run_writers).from_select(list(run_writers.c), moved.where(run_writers.c.family == family))
    connection.execute(copy.on_conflict_do_nothing())
    connection.execute(run_writers.delete().where(run_writers.c.family == family))
    rename = operation_writers.update().where(operation_writers.c.family == family)
    connection.execute(rename.values(family=into.name, sole_writer=into.sole_writer))


def drop_unused(connection: sa.Connection, claimed_before: Instant) -> None:
    """Delete the ownership of families that have no stored events and no recent claim."""
    member = operation_writers.alias()
    is_stored = sa.exists().where(operations.c.name == member.c.operation)
    in_use = sa.exists().where(
        member.c.family == operation_writers.c.family, is_stored | (member.c.claimed_at > claimed_before)
    )
    if connection.execute(operation_writers.delete().where(~in_use)).rowcount:
        has_members = sa.exists().where(operation_writers.c.family == run_writers.c.family)
        connection.execute(run_writers.delete().where(~has_members))


def owned_by(connection: sa.Connection, writer: str, names: list[str]) -> list[str]:
    """Return those of the operations that only this writer has written to. Unclaimed ones are this host's."""
    query = sa.select(operation_writers.c.operation, operation_writers.c.sole_writer)
    writers = dict(select_in(connection, query, operation_writers.c.operation, names))
    return [name for name in names if writers.get(name, LOCAL) == writer]


def _has_run_in(connection: sa.Connection, writer: str, family: Family) -> bool:
    own = sa.exists().where(run_writers.c.family == family.name, run_writers.c.writer == writer)
    return family.sole_writer == writer or bool(connection.scalar(sa.select(own)))


class _IdUse(NamedTuple):
    run: str
    kind: type[Event]
    is_next_prompt: bool


class _Index:
    """An index of the event ids, runs and sequences that some operations have used."""

    def __init__(self, built_at: Instant) -> None:
        self.built_at = built_at
        self.ids: dict[str, _IdUse] = {}
        self.runs: set[str] = set()
        self.sequences: dict[tuple[str, str | None], str] = {}  # The first run of each source and boot.
        self._read_up_to: dict[int, int] = {}  # By operation id, the last row id that is indexed.

    def catch_up(self, connection: sa.Connection, names: list[str]) -> None:
        """Index the events that these operations have gained since the last call."""
        wanted = event_log.named(connection, names)
        known = wanted.keys() & self._read_up_to.keys()
        for ids in (*chunks(known), *chunks(wanted.keys() - known)):
            last = min(self._read_up_to.get(id, 0) for id in ids)
            for row_id, event in event_log.events_after(connection, {id: wanted[id] for id in ids}, last):
                last = row_id
                self.ids.setdefault(event.id, _IdUse(event.run, type(event), _is_next_prompt(event)))
                self.runs.update(_runs_named_by(event))
                if event.source_seq is not None and not isinstance(event, ev.OutcomeChecked):
                    self.sequences.setdefault((event.source, event.boot_id), event.run)
            self._read_up_to.update(dict.fromkeys(ids, last))


class Ownership:
    """Not thread-safe: use it only on the writer's thread."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._indexes: dict[str, _Index] = {}
        with database.transaction() as connection:
            self.has_guests = any(map(is_guest, connection.scalars(sa.select(run_writers.c.writer).distinct())))

    @retried
    def enforce(self, writer: str, events: Numbered, now: Instant) -> dict[int, str]:
        """Claim the events' runs, rename clashing ids in place, and remove the events of other writers' runs.

        Return why each removed event was refused.
        """
        written = {index: event for index, event in events.items() if not isinstance(event, ev.OutcomeChecked)}
        if not written:
            return {}
        links = {i: (e.alias_operation, e.operation) for i, e in written.items() if isinstance(e, ev.Joined)}
        names = {event.operation for event in written.values()} | {alias for alias, _ in links.values() if alias}
        refused: dict[int, str] = {}
        with self._database.transaction() as connection:
            families = _claim_operations(connection, names, writer, now)
            if is_guest(writer):
                self.has_guests = True
                closed = {name for name, family in families.items() if not _has_run_in(connection, writer, family)}
                for index, event in written.items():
                    if event.operation in closed:
                        refused[index] = f"the operation {quoted(event.operation)} is another writer's"
            for index, (alias, operation) in links.items():
                if not alias or index in refused:
                    continue
                if not self._join(connection, writer, families, (alias, operation), now):
                    refused[index] = f"joining the operation {quoted(alias)} would rename or overlap another's runs"
            keys = {
                index: [(families[event.operation].name, run) for run in _runs_named_by(event)]
                for index, event in written.items()
                if index not in refused
            }
            shared = {
                family.name: self._share(connection, writer, family, now)
                for family in {families[event.operation] for index, event in written.items() if index in keys}
                if family.sole_writer != writer
            }
            owners = _claim_runs(connection, {key for named in keys.values() for key in named}, writer)
        for (family, run), owner in owners.items():
            if family in shared:
                shared[family].owners[run] = owner
        sent = {(families[event.operation].name, event.id) for event in written.values()} if shared else set()
        for index, named in keys.items():
            event = written[index]
            if view := shared.get(family := families[event.operation].name):
                foreign = [run for _, run in named if view.owners[run] != writer]
                in_batch = {cause for cause in event.depends_on if (family, cause) in sent}
                if not foreign:
                    events[index] = view.disambiguate(event, in_batch)
                elif isinstance(event, ev.CheckIgnored) and (own := view.own_run(event)):
                    events[index] = view.disambiguate(replace(event, run=own), in_batch)
                else:
                    refused[index] = f"the run {quoted(foreign[0])} is another writer's"
        for index in refused:
            del events[index]
        return refused

    def rename_resent_checks(self, events: Numbered, now: Instant) -> None:
        """Rename, in place, checks that were first sent without the verifier role, so that the two do not clash."""
        checks = {index: event for index, event in events.items() if isinstance(event, ev.OutcomeChecked)}
        with self._database.transaction() as connection:
            names = {check.operation for check in checks.values()}
            indexes = {name: self._index(connection, name, [name], now) for name in names}
        for index, check in checks.items():
            if (use := indexes[check.operation].ids.get(check.id)) and use.kind is ev.CheckIgnored:
                events[index] = replace(check, id=f"{check.id}@verifier", source_seq=None)

    def _join(
        self, connection: sa.Connection, writer: str, families: dict[str, Family], link: tuple[str, str], now: Instant
    ) -> bool:
        """Merge the families of an alias and an operation, also in `families`, and return whether that is allowed."""
        joining, into = (families[name] for name in link)
        if joining.name == into.name:
            return True
        if joining.sole_writer != writer:
            return False
        if into.sole_writer != writer:
            own, view = self._share(connection, writer, joining, now), self._share(connection, writer, into, now)
            if view.clashes_with(own):
                return False
        _merge_family(connection, joining.name, into)
        self._indexes.pop(joining.name, None)
        families.update({name: into for name, family in families.items() if family == joining})
        return True

    def _share(self, connection: sa.Connection, writer: str, family: Family, now: Instant) -> "_SharedFamily":
        """Mark a family as shared if it was another writer's, and return this writer's view of it."""
        in_family = operation_writers.c.family == family.name
        if family.sole_writer not in (writer, None):
            connection.execute(operation_writers.update().where(in_family).values(sole_writer=None))
        members = list(connection.scalars(sa.select(operation_writers.c.operation).where(in_family)))
        used = self._index(connection, family.name, members, now)
        query = sa.select(run_writers.c.run, run_writers.c.writer).where(run_writers.c.family == family.name)
        owners = dict(connection.execute(query).all())
        # Events from the logs that this host tails are not authorized here, and may have added runs since.
        tailed = {(family.name, run) for run in used.runs - owners.keys()}
        owners |= {run: owner for (_, run), owner in _claim_runs(connection, tailed, LOCAL).items()}
        return _SharedFamily(writer, owners, used)

    def _index(self, connection: sa.Connection, name: str, members: list[str], now: Instant) -> _Index:
        """Return an up-to-date index of these operations, from an LRU cache."""
        used = self._indexes.pop(name, None)
        if used is None or abs(now - used.built_at) > _INDEX_TTL_S:
            used = _Index(now)
        used.catch_up(connection, members)
        self._indexes[name] = used
        if len(self._indexes) > _INDEXES_CACHED:
            del self._indexes[next(iter(self._indexes))]
        return used


class _SharedFamily(NamedTuple):
    """One writer's view of a family that it shares."""

    writer: str
    owners: dict[str, str]
    used: _Index

    def disambiguate(self, event: Event, in_batch: set[str]) -> Event:
        """Return a copy whose id and boot id no other writer uses. `in_batch` holds the causes sent with it."""
        id, boot_id = self._own_id(event.id), event.boot_id
        while event.source_seq is not None and self._is_foreign(self.used.sequences.get((event.source, boot_id))):
            boot_id = f"{boot_id or ''}@{self.writer}"
        causes = tuple(
            own if (own := self._own_id(cause)) in self.used.ids or cause in in_batch else cause
            for cause in event.depends_on
        )
        event = replace(event, id=id, boot_id=boot_id, depends_on=causes)
        # `next_prompt` would take the other writers' runs out of attention too. A stored one must stay unchanged.
        if _is_next_prompt(event) and not (id in self.used.ids and self.used.ids[id].is_next_prompt):
            return replace(event, reason=None)
        return event

    def own_run(self, event: Event) -> str | None:
        """Return a run of this writer's to hold an ignored check of another's run, so that its sequence has no gap."""
        if use := self.used.ids.get(self._own_id(event.id)):
            return use.run if self.owners.get(use.run) == self.writer else None
        return min((run for run, owner in self.owners.items() if owner == self.writer), default=None)

    def clashes_with(self, own: "_SharedFamily") -> bool:
        """Return whether merging the writer's own family into this one would affect another writer's runs."""
        return (
            any(self.owners.get(run, self.writer) != self.writer for run in own.owners)
            or any(self._own_id(id) != id for id in own.used.ids)
            or any(self._is_foreign(self.used.sequences.get(key)) for key in own.used.sequences)
            or any(use.is_next_prompt for use in own.used.ids.values())
        )

    def _own_id(self, id: str) -> str:
        while (use := self.used.ids.get(id)) and use.kind is not ev.Joined and self._is_foreign(use.run):
            id = f"{id}@{self.writer}"
        return id

    def _is_foreign(self, run: str | None) -> bool:
        return run is not None and self.owners.get(run) != self.writer


def _is_next_prompt(event: Event) -> bool:
    return isinstance(event, ev.Closed) and event.reason == ev.NEXT_PROMPT
