import sqlite3
import stat
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from headway.storage import key_value
from headway.storage.database import MIGRATIONS, SCHEMA, Database, StoreUnavailable
from headway.storage.schema import metadata


def test_the_migrations_make_the_tables_that_the_code_uses(database):
    with database.transaction() as connection:
        assert compare_metadata(MigrationContext.configure(connection), metadata) == []
    assert ScriptDirectory(str(MIGRATIONS)).get_current_head() == SCHEMA


def test_a_transaction_that_fails_keeps_nothing(database):
    def fail_halfway():
        with database.transaction() as connection:
            key_value.write(connection, "half", 1)
            connection.exec_driver_sql("select * from nowhere")

    with pytest.raises(StoreUnavailable):
        fail_halfway()
    with database.transaction() as connection:
        assert key_value.read(connection, "half", int) is None


def test_a_database_from_a_newer_headway_is_refused(tmp_path):
    path = tmp_path / "a%20b?.db"
    Database(path).close()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    with closing(sqlite3.connect(path)) as raw, raw:
        raw.execute("update alembic_version set version_num = '9999'")
    with pytest.raises(StoreUnavailable, match="newer Headway"):
        Database(path)


def test_a_file_that_is_no_database_is_refused_and_left_alone(tmp_path):
    path = tmp_path / "headway.db"
    path.write_text("my notes " * 100)
    with pytest.raises(StoreUnavailable, match="not a database"):
        Database(path)
    assert path.read_text() == "my notes " * 100
