from contextlib import closing

import pytest

from headway.storage.database import Database
from headway.storage.schema import metadata
from tests.cluster.stepping import slots_held
from tests.live import until
from tests.notify.harness import AlertServer


class Follower(AlertServer):
    def _start(self, config):
        self._leads = False
        super()._start(config)


@pytest.fixture(scope="session")
def pair_url(postgres_url):
    """A database that is emptied after each test, which is far quicker than migrating a new one.

    A wait that Headway does not limit itself fails the test, instead of hanging it.
    """
    import psycopg

    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("create database pair")
        connection.execute("alter database pair set lock_timeout = '10s'")
        connection.execute("alter database pair set deadlock_timeout = '20ms'")
    return postgres_url.removesuffix("postgres") + "pair"


@pytest.fixture(scope="session")
def pair_databases(pair_url):
    with closing(Database(pair_url)) as first, closing(Database(pair_url)) as second:
        yield first, second


@pytest.fixture
def pair(pair_databases):
    """A leader and a follower."""
    first, second = pair_databases
    yield AlertServer(first), Follower(second)
    for database in pair_databases:
        while database.before_close:
            database.before_close.pop()()
    until(lambda: not slots_held(first))
    with first.transaction() as connection:
        for table in metadata.sorted_tables:
            connection.execute(table.delete())
        connection.exec_driver_sql("alter sequence operations_id_seq restart")
