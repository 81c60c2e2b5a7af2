"""Recoveries, and the log of who approved what."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.create_table(
        "recoveries",
        sa.Column("id", sa.BigInteger, primary_key=True, autoincrement=False),
        sa.Column("incident_id", sa.BigInteger, nullable=False, index=True),
        sa.Column("operation", sa.Text, nullable=False, index=True),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("due_at", sa.Double, index=True),
        sa.Column("ready_via", sa.Text, index=True),
        sa.Column("sent_at", sa.Double, index=True),
        sa.Column("record", sa.LargeBinary, nullable=False),
    )
    op.create_table(
        "recovery_log",
        sa.Column("recovery_id", sa.BigInteger, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("entry", sa.LargeBinary, nullable=False),
    )
