"""Tokens, sessions, and whose each run is."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "tokens",
        sa.Column("id", sa.Text, primary_key=True),
        sa.Column("digest", sa.Text, nullable=False, unique=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("roles", sa.JSON, nullable=False),
        sa.Column("sources", sa.JSON, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("revoked_at", sa.Double),
    )
    op.create_table(
        "sessions",
        sa.Column("digest", sa.Text, primary_key=True),
        sa.Column("csrf_digest", sa.Text),
        sa.Column("token_id", sa.Text),
        sa.Column("expires_at", sa.Double, nullable=False),
    )
    op.create_table(
        "operation_writers",
        sa.Column("operation", sa.Text, primary_key=True),
        sa.Column("family", sa.Text, nullable=False, index=True),
        sa.Column("sole_writer", sa.Text),
        sa.Column("claimed_at", sa.Double, nullable=False),
    )
    op.create_table(
        "run_writers",
        sa.Column("family", sa.Text, primary_key=True),
        sa.Column("run", sa.Text, primary_key=True),
        sa.Column("writer", sa.Text, nullable=False),
    )
