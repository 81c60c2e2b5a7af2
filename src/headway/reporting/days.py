"""Divide time into a zone's calendar days, and add up each day's outcomes and cost."""

from bisect import bisect_right
from collections.abc import Sequence
from datetime import date, datetime, time, timedelta, tzinfo
from math import inf

import sqlalchemy as sa

from headway.model.events import Instant
from headway.model.ledger import Outcome
from headway.model.period_report import Totals
from headway.reporting.tally import Tally
from headway.storage import ledger_queries
from headway.storage.ledger_queries import Bounds, decode_charges


def day_of(at: Instant, zone: tzinfo | None) -> date:
    """Return the day of an instant. Without a zone, here and below, it is this host's."""
    return datetime.fromtimestamp(at, zone).date()


def midnight(day: date, zone: tzinfo | None) -> Instant:
    return datetime.combine(day, time(), zone).timestamp()


def bounds_of(day: date, zone: tzinfo | None, now: Instant) -> Bounds:
    """Return a day's bounds, which are 23 or 25 hours apart when the clocks change. Today has no end."""
    end = midnight(day + timedelta(days=1), zone)
    return Bounds(midnight(day, zone), end if end <= now else inf)


def totals_by_day(connection: sa.Connection, days: Sequence[Bounds]) -> list[Totals]:
    """Return the runs by state and the cost of each of these consecutive days. The other totals are not filled in."""
    tallies, starts = [Tally() for _ in days], [bounds.start for bounds in days]
    for tally, bounds in zip(tallies, days, strict=True):
        for state, runs, usd, unpriced in ledger_queries.sums_by_state(connection, bounds):
            tally.add_runs(Outcome(state), runs)
            tally.add_cost(usd, unpriced)
    for state, ended_at, charges in ledger_queries.crossing(connection, days):
        if days[last := bisect_right(starts, ended_at) - 1].has_end(ended_at):
            tallies[last].add_runs(Outcome(state), 1)
        for charge in decode_charges(charges):
            place = max(bisect_right(starts, charge.at) - 1, 0)
            tallies[place].add_charge(charge, *days[place], counts_run=False)
    return [tally.totals() for tally in tallies]
