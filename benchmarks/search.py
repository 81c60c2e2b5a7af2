"""Measure searches of the dashboard over 100,000 runs, on SQLite and then on a copy in PostgreSQL.

python -m benchmarks.search
"""

import os
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.pages import fill, measure
from headway.storage.database import Database, copy
from tests.live import Server
from tests.postgres import Postgres

PATHS = (
    "/",
    "/?q=nowhere",
    "/?q=agent",
    "/?q=agent-17",
    "/?q=run-7777",
    "/?q=asks+a+person",
    "/?project=nowhere",
)

if __name__ == "__main__":
    with TemporaryDirectory() as home, Postgres() as postgres:
        data, environment = Path(home, "data"), {"PATH": os.environ["PATH"], "HOME": home}
        with Server(data, env=environment) as server:
            fill(server)
            for path in PATHS:
                measure(server, path, ", SQLite")
        with closing(Database(data / "headway.db")) as source, closing(Database(postgres.url)) as target:
            copy(source, target)
            with target.transaction() as connection:
                connection.exec_driver_sql("analyze")
        with Server(data, "--database", postgres.url, env=environment) as server:
            for path in PATHS:
                measure(server, path, ", PostgreSQL")
