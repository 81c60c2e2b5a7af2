"""The database's tables. A change here needs a migration."""

import sqlalchemy as sa
from sqlalchemy.engine import Dialect

UNJUDGED = 0.0
"""The `due_at` of an operation with events that its verdicts do not reflect yet."""


def escape_nul(name: str) -> str:
    """Return text as it is stored. PostgreSQL cannot hold a NUL, so the noncharacter U+FFFF escapes it."""
    return name.replace("\uffff", "\uffff1").replace("\0", "\uffff0")


class Name(sa.TypeDecorator[str]):
    """A column of text from an agent, which may contain NUL."""

    impl = sa.Text
    cache_ok = True

    def process_bind_param(self, value: str | None, dialect: Dialect) -> str | None:
        return value and escape_nul(value)

    def process_result_value(self, value: str | None, dialect: Dialect) -> str | None:
        return value and value.replace("\uffff0", "\0").replace("\uffff1", "\uffff")


def _where_set(name: str, column: str, *more: str) -> sa.Index:
    is_set = sa.text(f"{column} is not null")
    return sa.Index(name, column, *more, sqlite_where=is_set, postgresql_where=is_set)


# SQLite assigns row ids only to the type INTEGER, which is 64 bits wide there.
_Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")

metadata = sa.MetaData()

operations = sa.Table(
    "operations",
    metadata,
    sa.Column("id", _Id, primary_key=True),
    sa.Column("name", Name, nullable=False, unique=True),
    sa.Column("due_at", sa.Double, index=True),
    sa.Column("last_evidence_at", sa.Double),
    sa.Column("alive", sa.Boolean),
    sa.Column("terminal", sa.LargeBinary),
    sa.Column("record", sa.LargeBinary),
    sa.Index("operations_alive", "alive", sqlite_where=sa.text("alive = 1"), postgresql_where=sa.text("alive")),
)

links = sa.Table(
    "links",
    metadata,
    sa.Column("operation_id", sa.BigInteger, primary_key=True),
    sa.Column("other_id", sa.BigInteger, primary_key=True),
)

events = sa.Table(
    "events",
    metadata,
    sa.Column("id", _Id, primary_key=True),
    sa.Column("operation_id", sa.BigInteger, nullable=False),
    sa.Column("digest", sa.BigInteger, nullable=False),
    sa.Column("observed_at", sa.Double, nullable=False),
    sa.Column("body", sa.LargeBinary, nullable=False),
    sa.UniqueConstraint("operation_id", "digest", name="events_once"),
)

