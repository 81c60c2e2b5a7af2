"""Keep each writer to its own runs, also in an operation that it shares with others.

Within an operation, ids and counters are common ground: using another's would mark that one's run as conflicting.
Refusing the second comer would let the first shut it out. So it gets a name of its own instead, the same each time.
"""

from collections.abc import Collection, Iterable, Iterator
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from headway.auth.tokens import LOCAL
from headway.engine.aliases import Aliases
from headway.model import events as ev
from headway.model.events import Event, Instant, Joined, OutcomeChecked, Resumed
from headway.model.parsing import quoted
from headway.storage import event_log
from headway.storage.codec import decode_event
from headway.storage.database import Database, chunks, insert
from headway.storage.event_log import Operations
from headway.storage.schema import events, operation_writers, operations, run_writers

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

Key = tuple[str, str]
"""A family and a run."""


class Family(NamedTuple):
    name: str
    sole_writer: str | None
    """None once several have written to it."""


def runs_named_by(event: Event) -> tuple[str, ...]:
    """The runs that an event speaks for. A check speaks about one, and a link between operations about none."""
    if isinstance(event, Joined | Resumed) and event.alias:
        return event.run, event.alias
    return () if isinstance(event, Joined | OutcomeChecked) else (event.run,)


def claim_operations(connection: sa.Connection, names: set[str], writer: str, now: Instant) -> dict[str, Family]:
    """Each operation's family, which no other replica can change until the transaction ends."""
    found = _families(connection, names)
    if new := names - found.keys():
        _adopt(connection, new, now)
        rows = [{"operation": name, "family": name, "sole_writer": writer, "claimed_at": now} for name in sorted(new)]
        connection.execute(insert(connection, operation_writers).on_conflict_do_nothing(), rows)
        found |= _families(connection, new)
    return found


def _families(connection: sa.Connection, names: Iterable[str]) -> dict[str, Family]:
    rows = (row for chunk in chunks(sorted(names)) for row in connection.execute(_BY_OPERATION, {"names": chunk}))
    return {operation: Family(family, writer) for operation, family, writer in rows}


def _adopt(connection: sa.Connection, names: set[str], now: Instant) -> None:
    """What was stored in no writer's name is this host's: its logs, and all from before the first token."""
    if not (stored := event_log.named(connection, names)):
        return
    for group in event_log.joined(connection, stored):
        logs, known = event_log.load(connection, group), _families(connection, group.values())
        aliases = Aliases()
        aliases.learn(event for log in logs.values() for event in log)
        unknown = {name: aliases.true_name(name, "")[0] for name in logs if name not in known}
        keys = {(unknown[name], run) for name in unknown for event in logs[name] for run in runs_named_by(event)}
        if keys:
            in_use = {family for family, _ in keys}
            rows = [
                {"operation": name, "family": family, "sole_writer": LOCAL, "claimed_at": now}
                for name, family in sorted(unknown.items())
                if family in in_use
            ]
            connection.execute(insert(connection, operation_writers).on_conflict_do_nothing(), rows)
            claim_runs(connection, keys, LOCAL)


def claim_runs(connection: sa.Connection, keys: set[Key], writer: str) -> dict[Key, str]:
    """Give the writer those that are nobody's, and return whose each is."""
    found = writers_of(connection, keys)
    if new := keys - found.keys():
        rows = [{"family": family, "run": run, "writer": writer} for family, run in sorted(new)]
        connection.execute(insert(connection, run_writers).on_conflict_do_nothing(), rows)
        found |= writers_of(connection, new)
    return found


def writers_of(connection: sa.Connection, keys: Collection[Key]) -> dict[Key, str]:
    found, ordered = dict[Key, str](), sorted(keys)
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


def runs_of(connection: sa.Connection, family: str) -> dict[str, str]:
    query = sa.select(run_writers.c.run, run_writers.c.writer).where(run_writers.c.family == family)
    return dict(connection.execute(query).all())


def members(connection: sa.Connection, family: str) -> list[str]:
    return list(
        connection.scalars(sa.select(operation_writers.c.operation).where(operation_writers.c.family == family))
    )


def events_after(connection: sa.Connection, wanted: Operations, read_up_to: dict[int, int]) -> Iterator[Event]:
    """`read_up_to` holds the last row of each operation that the caller has seen, and is moved on."""
    query = sa.select(events.c.id, events.c.operation_id, events.c.observed_at, events.c.body).order_by(events.c.id)
    seen = wanted.keys() & read_up_to.keys()
    for ids in (*chunks(seen), *chunks(wanted.keys() - seen)):
        after = min(read_up_to.get(id, 0) for id in ids)
        rows = connection.execute(query.where(events.c.operation_id.in_(ids), events.c.id > after)).all()
        read_up_to.update(dict.fromkeys(ids, rows[-1].id if rows else after))
        yield from (decode_event(body, wanted[id], observed_at) for _, id, observed_at, body in rows)


