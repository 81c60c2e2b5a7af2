"""Keep each writer to its own runs, also in an operation that it shares with others.

Within an operation, ids and counters are common ground: using another's would mark that one's run as conflicting.
Refusing the second comer would let the first shut it out. So it gets a name of its own instead, the same each time.
"""

from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from headway.auth import writers
from headway.auth.tokens import LOCAL
from headway.auth.writers import Family
from headway.model import events as ev
from headway.model.parsing import quoted
from headway.storage import event_log
from headway.storage.database import Database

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
        for event in writers.events_after(connection, event_log.named(connection, names), self._read_up_to):
            self.ids.setdefault(event.id, _Use(event.run, type(event), _ends_the_turn(event)))
            self.runs.update(writers.runs_named_by(event))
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
            families = writers.claim_operations(connection, names, writer, now)
            for index, (alias, operation) in links.items():
                if alias and not self._join(connection, writer, families, alias, operation, now):
                    refused[index] = f"joining the operation {quoted(alias)} would rename or overlap another's runs"
            keys = {
                index: [(families[event.operation].name, run) for run in writers.runs_named_by(event)]
                for index, event in spoken.items()
                if index not in refused
            }
            shared = {
                family.name: self._enter(connection, writer, family, now)
                for family in set(families.values())
                if family.sole_writer != writer
            }
            owners = writers.claim_runs(connection, {key for named in keys.values() for key in named}, writer)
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
        writers.merge(connection, joining.name, into)
        self._ledgers.pop(joining.name, None)
        families.update({name: into for name, family in families.items() if family == joining})
        return True

    def _enter(self, connection: sa.Connection, writer: str, family: Family, now: ev.Instant) -> "_Guest":
        if family.sole_writer not in (writer, None):
            writers.share(connection, family.name)
        ledger = self._ledger(connection, family.name, writers.members(connection, family.name), now)
        owners = writers.runs_of(connection, family.name)
        # The logs that this host follows pass no gate, and may have added runs since.
        followed = {(family.name, run) for run in ledger.runs - owners.keys()}
        owners |= {run: owner for (_, run), owner in writers.claim_runs(connection, followed, LOCAL).items()}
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
