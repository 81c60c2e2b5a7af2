import os
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from headway.client import delivery, home, spool
from headway.client.delivery import deliver


def beat(number=0, **fields):
    return {"id": f"e{number}", "run": "r", "kind": "heartbeat", "source": "test", **fields}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HEADWAY_DATA", str(tmp_path))
    return tmp_path


def spooled(folder):
    return [event for path in spool.files(str(folder)) for event in spool.read(path)]


def test_processes_that_race_get_one_private_key(tmp_path):
    folder = tmp_path / "new" / "headway"
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(home.key, [str(folder)] * 8))) == 1
    assert os.listdir(folder) == ["key"]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (folder, folder / "key")] == [0o700, 0o600]


def test_a_key_copied_with_another_line_end_is_the_same_key(folder):
    key = home.key(str(folder))
    (folder / "key").write_bytes(key + b"\r\n")
    assert home.key(str(folder)) == key


def test_the_server_is_found_through_its_folder_and_told_an_age(folder, receiver):
    (folder / "url").write_text(receiver.url + "\n")
    assert deliver([beat(observed_at=time.time() - 60)]) == "sent"
    [event] = receiver.events
    assert event == beat(held_s=pytest.approx(60, abs=5))
    assert receiver.paths == ["/api/v1/events"]
    assert spooled(folder) == []


def test_with_no_server_events_are_spooled_in_order_with_their_time(folder, time_machine):
    for number in range(3):
        time_machine.move_to(1000 + number, tick=False)
        assert deliver([beat(number)]) == "spooled"
    assert spooled(folder) == [beat(number, observed_at=1000 + number) for number in range(3)]


@pytest.mark.parametrize(("status", "kept"), [(400, 0), (422, 0), (429, 1), (503, 1), (500, 1), (401, 1)])
def test_only_what_the_server_did_not_take_is_kept(folder, receiver, monkeypatch, status, kept):
    monkeypatch.setenv("HEADWAY_URL", receiver.url + "/")
    receiver.status = status
    deliver([beat()])
    assert len(spooled(folder)) == kept


def test_this_hosts_token_goes_to_its_own_server_alone(folder, receiver, monkeypatch):
    (folder / "writer.token").write_text("hw_local\n")
    monkeypatch.setenv("HEADWAY_URL", receiver.url)
    deliver([beat()])
    assert receiver.authorization is None
    (folder / "url").write_text(receiver.url)
    deliver([beat()])
    assert receiver.authorization == "Bearer hw_local"
    monkeypatch.setenv("HEADWAY_TOKEN", "hw_stated\r\n")
    deliver([beat()])
    assert receiver.authorization == "Bearer hw_stated"


def test_another_program_on_the_port_is_not_taken_for_the_server(folder, receiver):
    (folder / "url").write_text(receiver.url)
    receiver.body = b"<html>Welcome</html>"
    assert deliver([beat()]) == "spooled"


@pytest.mark.parametrize("url", ["hanging_url", "refusing_url", "http://127.0.0.1:port"])
def test_a_server_that_hangs_refuses_or_is_misspelt_loses_nothing(folder, monkeypatch, request, url):
    monkeypatch.setenv("HEADWAY_URL", url if "//" in url else request.getfixturevalue(url))
    assert deliver([beat()], timeout_s=0.05) == "spooled"
    assert [event["id"] for event in spooled(folder)] == ["e0"]


def test_a_folder_that_cannot_be_written_raises_nothing(folder):
    (folder / "spool").write_text("in the way")
    assert deliver([beat()]) == "lost"


def test_the_spool_follows_once_a_remote_server_is_back(folder, receiver, monkeypatch):
    monkeypatch.setenv("HEADWAY_URL", receiver.url)
    receiver.status = 503
    deliver([beat(number, observed_at=time.time() - 600) for number in range(delivery.BATCH + 1)], timeout_s=5)
    with open(spool.files(str(folder))[0], "ab") as file:
        file.write(b'{"id": "cut sho')
    receiver.status = 200
    deliver([beat(-1)], timeout_s=5)
    assert len({event["id"] for event in receiver.events}) == delivery.BATCH + 2
    assert receiver.events[-1]["held_s"] == pytest.approx(600, abs=20)
    assert spool.files(str(folder)) == []
