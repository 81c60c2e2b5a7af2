import gzip
import json
import shutil
import sqlite3
import time
from contextlib import closing

import pytest

import headway
from headway.runtimes.api import Environment
from headway.runtimes.logs import Logs
from tests.runtimes.following import Follower, essentials, outline
from tests.runtimes.opencode.store import CAPTURES, Store

DONE = "no_check_declared"
EXPORT = (CAPTURES / "healthy.json").read_bytes()


def causes(report):
    return [problem.cause for problem in report.problems]


@pytest.mark.parametrize("place", ["usual", "XDG_DATA_HOME", "OPENCODE_DB", "channel"])
def test_the_database_is_found_and_only_recent_conversations_are_read(home, monkeypatch, place):
    store = Store(home / ("my data?/opencode" if place == "XDG_DATA_HOME" else ".local/share/opencode"))
    store.now = time.time() - 3 * 86400
    store.session().prompt().say()
    parent = store.session().prompt().say()
    store.session(parent_id=parent.id).prompt().say()
    store.tick(3 * 86400 - 60)
    store.session(parent_id=parent.id).prompt().say()
    store.connection.close()
    if place == "XDG_DATA_HOME":
        monkeypatch.setenv(place, str(store.folder.parent))
    elif place == "OPENCODE_DB":
        monkeypatch.setenv(place, store.path.rename(store.folder / "work.sqlite3").name)
    elif place == "channel":
        store.path.rename(store.folder / "opencode-dev.db")
    assert {(run.operation, run.parent) for run in headway.check().runs} >= {(parent.id, parent.prompt_id)}
    assert {run.operation for run in headway.check().runs} == {parent.id}
    assert len(headway.check(since="4d").runs) == 4


def test_the_server_does_not_watch_opencodes_worktrees(store):
    watched = Logs(Environment()).watched_folders()
    assert [folder for folder in watched if folder.is_relative_to(store.folder)] == [store.folder / "log"]


@pytest.mark.parametrize("files", [("",), ("", "-wal"), ("", "-wal", "-shm")])
def test_reading_makes_no_file_and_changes_no_data(store, chat, tmp_path, files):
    chat.say()
    if files == ("",):
        store.sql("PRAGMA wal_checkpoint")
    copies = [shutil.copy(f"{store.path}{suffix}", tmp_path) for suffix in files]
    before = {path: path.read_bytes() for path in tmp_path.iterdir() if not path.name.endswith("shm")}
    assert outline(headway.check(tmp_path, now="last")) == DONE
    assert sorted(map(str, tmp_path.iterdir())) == sorted(copies)
    assert {path: path.read_bytes() for path in before} == before


def test_a_writer_and_a_paused_reader_do_not_block_each_other(store, chat, monkeypatch):
    monkeypatch.setattr("headway.runtimes.tail.MAX_BATCH_RECORDS", 1)
    follower = Follower(store.folder)
    chat.run("ls")
    follower.look(store.now)
    chat.run("pwd").run("id")
    (key,) = follower.logs
    store.sql("PRAGMA busy_timeout = 0")
    store.sql("BEGIN IMMEDIATE")
    batch = follower.logs.read(key)
    store.sql("COMMIT")
    assert batch.has_more
    follower.events |= {(event.operation, event.id): event for event in batch.events}
    chat.say()
    assert outline(follower.look(store.now)) == DONE


def test_only_what_changed_is_read_and_never_a_credential(store, chat, monkeypatch):
    follower, statements, connect = Follower(store.folder), [], sqlite3.connect
    for session in (store.session().prompt(), chat):
        session.run("ls").run("pwd").say()

    def traced(*arguments, **options):
        (connection := connect(*arguments, **options)).set_trace_callback(statements.append)
        return connection

    monkeypatch.setattr(sqlite3, "connect", traced)
    follower.look(store.now)
    assert not [each for each in statements if "credential" in each]
    statements.clear()
    chat.prompt("More").say()
    assert outline(follower.look(store.now)) == f"{DONE} {DONE} {DONE}"
    assert sum("FROM part" in each for each in statements) == 2


@pytest.mark.parametrize("table", ["message", "part"])
@pytest.mark.parametrize("data", ['{"type": "tool", "state": {"sta', b"\xff\xfe", None, '{"type": "tool", "state": 1}'])
def test_a_damaged_row_is_named_and_only_its_run_is_uncertain(store, chat, table, data):
    chat.run("ls")
    damaged = chat.reply_id
    chat.say()
    store.session().prompt().say()
    store.sql(f"UPDATE {table} SET data = ? WHERE {'id' if table == 'message' else 'message_id'} = ?", (data, damaged))
    report = store.check()
    assert outline(report) == f"missing_predecessor! {DONE}"
    assert {cause.partition(" ")[0] for cause in causes(report)} == {table}


