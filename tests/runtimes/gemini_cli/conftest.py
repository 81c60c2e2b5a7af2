import pytest

from tests.runtimes.gemini_cli.session import Session


@pytest.fixture
def project(home):
    """Gemini CLI's folder for a project whose own folder is `shop`."""
    folder = home / ".gemini" / "tmp" / "shop"
    (folder / "chats").mkdir(parents=True)
    (home / "shop" / ".git").mkdir(parents=True)
    (folder / ".project_root").write_text(str(home / "shop"))
    return folder


@pytest.fixture
def session(project):
    return Session(project / "chats")


@pytest.fixture
def old_session(project):
    """Of a version that writes a call only once it has ended."""
    return Session(project / "chats", records_open_calls=False)


@pytest.fixture(autouse=True)
def running(monkeypatch):
    """The Gemini CLI processes that the reader finds, in place of this machine's."""
    found = []
    monkeypatch.setattr("headway.runtimes.gemini_cli.processes.list_processes", lambda: list(found))
    monkeypatch.setattr("headway.runtimes.gemini_cli.processes._LISTED_EVERY_S", 0)
    return found
