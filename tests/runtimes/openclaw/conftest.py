import pytest

from tests.runtimes.openclaw.gateway import Gateway


@pytest.fixture(autouse=True)
def folder(home, monkeypatch):
    for name in ("OPENCLAW_STATE_DIR", "OPENCLAW_HOME", "OPENCLAW_PROFILE"):
        monkeypatch.delenv(name, raising=False)
    return home / ".openclaw"


@pytest.fixture
def gateway(folder):
    return Gateway(folder)


@pytest.fixture(params=["sqlite", "jsonl"])
def either(folder, request):
    """A gateway of each generation of storage."""
    return Gateway(folder, request.param)
