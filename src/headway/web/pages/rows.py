"""Group the fleet into rows: one for each root cause, and one for each other conversation."""

from collections.abc import Sequence
from datetime import datetime

import sqlalchemy as sa
from msgspec import Struct

from headway.incidents import repository as incidents
from headway.incidents.model import Incident
from headway.model.events import Instant, RunKey
from headway.model.records import RunRecord, began
from headway.model.time import as_datetime
from headway.model.verdicts import IN_CYCLE
from headway.recovery import repository as recoveries
from headway.recovery.deadlock import Deadlock, blocker_of, deadlocks, waiter_of, waits_to_break
from headway.recovery.model import Recovery
from headway.storage import fleet, related, search
from headway.storage.fleet import Pick, Section
from headway.storage.related import Listed
from headway.storage.search import FleetFilter

ROWS_IN_OVERVIEW = 30
ROWS_IN_SECTION = 100


class Row(Struct):
    lead: RunRecord
    since: datetime
    grouped: Listed = Listed()
    """The other runs that it stands for, and that its actions cover. The next three are only listed under it."""
    blocked: Listed = Listed()
    subagents: Listed = Listed()
    others: Listed = Listed()
    is_unfolded: bool = False
    """A search has found runs under it."""
    to_break: tuple[RunRecord, RunRecord] | None = None
    """The waiter and the blocker of the wait that would end the deadlock."""
    proposal: Recovery | None = None
    incident: Incident | None = None
    outside: int = 0
    """The number of its incident's open runs that it does not stand for."""

    @property
    def nested(self) -> list[RunRecord]:
        parts = self.grouped, self.blocked, self.subagents, self.others
        return list({run.key: run for part in parts for run in part.runs}.values())

    @property
    def lists_all(self) -> bool:
        return all(len(part.runs) == part.total for part in (self.grouped, self.blocked, self.subagents, self.others))


class Group(Struct, frozen=True):
    section: Section
    total: int
    rows: list[Row]
    has_more: bool
    is_capped: bool
    """Counting stopped at `total`."""


def groups(
    connection: sa.Connection, only: Section | None, wanted: FleetFilter, now: Instant, page: int = 1
) -> list[Group]:
    """Return the first rows of every section, or one page of the section `only`. Every row's lead matches."""
    limit, filters = ROWS_IN_SECTION if only else ROWS_IN_OVERVIEW, search.conditions(connection, wanted)
    skip = (page - 1) * limit
    sections = fleet.pick(connection, only, filters, now, limit, skip, is_search=wanted.is_search)
    troubles = sections["needs_you"].rows if "needs_you" in sections else []
    others = [pick.run_id for name, picks in sections.items() if name != "needs_you" for pick in picks.rows]
    lead_of = related.leads(connection, others, filters) | {pick.run_id: pick.run_id for pick in troubles}
    ids, by_group = list(lead_of.values()), {pick.group: pick.run_id for pick in troubles if pick.group}
    leads = related.records(connection, ids, now)
    under = related.listed_under(connection, ids, by_group, filters, now, with_ended=wanted.is_search)

    def row_of(pick: Pick) -> Row:
        lead = leads[id := lead_of[pick.run_id]]
        row = Row(lead, as_datetime(pick.since) if pick.since else began(lead))
        for relation, listed in under.get(id, {}).items():
            setattr(row, relation, listed)
        has_matches = bool(row.blocked.total or row.subagents.total or row.others.total)
        row.is_unfolded = has_matches and _singles_out(wanted, lead)
        return row

    result = []
    for section, (total, picks, is_capped) in sections.items():
        # On PostgreSQL an operation can expire between two queries.
        rows = [row_of(pick) for pick in picks if lead_of[pick.run_id] in leads]
        if section == "needs_you":
            add_details(connection, rows, now)
        result.append(Group(section, total, rows, total > skip + len(picks), is_capped))
    return result


def _singles_out(wanted: FleetFilter, lead: RunRecord) -> bool:
    """Return whether the filter asks for more than what all of a conversation's runs share, such as its project."""
    names = [getattr(lead, name) for name in search.SHARED_NAMES] + [lead.terminal and lead.terminal.name]
    shared = search.folded(" ".join(filter(None, names)))
    return bool(wanted.state or wanted.follow_up) or any(search.folded(word) not in shared for word in wanted.words)


def add_details(connection: sa.Connection, rows: Sequence[Row], now: Instant) -> None:
    """Give rows that need attention their incidents, their proposals, and the waits that would end their deadlocks."""
    operations = {row.lead.operation for row in rows if row.lead.reason in IN_CYCLE}
    cycles = [cycle for linked in fleet.judged_together(connection, operations) for cycle in deadlocks(linked)]
    cycle_of = {key: cycle for cycle in cycles for key in cycle.members}
    operations = {row.lead.operation for row in rows}
    incident_of = {
        member.key: incident
        for incident in incidents.active_among(connection, operations, ())
        for member in incident.runs
        if member.status == "open"
    }
    live = recoveries.of_operations(connection, operations.union(name for name, _ in cycle_of), only_live=True)
    proposals = {each.key: each for each in live if each.state == "proposed"}
    for row in rows:
        cycle = cycle_of.get(row.lead.key) if row.lead.reason in IN_CYCLE else None
        keys = cycle.members if cycle else [row.lead.key, *(run.key for run in row.grouped.runs)]
        row.proposal = next((proposals[key] for key in keys if key in proposals), None)
        if incident := incident_of.get(row.lead.key):
            open_runs = sum(member.status == "open" for member in incident.runs)
            row.incident, row.outside = incident, max(open_runs - 1 - row.grouped.total, 0)
        if cycle and row.lead.reason == "stale_cycle":
            row.to_break = _to_break(connection, cycle, now)


def _to_break(connection: sa.Connection, cycle: Deadlock, now: Instant) -> tuple[RunRecord, RunRecord] | None:
    (edge,) = waits_to_break(connection, [cycle])
    ends: list[RunKey] = [waiter_of(edge), blocker_of(edge)] if edge else []
    known = fleet.named_runs(connection, ends, now)
    return (known[ends[0]], known[ends[1]]) if ends and all(end in known for end in ends) else None
