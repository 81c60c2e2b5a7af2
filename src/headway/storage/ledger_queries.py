"""Read the ledgers of a period. The database adds up the runs that lie within it, and only the others are decoded."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple, get_args

import msgspec
import sqlalchemy as sa

from headway.model.activity import Charge, Span
from headway.model.events import Instant
from headway.model.ledger import Concern, Outcome, Sample
from headway.model.period_report import GroupBy
from headway.model.records import RunRecord
from headway.model.verdicts import State
from headway.storage.queries import RUNS, record_of
from headway.storage.schema import ledgers, operations, runs

decode_charges = msgspec.msgpack.Decoder(list[Charge]).decode
decode_spans = msgspec.msgpack.Decoder(list[Span]).decode
decode_outcome = msgspec.msgpack.Decoder(Outcome).decode
_decode_sample = msgspec.msgpack.Decoder(Sample).decode

_c = ledgers.c
_START, _END = sa.bindparam("start", type_=sa.Double), sa.bindparam("end", type_=sa.Double)
# Listing every state lets the database use the index that begins with it.
_ANY_STATE = _c.state.in_([sa.literal_column(f"'{state}'") for state in get_args(State)])
_ENDS_WITHIN = sa.and_(_c.ended_at >= _START, _c.ended_at < _END)
_LIES_WITHIN = sa.and_(_ENDS_WITHIN, _c.began_at >= _START)
_OVERLAPS = sa.and_(_ANY_STATE, _c.ended_at >= _START, _c.began_at < _END)
_WAITS_WITHIN = sa.and_(_c.waited_until >= _START, _c.began_at < _END)
# A page runs these dozens of times, and building one takes longer than running it.
_BY_STATE = (
    sa.select(_c.state, sa.func.count(), sa.func.sum(_c.usd), sa.cast(sa.func.sum(_c.unpriced), sa.BigInteger))
    .where(_ANY_STATE, _LIES_WITHIN)
    .group_by(_c.state)
)
_CROSSING = sa.select(_c.state, _c.ended_at, _c.charges).where(_ANY_STATE)
_BEGAN_EARLIER = _CROSSING.where(_ENDS_WITHIN, _c.began_at < _START)
_ENDS_LATER = _CROSSING.where(_c.ended_at >= _END, _c.began_at < _END)
_LATEST_OF_SERIES = (
    sa.select(_c.sample).where(_c.series == sa.bindparam("series"), _c.ended_at < _END).order_by(_c.ended_at.desc())
)
_SAMPLES = _LATEST_OF_SERIES.limit(sa.bindparam("limit"))
_NAMES = _LATEST_OF_SERIES.with_only_columns(_c.task, _c.project, _c.owner).limit(1)
_JOB = (_c.job + "\n" + sa.func.coalesce(_c.project, "") + "\n" + _c.task).label("job")
_OF_CONCERN = (
    sa.select(_c.operation_id, _c.run, _JOB, _c.spans, _c.stalled_usd)
    .where(
        _c.concern == sa.bindparam("concern"),
        _ENDS_WITHIN,
        _c.operation_id.not_in(sa.bindparam("operation_ids", expanding=True)),
        sa.or_(_c.job.is_(None), _JOB.not_in(sa.bindparam("jobs", expanding=True))),
    )
    .order_by(_c.ended_at.desc(), _c.began_at)
    .limit(1)
)
_OF_CONCERN_BY_KIND = {True: _OF_CONCERN.where(_c.job.is_not(None)), False: _OF_CONCERN.where(_c.job.is_(None))}

Row = sa.Row[*tuple[Any, ...]]
Rows = Sequence[Row]


class Bounds(NamedTuple):
    """A period, from its start up to its end. The end of one that reaches the present is infinite."""

    start: Instant
    end: Instant

    def has_end(self, ended_at: Instant) -> bool:
        """Return whether a run that ends then is one of the period's."""
        return self.start <= ended_at < self.end


def sums(connection: sa.Connection, bounds: Bounds, by: GroupBy) -> Rows:
    """Add up the runs that lie within the period and belong to one group, by that group and their outcome."""
    query = sa.select(
        _c[by].label("name"),
        _c.outcome,
        sa.func.count().label("runs"),
        *(sa.func.sum(_c[name]).label(name) for name in ("usd", "stalled_usd", "family_usd")),
        *(sa.cast(sa.func.sum(_c[name]), sa.BigInteger).label(name) for name in ("unpriced", "family_unpriced")),
        sa.func.max(_c.family_usd).label("highest_usd"),
    )
    return connection.execute(query.where(_is_summed(by)).group_by(_c[by], _c.outcome), bounds._asdict()).all()


def not_summed(connection: sa.Connection, bounds: Bounds, by: GroupBy) -> Rows:
    """Return the other runs that touch the period."""
    query = sa.select(_c[by].label("name"), _c.outcome, _c.ended_at, _c.charges, _c.family_usd, _c.family_unpriced)
    return connection.execute(query.where(_OVERLAPS, ~_is_summed(by)), bounds._asdict()).all()


