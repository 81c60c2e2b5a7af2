"""A throw-away PostgreSQL on loopback, from the system's own programs."""

import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path


def programs():
    found = [*sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb")), shutil.which("initdb")]
    return next((Path(path).resolve().parent for path in found if path), None)


@contextmanager
def reusing_tables(url):
    """Put back the emptied tables of the last use. Between uses they are in another schema, so `public` is empty."""
    import psycopg

    with psycopg.connect(url) as connection:
        if connection.execute("select from pg_namespace where nspname = 'emptied'").fetchone() is not None:
            connection.execute("drop schema public cascade; alter schema emptied rename to public")
    yield
    with psycopg.connect(url) as connection:
        tables = "select tablename from pg_tables where schemaname = 'public' and tablename <> 'alembic_version'"
        sequences = "select sequencename from pg_sequences where schemaname = 'public'"
        steps = [f"delete from {name}" for (name,) in connection.execute(tables)]
        steps += [f"alter sequence {name} restart" for (name,) in connection.execute(sequences)]
        connection.execute("; ".join([*steps, "alter schema public rename to emptied", "create schema public"]))


class Postgres:
    def __init__(self, *, durable=False):
        self._durable = durable
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None

    def __enter__(self):
        self._folder = tempfile.mkdtemp()
        if self._user:
            shutil.chown(self._folder, self._user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self._port = probe.getsockname()[1]
        self.url = f"postgresql://headway@127.0.0.1:{self._port}/postgres"
        self._run("initdb", "--username=headway", "--auth=trust", "--encoding=UTF8", "--no-locale", "--no-sync")
        self.start()
        return self

    def __exit__(self, *_):
        self.crash()
        shutil.rmtree(self._folder)

    def start(self):
        options = f"-p {self._port} -h 127.0.0.1 -k {self._folder} -c fsync={'on' if self._durable else 'off'}"
        self._run("pg_ctl", "start", "-l", f"{self._folder}/log", "-o", options)

    def crash(self):
        self._run("pg_ctl", "stop", "-m", "immediate")

    def _run(self, program, *arguments):
        command = [programs() / program, "-D", f"{self._folder}/data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)