def test_unknown_records_are_counted_once_and_the_rest_is_judged(store):
    chat = store.session(version="9.0.0", permission='{"new": "layout"}').prompt().begin()
    chat.part({"type": "hologram", "state": 1, "tokens": "many"})
    chat.part({"type": "tool", "tool": "bash", "state": {"status": "paused"}})
    chat.end().begin()._message("narrator")
    chat.end("stop")
    report = store.check()
    assert report.skipped == {"opencode hologram": 1, "opencode paused tool": 1, "opencode narrator message": 1}
    assert (outline(report), report.problems) == (DONE, [])


def test_a_session_in_a_newer_format_is_named(store):
    store.sql("CREATE TABLE session_message (session_id, type)")
    store.sql("INSERT INTO session_message VALUES (?, 'assistant')", (id := store.session().id,))
    assert causes(store.check()) == [f"session {id}: its messages are in a newer format; upgrade Headway"]


def test_an_open_run_is_uncertain_while_the_database_cannot_be_read(store, chat):
    follower = Follower(store.folder)
    chat.begin()
    follower.look(store.now)
    store.sql("ALTER TABLE part RENAME TO piece")
    assert [outline(follower.look(store.now + s)) for s in (1, 40)] == ["starting", "missing_predecessor!"]
    assert ["lacks the tables" in problem.cause for problem in follower.problems] == [True]
    store.sql("ALTER TABLE piece RENAME TO part")
    assert outline(follower.look(store.now + 41)) == "starting"


def test_a_damaged_page_costs_only_its_session(store, chat):
    chat.run("cat big", "needle" * 5000).say()
    store.session().prompt().say()
    store.connection.close()
    data = bytearray(store.path.read_bytes())
    page = next(start for start in range(0, len(data), 4096) if data[start + 4 : start + 4096].count(b"needle") > 680)
    data[page : page + 4] = b"\xff" * 4
    store.path.write_bytes(data)
    report = store.check()
    assert outline(report) == DONE
    assert ["it is damaged" in cause for cause in causes(report)] == [True]


def test_a_file_that_is_no_database_is_named_and_another_programs_is_not_opened(tmp_path):
    (tmp_path / "opencode.db").write_bytes(b"\x01\x02" * 3000)
    with closing(sqlite3.connect(tmp_path / "other.db")) as other:
        other.execute("CREATE TABLE session (id)")
    assert ["it is damaged" in cause for cause in causes(headway.check(tmp_path))] == [True]
    assert "its name is not that of a database" in causes(headway.check(tmp_path / "other.db"))[0]


@pytest.mark.parametrize(
    "data",
    [
        b"\xef\xbb\xbf" + EXPORT.replace(b"\n", b"\r\n"),
        json.dumps(json.loads(EXPORT)).encode(),
        gzip.compress(EXPORT),
        json.dumps(json.loads(EXPORT), sort_keys=True, indent=2).encode(),
    ],
    ids=["from Windows", "on one line", "compressed", "with sorted keys"],
)
def test_an_export_reads_alike_however_it_was_saved(tmp_path, data):
    (path := tmp_path / "saved").write_bytes(data)
    report = headway.check(path, now="last")
    assert (essentials(report), report.problems) == (essentials(headway.check(CAPTURES / "healthy.json")), [])


@pytest.mark.parametrize("size", [100, 1500, len(EXPORT) // 2, len(EXPORT) - 200])
def test_an_export_that_was_cut_is_named_and_claims_nothing(tmp_path, size):
    (path := tmp_path / "cut.json").write_bytes(EXPORT[:size])
    report = headway.check(path, now="last")
    assert len(report.problems) == 1
    assert outline(report) == ("missing_predecessor!" if size > 2000 else outline(report).replace(DONE, ""))
    assert bool(report.runs and report.runs[0].steps) == (size > 2000)


def test_the_json_files_of_an_earlier_version_are_read_until_there_is_a_database(home):
    storage, exported = home / ".local/share/opencode/storage", json.loads(EXPORT)
    files = {f"session/project/{exported['info']['id']}": exported["info"]}
    for message in exported["messages"]:
        files[f"message/{exported['info']['id']}/{message['info']['id']}"] = message["info"]
        files |= {f"part/{part['messageID']}/{part['id']}": part for part in message["parts"]}
    for name, record in files.items():
        (storage / name).parent.mkdir(parents=True, exist_ok=True)
        (storage / f"{name}.json").write_text(json.dumps(record, indent=2))
    expected = essentials(headway.check(CAPTURES / "healthy.json"))
    assert essentials(headway.check(now="last")) == essentials(headway.check(storage)) == expected
    Store(storage.parent).connection.close()
    assert headway.check(now="last").runs == []
