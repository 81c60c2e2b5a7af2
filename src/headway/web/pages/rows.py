"""Group the fleet into rows: one for each root cause, and one for each other conversation."""

from collections.abc import Iterator, Sequence

import sqlalchemy as sa
from msgspec import Struct

from headway.model.events import Instant, RunKey
from headway.model.records import RunRecord
from headway.model.verdicts import ENDED
from headway.recovery.deadlock import Deadlock, blocker_of, deadlocks, edge_to_break, waiter_of
from headway.storage import fleet
from headway.storage.fleet import FleetFilter, Members, Pick, Section

ROWS_IN_OVERVIEW = 30
ROWS_IN_SECTION = 100


class Row(Struct):
    lead: RunRecord
    related: list[RunRecord] = []
    """The other runs of its conversation that are listed under it."""
    unlisted: int = 0
    cycle_members: list[RunRecord] = []
    """The other members of its wait cycle. There may be more: see `cycle_size`."""
    cycle_size: int = 0
    blocked: list[RunRecord] = []
    repeats: int = 1
    to_break: tuple[RunRecord, RunRecord] | None = None
    """The waiter and the blocker of the wait that would end the deadlock."""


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
    """Return the first rows of every section, or one page of the section `only`."""
    limit = ROWS_IN_SECTION if only else ROWS_IN_OVERVIEW
    skip = (page - 1) * limit
    sections = fleet.pick(connection, only, wanted, now, limit, skip)
    members = fleet.members(connection, [pick for picks in sections.values() for pick in picks.rows], now)
    result = []
    for section, (total, picks, is_capped) in sections.items():
        # On PostgreSQL an operation can expire between the two queries.
        picks = [pick for pick in picks if pick.operation_id in members]
        if section == "needs_you":
            rows = _RootCauses(connection, picks, members, now).rows
        else:
            rows = [_conversation_row(pick, members[pick.operation_id], wanted) for pick in picks]
        result.append(Group(section, total - len(picks) + len(rows), rows, total > skip + len(picks), is_capped))
    return result


def _conversation_row(pick: Pick, members: Members, wanted: FleetFilter) -> Row:
    runs, picked = list(members.runs.values()), members.runs[pick.run_id]
    # A filter on state shows the run that has that state, even if it is a subagent.
    lead = picked if wanted.state else _top_ancestor(picked, runs)
    related = [run for run in runs if run is not lead and _is_current(run, lead, runs)]
    return Row(lead, related, unlisted=members.total - 1 - len(related))


def _top_ancestor(run: RunRecord, runs: Sequence[RunRecord]) -> RunRecord:
    """Follow `parent` as far as `runs` allows. Senders choose it, so it may form a cycle."""
    seen = {run.run}
    while parent := next((other for other in runs if other.run == run.parent and other.run not in seen), None):
        run = parent
        seen.add(run.run)
    return run


def _is_current(run: RunRecord, lead: RunRecord, runs: Sequence[RunRecord]) -> bool:
    """Return False for an earlier, finished prompt of the conversation, and for its subagents."""
    return run.state not in ENDED or run.your_turn or _top_ancestor(run, runs) is _top_ancestor(lead, runs)


class _RootCauses:
    """Builds the rows of "Needs you". A deadlock is one row, and blocked runs are listed under their cause."""

    def __init__(self, connection: sa.Connection, picks: list[Pick], members: dict[int, Members], now: Instant) -> None:
        self._connection, self._now = connection, now
        runs = [run for pick in picks for run in members[pick.operation_id].runs.values()]
        linked = fleet.judged_together(connection, {run.operation for run in runs if _in_cycle(run)})
        self._cycle_of = {key: cycle for group in linked for cycle in deadlocks(group) for key in cycle.members}
        self._row_of: dict[RunKey, Row] = {}
        self.rows: list[Row] = []
        for pick in picks:
            self._add_operation(pick, members[pick.operation_id])

    def _add_operation(self, pick: Pick, members: Members) -> None:
        runs = list(members.runs.values())
        new_rows = list(self._new_rows(pick, members))
        self.rows += new_rows
        healthy = []
        for run in runs:
            if run.key in self._row_of:
                continue
            if run.root_cause and (cause := self._row_of.get((run.operation, run.root_cause))):
                cause.blocked.append(run)
            elif not run.attention:
                healthy.append(run)
        if new_rows and not _is_ended_job_run(members.runs[pick.run_id]):
            row = new_rows[0]
            row.related = [run for run in healthy if _is_current(run, row.lead, runs)]
            row.unlisted = members.total - len(runs) + len(healthy) - len(row.related)

    def _new_rows(self, pick: Pick, members: Members) -> Iterator[Row]:
        picked = members.runs[pick.run_id]
        # A job's ended runs are picked separately, whichever operations they are in.
        runs = [picked] if _is_ended_job_run(picked) else [r for r in members.runs.values() if not _is_ended_job_run(r)]
        for run in sorted(runs, key=lambda run: (run.state != "waiting", run.state == "uncertain", run.run)):
            if run.attention and run.key not in self._row_of:
                row = self._row_of[run.key] = Row(run, repeats=pick.repeats)
                if _in_cycle(run) and (cycle := self._cycle_of.get(run.key)):
                    self._add_cycle(row, cycle)
                yield row

    def _add_cycle(self, row: Row, cycle: Deadlock) -> None:
        edge = edge_to_break(cycle.edges) if row.lead.reason == "stale_cycle" else None
        ends = [waiter_of(edge), blocker_of(edge)] if edge else []
        known = fleet.named_runs(self._connection, [*cycle.members[: fleet.OPEN_MEMBERS], *ends], self._now)
        row.cycle_members = [run for key, run in known.items() if key != row.lead.key]
        row.cycle_size = len(cycle.members)
        if ends and all(end in known for end in ends):
            row.to_break = known[ends[0]], known[ends[1]]
        # A member with another problem, such as a dead process, keeps its own row.
        self._row_of |= {key: row for key in cycle.members if key not in known or _in_cycle(known[key])}


def _in_cycle(run: RunRecord) -> bool:
    return run.reason in ("stale_cycle", "fresh_cycle", "cycle_unproven")


def _is_ended_job_run(run: RunRecord) -> bool:
    return run.job is not None and run.state in ENDED