def share(connection: sa.Connection, family: str) -> None:
    connection.execute(operation_writers.update().where(operation_writers.c.family == family).values(sole_writer=None))


def merge(connection: sa.Connection, family: str, into: Family) -> None:
    moved = sa.select(sa.literal(into.name, run_writers.c.family.type), run_writers.c.run, run_writers.c.writer)
    copy = insert(connection, run_writers).from_select(list(run_writers.c), moved.where(run_writers.c.family == family))
    connection.execute(copy.on_conflict_do_nothing())
    connection.execute(run_writers.delete().where(run_writers.c.family == family))
    rename = operation_writers.update().where(operation_writers.c.family == family)
    connection.execute(rename.values(family=into.name, sole_writer=into.sole_writer))


def drop_unused(connection: sa.Connection, claimed_before: Instant) -> None:
    """Forget the families whose evidence has all been dropped."""
    kin = operation_writers.alias()
    is_stored = sa.exists().where(operations.c.name == kin.c.operation)
    in_use = sa.exists().where(
        kin.c.family == operation_writers.c.family, is_stored | (kin.c.claimed_at > claimed_before)
    )
    if connection.execute(operation_writers.delete().where(~in_use)).rowcount:
        has_members = sa.exists().where(operation_writers.c.family == run_writers.c.family)
        connection.execute(run_writers.delete().where(~has_members))


def owned_by(connection: sa.Connection, writer: str, names: list[str]) -> list[str]:
    """Those of the operations that only this writer has written to."""
    query = sa.select(operation_writers.c.operation).where(operation_writers.c.sole_writer == writer)
    found = (connection.scalars(query.where(operation_writers.c.operation.in_(chunk))) for chunk in chunks(names))
    return [name for each in found for name in each]


LEDGERS_KEPT = 200
# Reading anew also finds what another replica committed out of turn, and forgets what retention dropped.
LEDGER_KEPT_S = 60.0

Numbered = dict[int, ev.Event]


class _Use(NamedTuple):
    run: str
    kind: type[ev.Event]
    ends_the_turn: bool


class _Ledger:
    """The ids and counters that some operations have used."""

    def __init__(self, began_at: ev.Instant) -> None:
        self.began_at = began_at
        self.ids: dict[str, _Use] = {}
        self.runs: set[str] = set()
        self.counters: dict[tuple[str, str | None], str] = {}
        self._read_up_to: dict[int, int] = {}

    def catch_up(self, connection: sa.Connection, names: list[str]) -> None:
        for event in events_after(connection, event_log.named(connection, names), self._read_up_to):
            self.ids.setdefault(event.id, _Use(event.run, type(event), _ends_the_turn(event)))
            self.runs.update(runs_named_by(event))
            if event.source_seq is not None and not isinstance(event, ev.OutcomeChecked):
                self.counters.setdefault((event.source, event.boot_id), event.run)


