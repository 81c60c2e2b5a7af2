import sqlite3
import time
from contextlib import closing, contextmanager

import pytest
import time_machine

import headway
from headway.runtimes.stores import database
from tests.runtimes.following import Follower, outline
from tests.runtimes.openclaw.gateway import Gateway, sql


@pytest.fixture(autouse=True)
def no_patience_with_locks(monkeypatch):
    monkeypatch.setattr(database, "_LOCK_WAIT_S", 0)


@contextmanager
def locked(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        yield


def causes(problems):
    return [f"{problem.file.rpartition('/')[2]}: {problem.cause}" for problem in problems]


@pytest.mark.parametrize("storage", ["sqlite", "jsonl"])
def test_the_usual_folder_is_found_and_only_recent_sessions_are_read(tmp_path, monkeypatch, storage):
    monkeypatch.setenv("OPENCLAW_STATE_DIR", str(tmp_path / "claw #1?"))
    gateway = Gateway(tmp_path / "claw #1?", storage, at=time.time() - 3 * 86400)
    gateway.session("agent:main:old").prompt().reply()
    recent = gateway.later(3 * 86400 - 60).session().prompt().reply()
    assert [run.operation for run in headway.check().runs] == [recent.id]
    assert len(headway.check(since="4d").runs) == 2


def test_rows_still_in_the_write_ahead_log_are_read_and_a_resting_folder_is_left_as_it_was(folder, gateway):
    chat = gateway.session().prompt()
    sql(chat.path, "PRAGMA journal_mode = WAL")
    before = sorted(folder.rglob("*"))
    assert outline(chat.check()) == "starting"
    assert sorted(folder.rglob("*")) == before
    with closing(sqlite3.connect(chat.path)) as writer:
        writer.execute("SELECT count(*) FROM session_windows").fetchall()
        chat.reply()
        writer.execute("BEGIN IMMEDIATE")
        assert chat.path.with_suffix(".sqlite-wal").stat().st_size
        assert outline(chat.check()) == "no_check_declared"


def test_no_table_of_credentials_is_read(gateway, monkeypatch):
    gateway.session().prompt().reply()
    tables, connect = set(), sqlite3.connect

    def watched(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.set_authorizer(lambda action, table, *_: tables.add(table) or sqlite3.SQLITE_OK)
        return connection

    monkeypatch.setattr(sqlite3, "connect", watched)
    gateway.check()
    assert "transcript_events" in tables
    assert tables.isdisjoint({"device_auth_tokens", "auth_profile_store"})


def test_a_locked_state_database_is_named_on_the_unfinished_runs(gateway):
    gateway.session().prompt().reply().prompt().call(command="make")
    with locked(gateway.state):
        report = gateway.check()
    assert causes(report.problems) == ["openclaw.sqlite: it is locked by another program"]
    assert outline(report) == "no_check_declared missing_predecessor!"
    assert any("openclaw.sqlite" in missing for missing in report.runs[0].missing)


def test_a_lasting_lock_makes_its_runs_uncertain_until_it_is_released(folder, gateway):
    chat = gateway.session().prompt().call(command="make")
    gateway.session("agent:other:main").prompt().call(command="make")
    follower = Follower(folder)
    follower.look(gateway.at)
    with locked(chat.path):
        assert outline(follower.look(gateway.at + 5)) == "tool_running tool_running"
        assert outline(follower.look(gateway.at + 40)) == "missing_predecessor! tool_running"
        assert follower.unsettled
    assert outline(follower.look(gateway.at + 45)) == "tool_running tool_running"
    assert causes(follower.problems) == ["openclaw-agent.sqlite: it is locked by another program"]


@pytest.mark.parametrize("kept", [0, 10, 5000])
def test_a_half_written_database_is_named_and_stops_no_other_agent(gateway, kept):
    path = gateway.session().prompt().reply().path
    gateway.session("agent:other:main").prompt().reply()
    path.write_bytes(path.read_bytes()[:kept])
    report = gateway.check()
    (cause,) = causes(report.problems)
    assert cause.startswith("openclaw-agent.sqlite")
    assert "half written" in cause
    assert [run.agent for run in report.runs] == ["other"]


def test_a_damaged_row_is_named_on_its_run(gateway):
    chat = gateway.session().prompt().call(command="make").result("error " * 300, exitCode=2).reply()
    sql(chat.path, "UPDATE transcript_events SET event_zstd = substr(event_zstd, 1, 40)")
    report = chat.check()
    assert f"session {chat.id}, row 3" in report.problems[0].cause
    assert outline(report).startswith("missing_predecessor")


def test_a_newer_schema_is_named_on_each_sessions_latest_run(gateway):
    chat = gateway.session().prompt().reply().prompt().reply()
    sql(chat.path, "PRAGMA user_version = 99")
    report = chat.check()
    assert "version 99" in report.problems[0].cause
    assert outline(report) == "no_check_declared missing_predecessor!"


def test_a_newer_transcript_is_named_on_its_run(either):
    report = either.session(version=5).prompt().reply().check()
    assert "version 5" in report.problems[0].cause
    assert outline(report) == "missing_predecessor!"


@pytest.mark.parametrize("change", ["RENAME TO entries", "RENAME COLUMN event_json TO body"])
def test_a_layout_that_is_not_understood_is_not_all_quiet(gateway, change):
    sql(gateway.session().prompt().path, f"ALTER TABLE transcript_events {change}")
    report = gateway.check()
    assert (len(report.problems), report.runs) == (1, [])


def test_a_broken_job_is_named_and_stops_nothing(gateway):
    sql(gateway.job({}).state, "UPDATE cron_jobs SET job_json = '{'")
    report = gateway.session().prompt().reply().check()
    assert "'digest'" in report.problems[0].cause
    assert outline(report) == "no_check_declared"


def test_a_half_written_index_or_line_loses_no_run(folder):
    chat = Gateway(folder, "jsonl").session().prompt().reply()
    chat.path.with_name("sessions.json").write_text('{"agent:main:main": {"sess')
    with chat.path.open("a") as file:
        file.write('{"type": "message", "mess')
    report = chat.check()
    assert [cause.partition(" (")[0] for cause in causes(report.problems)] == [
        "sessions.json: it is damaged or half written"
    ]
    assert outline(report) == "no_check_declared"


def test_a_rewritten_transcript_contradicts_nothing(folder, gateway):
    chat = gateway.session().prompt().call(command="ls").result("long " * 9).call(command="pwd").result("b")
    follower = Follower(folder)
    follower.look(gateway.at)
    sql(chat.path, "UPDATE transcript_events SET event_json = replace(event_json, 'long', ''), created_at = 1")
    chat.reply()
    assert outline(follower.look(gateway.at)) == "no_check_declared"
    follower.restart()
    assert [(run.reason, run.steps) for run in follower.look(gateway.at).runs] == [("no_check_declared", 2)]


def test_another_programs_database_is_never_opened(tmp_path):
    (tmp_path / "state.sqlite").write_bytes(b"SQLite format 3\0")
    assert "its name is not that of a database" in headway.check(tmp_path / "state.sqlite").problems[0].cause
    assert "holds no log" in headway.check(tmp_path).problems[0].cause


def test_a_database_at_rest_is_not_opened_again_until_it_changes(folder, gateway, monkeypatch):
    chat, follower = gateway.session().prompt(), Follower(folder)
    with time_machine.travel(time.time() + 60):
        for _ in range(2):
            follower.look(gateway.at)
        with monkeypatch.context() as patch:
            patch.setattr(sqlite3, "connect", None)
            assert outline(follower.look(gateway.at)) == "starting"
        assert outline(follower.look(chat.reply().gateway.at)) == "no_check_declared"


def test_an_agents_folder_may_be_a_link(folder, either, tmp_path):
    chat = either.session("agent:scribe:main").prompt().call().audit("cancelled")
    (folder / "agents" / "scribe").rename(tmp_path / "elsewhere")
    (folder / "agents" / "scribe").symlink_to(tmp_path / "elsewhere")
    for path in (folder, chat.path):
        assert [(run.agent, run.state) for run in either.check(path=path).runs] == [("scribe", "cancelled")]
