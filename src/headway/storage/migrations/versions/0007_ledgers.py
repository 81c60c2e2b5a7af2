"""Runs' ledgers, for reports. The server derives those of earlier runs from their events, in the background."""

import sqlalchemy as sa
from alembic import op

revision = "0007"
down_revision = "0006"


def upgrade() -> None:
    op.create_table(
        "ledgers",
        sa.Column("operation_id", sa.BigInteger, primary_key=True),
        sa.Column("run", sa.Text, primary_key=True),
        sa.Column("agent", sa.Text, nullable=False),
        *(sa.Column(name, sa.Text) for name in ("runtime", "project", "task", "job", "owner", "model")),
        sa.Column("has_several_models", sa.Boolean, nullable=False),
        sa.Column("state", sa.Text, nullable=False),
        sa.Column("outcome", sa.LargeBinary, nullable=False),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("began_at", "ended_at")),
        *(sa.Column(name, sa.Double, nullable=False) for name in ("usd", "stalled_usd", "family_usd")),
        *(sa.Column(name, sa.BigInteger, nullable=False) for name in ("unpriced", "family_unpriced")),
        sa.Column("waited_until", sa.Double),
        sa.Column("concern", sa.Text),
        sa.Column("series", sa.BigInteger),
        sa.Column("sample", sa.LargeBinary),
        *(sa.Column(name, sa.LargeBinary, nullable=False) for name in ("charges", "spans")),
    )
    sums = ["ended_at", "began_at", "usd", "unpriced"]
    op.create_index("ledgers_by_state", "ledgers", ["state", *sums])
    op.create_index(
        "ledgers_by_project", "ledgers", ["project", "outcome", *sums, "stalled_usd", "family_usd", "family_unpriced"]
    )
    for name, columns in {
        "waiting": ["waited_until"],
        "concern": ["concern", "ended_at"],
        "series": ["series", "ended_at", "sample"],
    }.items():
        is_set = sa.text(f"{columns[0]} is not null")
        op.create_index(f"ledgers_by_{name}", "ledgers", columns, sqlite_where=is_set, postgresql_where=is_set)
    op.execute(
        "insert into counters (name, value) select 'ledgers_missing_up_to', id from operations order by id desc limit 1"
    )