def _is_summed(by: GroupBy) -> sa.ColumnElement[bool]:
    return sa.and_(_LIES_WITHIN, ~_c.has_several_models) if by == "model" else _LIES_WITHIN


def waits(connection: sa.Connection, bounds: Bounds, by: GroupBy) -> Rows:
    """Return the runs that may have waited on a person within the period."""
    query = sa.select(_c.operation_id, _c.run, _c[by].label("name"), _c.spans).where(_WAITS_WITHIN)
    return connection.execute(query, bounds._asdict()).all()


def sums_by_state(connection: sa.Connection, bounds: Bounds) -> Rows:
    """Return the state, number, dollars and unpriced requests of the runs that lie within the period."""
    return connection.execute(_BY_STATE, bounds._asdict()).all()


def crossing(connection: sa.Connection, periods: Sequence[Bounds]) -> Rows:
    """Return the runs that touch some of these consecutive periods, and lie within none."""
    found = [row for bounds in periods for row in connection.execute(_BEGAN_EARLIER, bounds._asdict())]
    return [*found, *connection.execute(_ENDS_LATER, {"end": periods[-1].end})]


def latest(connection: sa.Connection, bounds: Bounds, limit: int) -> tuple[Rows, bool]:
    """Return the latest runs that touch the period or waited in it, and whether there were more."""
    newest = sa.select(_c.ended_at).where(_OVERLAPS).order_by(_c.ended_at.desc()).offset(limit).limit(1)
    cutoff = connection.scalar(newest, bounds._asdict())
    query = sa.select(
        _c.operation_id,
        _c.run,
        _c.agent,
        _c.project,
        _c.job,
        _c.task,
        _c.state,
        _c.outcome,
        _c.began_at,
        _c.ended_at,
        _c.spans,
        _c.charges,
    ).limit(limit)
    recent = {"start": bounds.start if cutoff is None else cutoff, "end": bounds.end}
    rows = [
        *connection.execute(query.where(_OVERLAPS), recent),
        *connection.execute(query.where(_WAITS_WITHIN), bounds._asdict()),
    ]
    return list({row[:2]: row for row in rows}.values()), cutoff is not None


def of_concern(
    connection: sa.Connection,
    bounds: Bounds,
    concern: Concern,
    operation_ids: Collection[int],
    jobs: Collection[str],
    *,
    is_job: bool,
) -> Row | None:
    """Return the period's latest run with this concern, of a job or of none, outside these operations and jobs."""
    wanted = {"concern": concern, "operation_ids": list(operation_ids), "jobs": list(jobs)}
    return connection.execute(_OF_CONCERN_BY_KIND[is_job], bounds._asdict() | wanted).first()


def costliest(connection: sa.Connection, bounds: Bounds, at_least_usd: float) -> Row | None:
    """Return the period's run that cost most with its subagents. Knowing that cost spares the database a sort."""
    query = sa.select(_c.operation_id, _c.run, _c.family_usd, _c.family_unpriced)
    query = query.where(_ANY_STATE, _ENDS_WITHIN, _c.family_usd >= at_least_usd)
    return connection.execute(query.order_by(_c.family_usd.desc(), _c.began_at).limit(1), bounds._asdict()).first()


def record(connection: sa.Connection, operation_id: int, run: str, now: Instant) -> RunRecord | None:
    row = connection.execute(RUNS.where(runs.c.operation_id == operation_id, runs.c.run == run)).first()
    return record_of(row, now) if row else None


def operation_names(connection: sa.Connection, ids: Collection[int]) -> dict[int, str]:
    return dict(connection.execute(sa.select(operations.c.id, operations.c.name).where(operations.c.id.in_(ids))).all())


def active_series(connection: sa.Connection, bounds: Bounds, limit: int) -> list[int]:
    """Return the series that have a run in the period, and more than one in all. The longest are first."""
    runs = sa.func.count()
    query = sa.select(_c.series).where(_c.series.is_not(None), _c.ended_at < _END).group_by(_c.series)
    query = query.having(sa.func.max(_c.ended_at) >= _START, runs > 1).order_by(runs.desc(), _c.series)
    return list(connection.scalars(query.limit(limit), bounds._asdict()))


def series_labels(connection: sa.Connection, series: int, end: Instant) -> Row | None:
    return connection.execute(_NAMES, {"series": series, "end": end}).first()


def samples(connection: sa.Connection, series: int, end: Instant, limit: int) -> list[Sample]:
    """Return a series' latest samples before a time, the oldest first."""
    found = connection.scalars(_SAMPLES, {"series": series, "end": end, "limit": limit})
    return [_decode_sample(sample) for sample in found.all()][::-1]


def last_end_before(connection: sa.Connection, at: Instant) -> Instant | None:
    """Return when the last run ended before a time."""
    query = sa.select(_c.ended_at).where(_ANY_STATE, _c.ended_at < at).order_by(_c.ended_at.desc())
    ended_at: Instant | None = connection.scalar(query.limit(1))
    return ended_at