runs = sa.Table(
    "runs",
    metadata,
    sa.Column("id", _Id, primary_key=True),
    sa.Column("operation_id", sa.BigInteger, nullable=False),
    sa.Column("run", Name, nullable=False),
    sa.Column("agent", Name, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("reason", sa.Text, nullable=False),
    sa.Column("attention", sa.Boolean, nullable=False),
    sa.Column("succeeded", sa.Boolean, nullable=False),
    sa.Column("awaits_prompt", sa.Boolean, nullable=False),
    sa.Column("runtime", Name),
    sa.Column("project", Name),
    sa.Column("job", Name),
    sa.Column("task", Name),
    sa.Column("started_at", sa.Double, nullable=False, index=True),
    sa.Column("last_evidence_at", sa.Double, nullable=False),
    sa.Column("revision", sa.BigInteger, nullable=False, index=True),
    sa.Column("assessment", sa.LargeBinary, nullable=False),
    sa.Column("follow_up", sa.Text),
    sa.Column("command", Name),
    sa.Column("since", sa.Double),
    sa.Column("group_key", sa.Text),
    sa.Column("dismissal", sa.BigInteger),
    sa.Column("parent", Name),
    sa.Column("root_cause", Name),
    sa.Column("search", Name),
    sa.UniqueConstraint("operation_id", "run", name="runs_once"),
    _where_set("runs_by_group", "group_key"),
    _where_set("runs_by_dismissal", "dismissal"),
    _where_set("runs_by_parent", "parent", "operation_id"),
    _where_set("runs_by_root_cause", "root_cause", "operation_id"),
    # SQLite scans this instead of the wide rows. On PostgreSQL it stays empty: long names would not fit in an entry.
    sa.Index(
        "runs_searched",
        *("id", "operation_id", "state", "reason", "follow_up", "dismissal"),
        *("runtime", "project", "task", "run", "search"),
        postgresql_where=sa.text("false"),
    ),
    sa.Index("runs_by_follow_up", "follow_up", "last_evidence_at"),
    sa.Index("runs_by_state", "state", "attention", "operation_id"),
    sa.Index("runs_by_job", "job", "started_at"),
)

_SUMMED = ("ended_at", "began_at", "usd", "unpriced")

# It has a row for each of `runs`. It is kept apart so that reports scan narrow rows.
ledgers = sa.Table(
    "ledgers",
    metadata,
    sa.Column("operation_id", sa.BigInteger, primary_key=True),
    sa.Column("run", Name, primary_key=True),
    sa.Column("agent", Name, nullable=False),
    sa.Column("runtime", Name),
    sa.Column("project", Name),
    sa.Column("task", Name),
    sa.Column("job", Name),
    sa.Column("owner", Name),
    sa.Column("model", Name),
    sa.Column("has_several_models", sa.Boolean, nullable=False),
    sa.Column("state", sa.Text, nullable=False),
    sa.Column("outcome", sa.LargeBinary, nullable=False),
    sa.Column("began_at", sa.Double, nullable=False),
    sa.Column("ended_at", sa.Double, nullable=False),
    sa.Column("usd", sa.Double, nullable=False),
    sa.Column("stalled_usd", sa.Double, nullable=False),
    sa.Column("family_usd", sa.Double, nullable=False),
    sa.Column("unpriced", sa.BigInteger, nullable=False),
    sa.Column("family_unpriced", sa.BigInteger, nullable=False),
    sa.Column("waited_until", sa.Double),
    sa.Column("concern", sa.Text),
    sa.Column("series", sa.BigInteger),
    sa.Column("sample", sa.LargeBinary),
    sa.Column("charges", sa.LargeBinary, nullable=False),
    sa.Column("spans", sa.LargeBinary, nullable=False),
    # These two hold all that their sums read, in the order of their groups, so that nothing needs sorting.
    sa.Index("ledgers_by_state", "state", *_SUMMED),
    sa.Index("ledgers_by_project", "project", "outcome", *_SUMMED, "stalled_usd", "family_usd", "family_unpriced"),
    _where_set("ledgers_by_waiting", "waited_until"),
    _where_set("ledgers_by_concern", "concern", "ended_at"),
    _where_set("ledgers_by_series", "series", "ended_at", "sample"),
)

blind_periods = sa.Table(
    "blind_periods",
    metadata,
    sa.Column("ended_at", sa.Double, primary_key=True),
    sa.Column("length_s", sa.Double, nullable=False),
)

counters = sa.Table(
    "counters",
    metadata,
    sa.Column("name", sa.Text, primary_key=True),
    sa.Column("value", sa.BigInteger, nullable=False),
)

notes = sa.Table(
    "notes",
    metadata,
    sa.Column("name", Name, primary_key=True),
    sa.Column("value", sa.LargeBinary, nullable=False),
)

incidents = sa.Table(
    "incidents",
    metadata,
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("active_cause", sa.Text, unique=True),
    sa.Column("closed_at", sa.Double, index=True),
    sa.Column("record", sa.LargeBinary, nullable=False),
    sa.Column("cause", sa.Text, index=True),
    sa.Column("awaits_success", sa.Text, index=True),
)

incident_operations = sa.Table(
    "incident_operations",
    metadata,
    sa.Column("operation", Name, primary_key=True),
    sa.Column("incident_id", sa.BigInteger, primary_key=True, index=True),
)

outbox = sa.Table(
    "outbox",
    metadata,
    sa.Column("id", _Id, primary_key=True),
    sa.Column("incident_id", sa.BigInteger, nullable=False),
    sa.Column("kind", sa.Text, nullable=False),
    sa.Column("channel", sa.Text, nullable=False),
    sa.Column("due_at", sa.Double, nullable=False),
    sa.Column("attempts", sa.Integer, nullable=False),
    sa.Column("sent_at", sa.Double),
    sa.Column("failures", sa.Integer, nullable=False, server_default="0"),
    sa.UniqueConstraint("incident_id", "kind", "channel", name="outbox_once"),
    sa.Index("outbox_unsent", "sent_at", "due_at"),
)

tokens = sa.Table(
    "tokens",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("digest", sa.Text, nullable=False, unique=True),
    sa.Column("name", sa.Text, nullable=False),
    sa.Column("roles", sa.JSON, nullable=False),
    sa.Column("sources", sa.JSON, nullable=False),
    sa.Column("created_at", sa.Double, nullable=False),
    sa.Column("revoked_at", sa.Double),
)

sessions = sa.Table(
    "sessions",
    metadata,
    sa.Column("digest", sa.Text, primary_key=True),
    sa.Column("csrf_digest", sa.Text),  # None for a login link that has not been used yet.
    sa.Column("token_id", sa.Text),  # None for the local operator.
    sa.Column("expires_at", sa.Double, nullable=False),
)

operation_writers = sa.Table(
    "operation_writers",
    metadata,
    sa.Column("operation", Name, primary_key=True),
    sa.Column("family", Name, nullable=False, index=True),
    sa.Column("sole_writer", sa.Text),
    sa.Column("claimed_at", sa.Double, nullable=False),
)

run_writers = sa.Table(
    "run_writers",
    metadata,
    sa.Column("family", Name, primary_key=True),
    sa.Column("run", Name, primary_key=True),
    sa.Column("writer", sa.Text, nullable=False),
)

recoveries = sa.Table(
    "recoveries",
    metadata,
    sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
    sa.Column("incident_id", sa.BigInteger, nullable=False, index=True),
    sa.Column("operation", Name, nullable=False, index=True),
    sa.Column("state", sa.Text, nullable=False),
    # Each of these three is null unless it applies, so that a search for pending work reads only those rows.
    sa.Column("due_at", sa.Double, index=True),
    sa.Column("ready_via", sa.Text, index=True),
    sa.Column("sent_at", sa.Double, index=True),
    sa.Column("record", sa.LargeBinary, nullable=False),
)

recovery_log = sa.Table(
    "recovery_log",
    metadata,
    sa.Column("recovery_id", sa.BigInteger, primary_key=True),
    sa.Column("number", sa.Integer, primary_key=True),
    sa.Column("entry", sa.LargeBinary, nullable=False),
)
