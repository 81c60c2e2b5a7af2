"""A log whose beginning an earlier release has stored, read again from its start.

`stored_in_format_1.json` holds the rows that the release of format 1 made of the first lines of each log.
"""

import json
from base64 import b64decode
from pathlib import Path

import pytest

from headway.engine.report import judge_all, report
from headway.storage.codec import decode_event, encode_event
from tests.runtimes.following import Follower, essentials

TESTS = Path(__file__).parents[1]
STORED = json.loads(Path(__file__).with_name("stored_in_format_1.json").read_text())


def stored(log):
    events = (decode_event(b64decode(body), operation, at) for operation, at, body in STORED[log])
    return {(event.operation, event.id): event for event in events}


@pytest.mark.parametrize("log", STORED)
def test_reading_again_adds_nothing_twice_and_ends_as_a_fresh_reading_does(log):
    old, follower = stored(log), Follower(TESTS / log)
    follower.look(0)
    now = max(event.observed_at for event in follower.events.values()) + 1
    fresh = follower.look(now)
    assert old.keys() <= follower.events.keys()
    # The server keeps the first event under each id.
    upgraded = report(judge_all((follower.events | old).values(), now), now, {})
    assert essentials(upgraded) == essentials(fresh)
    assert [run.attention for run in upgraded.runs] == [run.attention for run in fresh.runs]


@pytest.mark.parametrize("log", STORED)
def test_an_event_that_is_sent_again_has_the_bytes_that_it_was_stored_with(log):
    assert {encode_event(event) for event in stored(log).values()} == {b64decode(row[2]) for row in STORED[log]}
