import gc
import os
import signal
import sys
import threading
from contextlib import closing

import pytest

from tests import live, postgres, sqlite
from tests.story import Story

SETTINGS_PREFIXES = ("XDG_", "OPENCLAW_", "GEMINI_", "OPENCODE_", "COPILOT_", "HEADWAY_", "OTEL_")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """Headway reads agents' logs and edits their settings: no test may see the real ones."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(folder / ".claude"))
    monkeypatch.setenv("CODEX_HOME", str(folder / ".codex"))
    for name in list(os.environ):
        if name.startswith(SETTINGS_PREFIXES) and not name.startswith("HEADWAY_TEST_"):
            monkeypatch.delenv(name)
    return folder


@pytest.fixture(autouse=True)
def senders_end_with_their_test(home):
    """One that lived on would send its spool to whichever server a later test names."""
    yield
    if sdk := sys.modules.get("headway.client.sender"):
        while sdk._senders:
            sdk._senders.popitem()[1].close()
        for thread in threading.enumerate():
            if thread.name == "headway-sender":
                thread.join(5)


@pytest.fixture(autouse=True)
def own_clock():
    """A server on PostgreSQL has the whole process follow the database's clock."""
    yield
    if clock := sys.modules.get("headway.server.clock"):
        clock._offset_s = None


def pytest_xdist_auto_num_workers():
    """Many tests wait for a server or a browser, so one worker for each core would leave cores idle."""
    return (os.cpu_count() or 1) + 1


def pytest_configure():
    # A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_collection_finish():
    # Thousands of collected tests stay alive, and the garbage collector would walk them over and over.
    gc.freeze()
    gc.set_threshold(20_000)


def needs(present, what):
    """CI installs every program that a test needs, so there a skip would hide a fault."""
    if not present:
        (pytest.fail if os.environ.get("HEADWAY_TEST_EVERYTHING") else pytest.skip)(f"{what} is not installed")


@pytest.fixture(scope="session")
def postgres_url():
    needs(postgres.programs(), "PostgreSQL")
    with postgres.Postgres() as server:
        yield server.url


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """An empty database. Its tables are made once, since migrating takes longer than most tests."""
    from headway.storage.database import Database

    if request.param == "sqlite":
        with closing(sqlite.opened(tmp_path / "headway.db")) as opened:
            yield opened
        return
    url = request.getfixturevalue("postgres_url")
    with postgres.reusing_tables(url), closing(Database(url)) as opened:
        yield opened


@pytest.fixture
def server(tmp_path):
    """A real `headway serve`, with a data folder of its own."""
    with live.Server(tmp_path / "data") as started:
        yield started


@pytest.fixture
def story():
    return Story()


@pytest.fixture
def stepped(database):
    from tests.server.harness import SteppedServer

    return SteppedServer(database)


@pytest.fixture
def alerting(database):
    from tests.notify.harness import AlertServer

    return AlertServer(database)
