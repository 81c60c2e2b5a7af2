from contextlib import closing

import pytest

from tests.outcomes.drivers import ByServer, ByWrapper


@pytest.fixture
def by_server(tmp_path):
    with closing(ByServer(tmp_path)) as driver:
        yield driver


@pytest.fixture
def by_wrapper(tmp_path, monkeypatch):
    # A busy machine must not decide which of the two ways of learning the start is tested.
    monkeypatch.setattr("headway.wrapper.surroundings.HEAD_START_S", 30)
    return ByWrapper(tmp_path)


@pytest.fixture(params=["by_server", "by_wrapper"])
def driver(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["by_server", "late", "by_wrapper"])
def any_driver(request):
    driver = request.getfixturevalue(request.param.replace("late", "by_server"))
    driver.is_late = request.param == "late"
    return driver
