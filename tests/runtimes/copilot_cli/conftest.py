import pytest

from tests.runtimes.copilot_cli.log import Log


@pytest.fixture
def log(home):
    return Log(home)