class Ownership:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._ledgers: dict[str, _Ledger] = {}

    def keep_own(self, writer: str, events: Numbered, now: ev.Instant) -> dict[int, str]:
        """Take out the events that are not this writer's to send, and return why."""
        spoken = {index: event for index, event in events.items() if not isinstance(event, ev.OutcomeChecked)}
        if not spoken:
            return {}
        links = {i: (e.alias_operation, e.operation) for i, e in spoken.items() if isinstance(e, ev.Joined)}
        names = {event.operation for event in spoken.values()} | {alias for alias, _ in links.values() if alias}
        refused: dict[int, str] = {}
        with self._database.transaction() as connection:
            families = claim_operations(connection, names, writer, now)
            for index, (alias, operation) in links.items():
                if alias and not self._join(connection, writer, families, alias, operation, now):
                    refused[index] = f"joining the operation {quoted(alias)} would rename or overlap another's runs"
            keys = {
                index: [(families[event.operation].name, run) for run in runs_named_by(event)]
                for index, event in spoken.items()
                if index not in refused
            }
            shared = {
                family.name: self._enter(connection, writer, family, now)
                for family in set(families.values())
                if family.sole_writer != writer
            }
            owners = claim_runs(connection, {key for named in keys.values() for key in named}, writer)
        for (family, run), owner in owners.items():
            if family in shared:
                shared[family].owners[run] = owner
        sent = {(families[event.operation].name, event.id) for event in spoken.values()} if shared else set()
        for index, named in keys.items():
            event = spoken[index]
            if guest := shared.get(family := families[event.operation].name):
                anothers = [run for _, run in named if guest.owners[run] != writer]
                beside = {cause for cause in event.depends_on if (family, cause) in sent}
                if not anothers:
                    events[index] = guest.set_apart(event, beside)
                elif isinstance(event, ev.CheckIgnored) and (own := guest.own_run(event)):
                    events[index] = guest.set_apart(replace(event, run=own), beside)
                else:
                    refused[index] = f"the run {quoted(anothers[0])} is another writer's"
        for index in refused:
            del events[index]
        return refused

    def make_room_for_checks(self, events: Numbered, now: ev.Instant) -> None:
        """A check that was first sent without the right to, and then with it, must not conflict with itself."""
        checks = {index: event for index, event in events.items() if isinstance(event, ev.OutcomeChecked)}
        with self._database.transaction() as connection:
            names = {check.operation for check in checks.values()}
            ledgers = {name: self._ledger(connection, name, [name], now) for name in names}
        for index, check in checks.items():
            if (use := ledgers[check.operation].ids.get(check.id)) and use.kind is ev.CheckIgnored:
                events[index] = replace(check, id=f"{check.id}@verifier", source_seq=None)

    def _join(
        self,
        connection: sa.Connection,
        writer: str,
        families: dict[str, Family],
        alias: str,
        operation: str,
        now: ev.Instant,
    ) -> bool:
        joining, into = families[alias], families[operation]
        if joining.name == into.name:
            return True
        if joining.sole_writer != writer:
            return False
        if into.sole_writer != writer:
            own, guest = self._enter(connection, writer, joining, now), self._enter(connection, writer, into, now)
            if guest.clashes_with(own):
                return False
        merge(connection, joining.name, into)
        self._ledgers.pop(joining.name, None)
        families.update({name: into for name, family in families.items() if family == joining})
        return True

    def _enter(self, connection: sa.Connection, writer: str, family: Family, now: ev.Instant) -> "_Guest":
        if family.sole_writer not in (writer, None):
            share(connection, family.name)
        ledger = self._ledger(connection, family.name, members(connection, family.name), now)
        owners = runs_of(connection, family.name)
        # The logs that this host follows pass no gate, and may have added runs since.
        followed = {(family.name, run) for run in ledger.runs - owners.keys()}
        owners |= {run: owner for (_, run), owner in claim_runs(connection, followed, LOCAL).items()}
        return _Guest(writer, owners, ledger)

    def _ledger(self, connection: sa.Connection, name: str, members: list[str], now: ev.Instant) -> _Ledger:
        ledger = self._ledgers.pop(name, None)
        if ledger is None or abs(now - ledger.began_at) > LEDGER_KEPT_S:
            ledger = _Ledger(now)
        ledger.catch_up(connection, members)
        self._ledgers[name] = ledger
        if len(self._ledgers) > LEDGERS_KEPT:
            del self._ledgers[next(iter(self._ledgers))]
        return ledger


class _Guest(NamedTuple):
    """One writer's view of a family that it shares."""

    writer: str
    owners: dict[str, str]
    ledger: _Ledger

    def set_apart(self, event: ev.Event, beside: set[str]) -> ev.Event:
        """`beside` holds those of its causes that come in the same batch."""
        id, boot_id = self._own_id(event.id), event.boot_id
        while event.source_seq is not None and self._is_anothers(self.ledger.counters.get((event.source, boot_id))):
            boot_id = f"{boot_id or ''}@{self.writer}"
        causes = tuple(
            own if (own := self._own_id(cause)) in self.ledger.ids or cause in beside else cause
            for cause in event.depends_on
        )
        event = replace(event, id=id, boot_id=boot_id, depends_on=causes)
        # The next prompt takes the whole operation out of attention. One that is stored already must stay as it is.
        if _ends_the_turn(event) and not (id in self.ledger.ids and self.ledger.ids[id].ends_the_turn):
            return replace(event, reason=None)
        return event

    def own_run(self, event: ev.Event) -> str | None:
        """Where an ignored check of another's run can hold its place in the sender's sequence."""
        if use := self.ledger.ids.get(self._own_id(event.id)):
            return use.run if self.owners.get(use.run) == self.writer else None
        return min((run for run, owner in self.owners.items() if owner == self.writer), default=None)

    def clashes_with(self, own: "_Guest") -> bool:
        return (
            any(self.owners.get(run, self.writer) != self.writer for run in own.owners)
            or any(self._own_id(id) != id for id in own.ledger.ids)
            or any(self._is_anothers(self.ledger.counters.get(key)) for key in own.ledger.counters)
            or any(use.ends_the_turn for use in own.ledger.ids.values())
        )

    def _own_id(self, id: str) -> str:
        while (use := self.ledger.ids.get(id)) and use.kind is not ev.Joined and self._is_anothers(use.run):
            id = f"{id}@{self.writer}"
        return id

    def _is_anothers(self, run: str | None) -> bool:
        return run is not None and self.owners.get(run) != self.writer


def _ends_the_turn(event: ev.Event) -> bool:
    return isinstance(event, ev.Closed) and event.reason == ev.NEXT_PROMPT
