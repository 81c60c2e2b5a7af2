"""Find incidents by cause and by the success that they await, and count an alert's failed attempts.

A job's cause gains its project, and a reminder is named by its snooze's number instead of its time. An active incident
keeps its number and its alerts, so it is not told again.
"""

import msgspec
import sqlalchemy as sa
from alembic import op
from xxhash import xxh3_128_hexdigest

from headway.storage.schema import Name

revision = "0006"
down_revision = "0005"

_COLUMNS = ("id", "record", "active_cause", "cause", "awaits_success")
incidents = sa.table("incidents", *map(sa.column, _COLUMNS))
outbox = sa.table("outbox", sa.column("incident_id"), sa.column("kind"))
operations = sa.table("operations", sa.column("id"), sa.column("name", Name))
runs = sa.table("runs", sa.column("operation_id"), sa.column("run", Name), sa.column("project", Name))


def upgrade() -> None:
    op.add_column("outbox", sa.Column("failures", sa.Integer, nullable=False, server_default="0"))
    for name in ("cause", "awaits_success"):
        op.add_column("incidents", sa.Column(name, sa.Text))
        op.create_index(f"ix_incidents_{name}", "incidents", [name])
    connection = op.get_bind()
    for id, stored, active in connection.execute(sa.select(*(incidents.c[name] for name in _COLUMNS[:3]))).all():
        record = msgspec.msgpack.decode(stored)
        values: dict[str, object] = {}
        if active and record["cause"][0] == "job":
            values["awaits_success"] = _hash(record["cause"])
            if project := _project(connection, record["operation"], record["run"]):
                record["cause"].append(project)
                values["active_cause"] = _hash(record["cause"])
        values |= {"cause": _hash(record["cause"]), "record": msgspec.msgpack.encode(record)}
        connection.execute(incidents.update().where(incidents.c.id == id).values(values))
        if until := record["snoozed_until"]:
            reminder = outbox.c.incident_id == id, outbox.c.kind == f"reminder:{until.timestamp():.0f}"
            connection.execute(outbox.update().where(*reminder).values(kind="reminder:0"))


def _project(connection: sa.Connection, operation: str, run: str) -> str | None:
    query = sa.select(runs.c.project).join_from(runs, operations, runs.c.operation_id == operations.c.id)
    project: str | None = connection.scalar(query.where(operations.c.name == operation, runs.c.run == run))
    return project


def _hash(cause: list[str]) -> str:
    return xxh3_128_hexdigest(msgspec.msgpack.encode(cause))
