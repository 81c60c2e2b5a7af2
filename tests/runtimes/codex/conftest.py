import pytest

from tests.runtimes.codex.rollout import Rollout


@pytest.fixture
def sessions(home):
    return home / ".codex" / "sessions"


@pytest.fixture
def thread(sessions):
    return Rollout(sessions)
