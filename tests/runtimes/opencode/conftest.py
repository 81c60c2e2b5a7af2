import pytest

from tests.runtimes.opencode.store import Store


@pytest.fixture
def store(home):
    made = Store(home / ".local/share/opencode")
    yield made
    made.connection.close()


@pytest.fixture
def chat(store):
    return store.session().prompt()
