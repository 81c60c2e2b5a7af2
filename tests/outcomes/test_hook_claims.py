"""A claim from a hook that reports no calls, which the run's log may lag behind or lack."""

import pytest

from tests import sqlite
from tests.outcomes.harness import Contracted
from tests.story import time_at

TASK = '[[task]]\nname = "mail"\nmatch = { agent = "writer" }\nchecks = [{ type = "called", tool = "send" }]\n'
LOG, HOOK = {"source": "acme/log"}, {"source": "acme/hook"}


@pytest.fixture
def server(tmp_path):
    server = Contracted(database := sqlite.opened(tmp_path / "headway.db"), tmp_path, TASK)
    server.story.start("r", agent="writer", **HOOK)
    yield server
    server.contracts.stop()
    database.close()


def test_its_checks_wait_until_the_log_is_read_that_far(server):
    server.story.start("r", **LOG).event("acted", action="begin", **LOG)
    server.story.at("9s").claims_done(event_at=time_at("5s"), **HOOK)
    assert [check.result for check in server.tell().finish_checks().record("r").checks] == [None]
    server.story.at("5s").calls("to", "sent", tool="send", event_at=time_at("5s"), **LOG).at("10s")
    assert server.tell().finish_checks().verdicts() == {"r": "verified/checks_passed"}


def test_with_no_log_it_is_not_accused_of_a_call_that_nobody_would_report(server):
    server.story.at("9s").claims_done(event_at=time_at("5s"), **HOOK)
    assert [check.result for check in server.tell().finish_checks().record("r").checks] == ["inconclusive"]


@pytest.mark.parametrize(
    ("has_called", "verdict"), [(True, "verified/checks_passed"), (False, "false_success/check_failed")]
)
def test_a_log_that_is_found_late_settles_it(server, has_called, verdict):
    server.story.at("9s").claims_done(event_at=time_at("5s"), **HOOK)
    server.tell().finish_checks()
    server.story.at("5s").start("r", **LOG).event("acted", action="begin", event_at=time_at("5s"), **LOG)
    if has_called:
        server.story.calls("to", "sent", tool="send", **LOG)
    server.story.at("10s")
    assert server.tell().finish_checks().verdicts() == {"r": verdict}
