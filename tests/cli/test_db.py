from contextlib import closing

import pytest
from typer.testing import CliRunner

from headway.client import home as places
from headway.incidents import repository
from headway.storage import replicas
from headway.storage.database import Database
from tests.cli.command import app, headway
from tests.live import Server
from tests.server.harness import SteppedServer
from tests.story import Story


def db(*arguments):
    return CliRunner().invoke(app, ["db", *map(str, arguments)], catch_exceptions=False)


@pytest.fixture
def filled(tmp_path):
    (folder := tmp_path / "data").mkdir()
    with closing(Database(folder / "headway.db")) as database:
        stepped = SteppedServer(database)
        stepped.receive(Story().start("año\0").repeats(4).start("b").fails().events())
        return folder, stepped.runs(), stepped.query(repository.find_incidents)


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_store_goes_to_postgresql_and_back_whole_and_goes_on_working(filled, database, postgres_url, tmp_path):
    folder, runs, found = filled
    assert "Copied 2 runs and 7 events" in db("copy", postgres_url, "--data", folder).stdout
    refused = db("copy", postgres_url, "--data", folder)
    assert (refused.exit_code, "in use already" in refused.stderr) == (2, True)
    assert db("backup", tmp_path / "backup.db", "--database", postgres_url).exit_code == 0
    with closing(Database(tmp_path / "backup.db")) as restored:
        for stepped in (SteppedServer(database), SteppedServer(restored)):
            stepped.now += 20
            assert (stepped.runs(), stepped.query(repository.find_incidents)) == (runs, found)
            assert stepped.query(replicas.agree_on_key, b"another") == places.key(str(folder))
            stepped.receive(Story("new").at("21s").start("new").events())
            assert (len(stepped.runs()), stepped.stats.events) == (3, 8)


def test_a_backup_is_made_beside_a_running_server_and_overwrites_nothing(server, tmp_path):
    server.send(Story().start("a").rows)
    server.runs()
    assert "1 run and 1 event" in db("backup", tmp_path / "backup.db", "--data", server.data).stdout
    assert "already exists" in db("backup", tmp_path / "backup.db", "--data", server.data).stderr
    assert "stop the server first" in db("copy", "postgresql:///unused", "--data", server.data).stderr
    assert "there is no database" in db("backup", tmp_path / "other.db", "--data", tmp_path / "typo").stderr


@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_folder_whose_server_is_on_postgresql_is_not_taken_for_its_database(filled, database, postgres_url, tmp_path):
    folder = filled[0]
    backup = ("db", "backup", tmp_path / "backup.db", "--data", folder)
    with Server(folder, "--database", postgres_url):
        for command in (backup, ("token", "create", "ci", "--role", "viewer", "--data", folder)):
            assert "uses PostgreSQL; pass --database" in headway(*command).stderr
    with Server(folder):
        assert headway(*backup).exit_code == 0
