"""Arrange the fleet in rows: one for each root cause, and one for each other conversation."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa
from msgspec import Struct

from headway.model.events import Instant
from headway.model.records import RunRecord
from headway.model.verdicts import ENDED
from headway.recovery.deadlock import Deadlock, RunKey, blocker_of, deadlocks, edge_to_break, waiter_of
from headway.storage import fleet
from headway.storage.fleet import Members, Pick, Section, Wanted

ROWS_IN_OVERVIEW = 30
ROWS_IN_SECTION = 100


class Row(Struct):
    lead: RunRecord
    inside: list[RunRecord] = []
    """The other runs of its conversation that are worth a line."""
    unlisted: int = 0
    fellows: list[RunRecord] = []
    """The other members of its cycle."""
    cycle_size: int = 0
    behind: list[RunRecord] = []
    repeats: int = 1
    to_break: tuple[RunRecord, RunRecord] | None = None
    """A waiter and its blocker."""


class Group(Struct, frozen=True):
    section: Section
    total: int
    rows: list[Row]
    has_more: bool
    is_capped: bool
    """There may be more than `total`."""


def key_of(run: RunRecord) -> RunKey:
    return run.operation, run.run


def groups(connection: sa.Connection, only: Section | None, wanted: Wanted, now: Instant, page: int = 1) -> list[Group]:
    limit = ROWS_IN_SECTION if only else ROWS_IN_OVERVIEW
    skip = (page - 1) * limit
    picked = fleet.pick(connection, only, wanted, now, limit, skip)
    members = fleet.members(connection, [each for picks in picked.values() for each in picks.rows], now)
    found = []
    for section, (total, picks, is_capped) in picked.items():
        # On PostgreSQL an operation can expire between the two queries.
        picks = [each for each in picks if each.operation_id in members]
        if section == "needs_you":
            rows = _Troubles(connection, picks, members, now).rows
        else:
            rows = [_conversation(each, members[each.operation_id], wanted) for each in picks]
        found.append(Group(section, total - len(picks) + len(rows), rows, total > skip + len(picks), is_capped))
    return found


def _conversation(pick: Pick, members: Members, wanted: Wanted) -> Row:
    runs = list(members.runs.values())
    lead = members.runs[pick.run_id]
    # Someone who asks for a state is shown the run that has it, and anyone else the top of its family.
    if not wanted.state:
        lead = _ancestors(lead, runs)[-1]
    inside = [run for run in runs if run is not lead and _belongs(run, lead, runs)]
    return Row(lead, inside, unlisted=members.total - 1 - len(inside))


def _ancestors(run: RunRecord, runs: Sequence[RunRecord]) -> list[RunRecord]:
    """From itself upwards."""
    line = [run]
    while parent := next((other for other in runs if other.run == line[-1].parent), None):
        if any(parent is known for known in line):
            break
        line.append(parent)
    return line


def _belongs(run: RunRecord, lead: RunRecord, runs: Sequence[RunRecord]) -> bool:
    """Earlier prompts and their subagents are history."""
    return run.state not in ENDED or run.your_turn or _ancestors(run, runs)[-1] is _ancestors(lead, runs)[-1]


class _Troubles:
    def __init__(self, connection: sa.Connection, picks: list[Pick], members: dict[int, Members], now: Instant) -> None:
        self._connection, self._now = connection, now
        in_cycles = {
            run.operation for each in picks for run in members[each.operation_id].runs.values() if _circles(run)
        }
        found = [tangle for group in fleet.judged_together(connection, in_cycles) for tangle in deadlocks(group)]
        self._tangle_of = {member: tangle for tangle in found for member in tangle.members}
        self._row_of: dict[RunKey, Row] = {}
        self.rows: list[Row] = []
        for each in picks:
            self._add(each, members[each.operation_id])

    def _add(self, pick: Pick, members: Members) -> None:
        runs = list(members.runs.values())
        new = list(self._causes(pick, members))
        self.rows += new
        rest = []
        for run in runs:
            if key_of(run) in self._row_of:
                continue
            if run.root_cause and (cause := self._row_of.get((run.operation, run.root_cause))):
                cause.behind.append(run)
            elif not run.attention:
                rest.append(run)
        for row in () if _is_job_result(members.runs[pick.run_id]) else new[:1]:
            row.inside = [run for run in rest if _belongs(run, row.lead, runs)]
            row.unlisted = members.total - len(runs) + len(rest) - len(row.inside)

    def _causes(self, pick: Pick, members: Members) -> Iterator[Row]:
        picked = members.runs[pick.run_id]
        # The ended runs of a job have their own pick, whichever operations they are in.
        own = [picked] if _is_job_result(picked) else [r for r in members.runs.values() if not _is_job_result(r)]
        for run in sorted(own, key=lambda run: (run.state != "waiting", run.state == "uncertain", run.run)):
            if run.attention and key_of(run) not in self._row_of:
                row = self._row_of[key_of(run)] = Row(run, repeats=pick.repeats)
                if _circles(run) and (tangle := self._tangle_of.get(key_of(run))):
                    self._gather(row, tangle)
                yield row

    def _gather(self, row: Row, tangle: Deadlock) -> None:
        edge = edge_to_break(tangle.edges) if row.lead.reason == "stale_cycle" else None
        ends = [waiter_of(edge), blocker_of(edge)] if edge else []
        known = fleet.named_runs(self._connection, [*tangle.members[: fleet.OPEN_MEMBERS], *ends], self._now)
        row.fellows = [run for key, run in known.items() if key != key_of(row.lead)]
        row.cycle_size = len(tangle.members)
        if ends and all(end in known for end in ends):
            row.to_break = known[ends[0]], known[ends[1]]
        # A member with a trouble of its own, such as a dead process, keeps a row of its own.
        self._row_of |= {key: row for key in tangle.members if key not in known or _circles(known[key])}


def _circles(run: RunRecord) -> bool:
    return run.reason in ("stale_cycle", "fresh_cycle", "cycle_unproven")


def _is_job_result(run: RunRecord) -> bool:
    return run.job is not None and run.state in ENDED
