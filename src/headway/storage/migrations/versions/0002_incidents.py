"""Incidents, and the outbox of alerts."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "incidents",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("active_cause", sa.Text, unique=True),
        sa.Column("closed_at", sa.Double, index=True),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "incident_operations",
        sa.Column("operation", sa.Text, primary_key=True),
        sa.Column("incident_id", sa.BigInteger, primary_key=True, index=True),
    )
    op.create_table(
        "outbox",
        sa.Column("id", sa.BigInteger().with_variant(sa.Integer(), "sqlite"), primary_key=True),
        sa.Column("incident_id", sa.BigInteger, nullable=False),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("channel", sa.Text, nullable=False),
        sa.Column("due_at", sa.Double, nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("sent_at", sa.Double),
        sa.UniqueConstraint("incident_id", "kind", "channel", name="outbox_once"),
    )
    op.create_index("outbox_unsent", "outbox", ["sent_at", "due_at"])
