"""A run's follow-up, and a wrapped run's command. Earlier runs have neither."""

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"


def upgrade() -> None:
    op.add_column("runs", sa.Column("follow_up", sa.Text))
    op.add_column("runs", sa.Column("command", sa.Text))
    op.create_index("runs_by_follow_up", "runs", ["follow_up", "last_evidence_at"])
