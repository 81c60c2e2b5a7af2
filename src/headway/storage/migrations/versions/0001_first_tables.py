"""The first tables."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None

_Id = sa.BigInteger().with_variant(sa.Integer(), "sqlite")


def upgrade() -> None:
    op.create_table(
        "operations",
        sa.Column("id", _Id, primary_key=True),
        sa.Column("name", sa.Text, nullable=False, unique=True),
        sa.Column("due_at", sa.Double, index=True),
        sa.Column("last_evidence_at", sa.Double),
        sa.Column("alive", sa.Boolean),
        sa.Column("terminal", sa.LargeBinary),
        sa.Column("record", sa.LargeBinary),
    )
    op.create_index(
        "operations_alive",
        "operations",
        ["alive"],
        sqlite_where=sa.text("alive = 1"),
        postgresql_where=sa.text("alive"),
    )
    op.create_table(
        "links",
        sa.Column("operation_id", sa.BigInteger, primary_key=True),
        sa.Column("other_id", sa.BigInteger, primary_key=True),
    )
    op.create_table(
        "events",
        sa.Column("id", _Id, primary_key=True),
        sa.Column("operation_id", sa.BigInteger, nullable=False),
        sa.Column("digest", sa.BigInteger, nullable=False),
        sa.Column("observed_at", sa.Double, nullable=False),
        sa.Column("body", sa.LargeBinary, nullable=False),
        sa.UniqueConstraint("operation_id", "digest", name="events_once"),
    )
    op.create_table(
        "runs",
        sa.Column("id", _Id, primary_key=True),
        sa.Column("operation_id", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("run", "agent", "state", "reason")),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("attention", "succeeded", "awaits_prompt")),
        *(sa.Column(name, sa.Text) for name in ("runtime", "project", "job", "task")),
        sa.Column("started_at", sa.Double, nullable=False, index=True),
        sa.Column("last_evidence_at", sa.Double, nullable=False),
        sa.Column("revision", sa.BigInteger, nullable=False, index=True),
        sa.Column("assessment", sa.LargeBinary, nullable=False),
        sa.UniqueConstraint("operation_id", "run", name="runs_once"),
    )
    op.create_index("runs_by_state", "runs", ["state", "attention", "operation_id"])
    op.create_index("runs_by_job", "runs", ["job", "started_at"])
    op.create_table(
        "blind_periods",
        sa.Column("ended_at", sa.Double, primary_key=True),
        sa.Column("length_s", sa.Double, nullable=False),
    )
    op.create_table(
        "counters",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.BigInteger, nullable=False),
    )
    op.create_table(
        "notes",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("value", sa.LargeBinary, nullable=False),
    )
