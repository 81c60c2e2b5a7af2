"""The columns by which the dashboard groups, orders and searches runs, and the dismissal that covers a run.

They are filled from the stored records, so no run is judged again. A job's failures and a cycle's members stay listed
as one. The rest of what is new in a record, such as a service's group, comes with its next verdict.
"""

from typing import Any

import msgspec
import sqlalchemy as sa
from alembic import op

from headway.engine.attention import group_key, job_key
from headway.model.verdicts import ENDED, IN_CYCLE
from headway.storage.schema import Name
from headway.storage.search import search_text

revision = "0008"
down_revision = "0007"

_ROWS_AT_ONCE = 2000
_OLD = ("id", "operation_id", "assessment", "attention")
_NEW = {
    "since": sa.Double,
    "group_key": sa.Text,
    "dismissal": sa.BigInteger,
    "parent": Name,
    "root_cause": Name,
    "search": Name,
}
_NAMES = "run agent command runtime project task operation worktree branch job host owner"
_SEARCHED = "id operation_id state reason follow_up dismissal runtime project task run search"

runs = sa.table("runs", *map(sa.column, _OLD), *(sa.column(name, kind) for name, kind in _NEW.items()))
operations = sa.table("operations", sa.column("id"), sa.column("record"))
_UPDATE = runs.update().where(runs.c.id == sa.bindparam("row"))


def upgrade() -> None:
    for name, kind in _NEW.items():
        op.add_column("runs", sa.Column(name, kind))
    connection, after = op.get_bind(), 0
    stored = sa.select(runs.c.id, runs.c.assessment).order_by(runs.c.id).limit(_ROWS_AT_ONCE)
    while rows := connection.execute(stored.where(runs.c.id > after)).all():
        connection.execute(_UPDATE, [_values(*row) for row in rows])
        after = rows[-1].id
    _add_groups(connection)
    for name, columns in {
        "group": ["group_key"],
        "dismissal": ["dismissal"],
        "parent": ["parent", "operation_id"],
        "root_cause": ["root_cause", "operation_id"],
    }.items():
        is_set = sa.text(f"{columns[0]} is not null")
        op.create_index(f"runs_by_{name}", "runs", columns, sqlite_where=is_set, postgresql_where=is_set)
    op.create_index("runs_searched", "runs", _SEARCHED.split(), postgresql_where=sa.text("false"))


def _values(id: int, assessment: bytes) -> dict[str, object]:
    run = msgspec.msgpack.decode(assessment)["record"]
    return {
        "row": id,
        "since": run["since"].timestamp(),
        "parent": run["parent"],
        "root_cause": run["root_cause"],
        "search": search_text([*map(run.get, _NAMES.split()), *run["findings"]]),
    }


def _add_groups(connection: sa.Connection) -> None:
    troubled = sa.select(runs.c.id, runs.c.operation_id, runs.c.assessment).where(runs.c.attention)
    cycles: dict[int, dict[str, str]] = {}
    for id, operation, stored in connection.execute(troubled).all():
        assessment = msgspec.msgpack.decode(stored)
        run = assessment["record"]
        if run["reason"] in IN_CYCLE:
            if operation not in cycles:
                record = connection.scalar(sa.select(operations.c.record).where(operations.c.id == operation))
                cycles[operation] = _cycle_groups(msgspec.msgpack.decode(record))
            run["group"] = cycles[operation].get(run["run"])
        elif run["job"] and run["state"] in ENDED:
            run["group"] = group_key("job", *job_key(run["job"], run["project"], run["task"]))
        if group := run.get("group"):
            connection.execute(
                _UPDATE, {"row": id, "group_key": group, "assessment": msgspec.msgpack.encode(assessment)}
            )


def _cycle_groups(record: dict[str, Any]) -> dict[str, str]:
    """Return the group of each member of an operation's cycles. A record names members without their operations."""
    name = record["operation"]
    leaving = {edge["waiter"] for edge in record["edges"] if edge["blocker_operation"] not in (None, name)}
    groups: dict[str, str] = {}
    for members in record["cycles"]:
        groups |= dict.fromkeys(members, group_key("cycle", name if leaving.isdisjoint(members) else None, *members))
    return groups
