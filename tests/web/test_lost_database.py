"""A real server whose database is deleted, or cannot be written."""

import json
import resource

import pytest

from headway.client.delivery import deliver
from tests.cli.command import headway
from tests.live import until
from tests.story import Story


@pytest.mark.parametrize("replaced", [False, True], ids=["deleted", "replaced"])
def test_a_database_that_is_gone_takes_nothing_and_its_successor_gets_it(server, replaced):
    server.send(Story("before").start("before").rows).raise_for_status()
    for path in server.data.glob("headway.db*"):
        path.unlink()
    if replaced:
        (server.data / "headway.db").touch()
    rows = Story("after").start("after").fails().rows
    assert [server.send(rows).status_code, server.http.get("/healthz").status_code] == [503, 503]
    ended = headway("status", "--data", server.data)
    assert (ended.exit_code, "deleted or replaced while in use; restart" in ended.stderr) == (2, True)
    assert deliver([row | {"observed_at": 1e9} for row in rows], folder=str(server.data)) == "spooled"
    server.stop()
    server.start()
    until(lambda: server.verdicts() == {"after": "failed/failed"})


def test_commands_say_that_verdicts_are_frozen_while_the_disk_is_full(server):
    def ask(*arguments):
        return headway(*arguments, "--data", server.data)

    server.send(Story("a").start("a").rows)
    assert server.verdicts() == {"a": "working/starting"}
    hard = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (1, hard))
    assert server.send(Story("a").start("a").fails().rows).status_code == 503
    shown = ask("status")
    assert (shown.exit_code, shown.stdout.startswith("Not live: the server cannot write to the database")) == (2, True)
    assert "out of date" in json.loads(ask("status", "--json").stdout)["problems"][0]["cause"]
    assert "out of date" in ask("explain", "a").stderr
    resource.prlimit(server.process.pid, resource.RLIMIT_FSIZE, (hard, hard))
    until(lambda: ask("status").exit_code == 0)
