"""Runs that were stored before the dashboard's columns existed keep their rows, without being judged again."""

from importlib import import_module

import msgspec
import sqlalchemy as sa
from alembic.migration import MigrationContext
from alembic.operations import Operations

from headway.storage.schema import runs
from tests.story import Story
from tests.web.pages.stories import deadlock
from tests.web.pages.test_rows import Fleet

migration = import_module("headway.storage.migrations.versions.0008_fleet_rows")


def as_before_and_upgraded(connection):
    for id, stored in connection.execute(sa.select(runs.c.id, runs.c.assessment)).all():
        assessment = msgspec.msgpack.decode(stored)
        del assessment["record"]["group"], assessment["record"]["dismissal"]
        connection.execute(runs.update().where(runs.c.id == id).values(assessment=msgspec.msgpack.encode(assessment)))
    for index in runs.indexes:
        if not migration._NEW.keys().isdisjoint(index.columns.keys()):
            index.drop(connection)
    for name in migration._NEW:
        connection.exec_driver_sql(f"alter table runs drop column {name}")
    with Operations.context(MigrationContext.configure(connection)):
        migration.upgrade()


def test_groups_subagents_and_search_survive_the_upgrade(database):
    def outline():
        found = server.groups()["needs_you"].rows
        return [(row.lead.run, row.grouped.total, row.blocked.total, row.subagents.total) for row in found]

    def night(number):
        return Story(f"night-{number}").at(number).start(f"night-{number}", job="backup", branch="Größe").fails()

    server = Fleet(database)
    one = Story("one").at(9).start("x").waits_on("y", blocker_operation="two")
    two = Story("two").at(9).start("y").waits_on("x", blocker_operation="one")
    server.know(deadlock("op").start("aide", parent="a").claims_done(), one, two, night(1), night(2), at="10m")
    server.query(as_before_and_upgraded)
    assert outline() == [("a", 2, 1, 1), ("x", 1, 0, 0), ("night-2", 1, 0, 0)]
    assert server.leads(words=["GRÖSSE"]) == {"needs_you": ["night-1", "night-2"]}
    server.know(night(3), at="10m")
    assert outline()[-1] == ("night-3", 2, 0, 0)
