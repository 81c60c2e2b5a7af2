"""The refusals. benchmarks/hostile.py has their time and memory."""

import gzip
import json
import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.hostile import CASES, EVENTS, MIB
from headway.runtimes import body_limits
from headway.runtimes.body_limits import TooLarge, check_json_size
from tests.live import until


def beat(run, **fields):
    return {"id": "1", "run": run, "kind": "heartbeat", "source": "test", **fields}


@pytest.mark.parametrize("case", CASES, ids=[case.name for case in CASES])
def test_a_hostile_body_is_refused_and_the_next_sender_is_served(shared_server, case):
    assert shared_server.http.post(**case.request()).status_code == case.status
    assert shared_server.send([beat("next")]).status_code == 200


def test_a_large_output_full_of_brackets_and_quotes_is_taken(shared_server):
    event = beat("large", kind="tool_finished", output='{"a": [1, "\\\\"]},\n' * 400_000)
    halves = json.dumps(event).encode().partition(b"output")
    body = b"".join(gzip.compress(half, 1) for half in halves)
    reply = shared_server.http.post(EVENTS, content=body, headers={"Content-Encoding": "gzip"})
    assert reply.json() == {"accepted": 1, "rejected": []}


def test_a_sender_is_told_where_reading_stopped(shared_server):
    rejected = shared_server.send([{}] * 1500).json()["rejected"]
    assert (len(rejected), rejected[-1]["item"], "were not read" in rejected[-1]["cause"]) == (100, 1001, True)


def test_stalled_large_bodies_hold_up_only_large_ones_and_give_their_room_back(shared_server):
    def large():
        return shared_server.http.post(EVENTS, content=b" " * (8 * MIB)).status_code

    address = shared_server.http.base_url.host, shared_server.http.base_url.port
    head = b"POST /v1/logs HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: 60000000"
    with socket.create_connection(address) as one, socket.create_connection(address) as two:
        for connection in (one, two):
            connection.sendall(head + b"\r\n\r\n" + bytes(45 * MIB))
        until(lambda: large() == 429)
        assert shared_server.send([beat("small")]).status_code == 200
    until(lambda: large() == 200)
    assert "Traceback" not in shared_server.log.read_text()


@given(st.lists(st.text('"\\,[{\na', max_size=9), min_size=4, max_size=20), st.integers(1, 9))
def test_values_are_counted_alike_wherever_a_piece_ends(texts, piece):
    body = json.dumps(texts).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(body_limits, "_PIECE", piece)
        patch.setattr(body_limits, "MAX_VALUES", len(texts))
        check_json_size(body)
        patch.setattr(body_limits, "MAX_VALUES", len(texts) - 1)
        with pytest.raises(TooLarge):
            check_json_size(body)
