import pytest

from tests.client.conftest import hanging_url, receiver, refusing_url
from tests.runtimes.claude_code.transcript import Transcript

__all__ = ["hanging_url", "receiver", "refusing_url"]


@pytest.fixture
def projects(home):
    return home / ".claude" / "projects"


@pytest.fixture
def lead(projects):
    return Transcript(projects / "-srv-demo-shop")
