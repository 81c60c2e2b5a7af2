"""Finding session files, and reading those that are damaged, copied or from another version."""

import json
import os
import shutil
import time
from codecs import BOM_UTF8

import pytest

import headway
from headway.runtimes.gemini_cli.runtime import GeminiCliRuntime
from tests.runtimes.following import Follower, outline
from tests.runtimes.gemini_cli.session import ID, SHELL, Session
from tests.runtimes.gemini_cli.test_captures import CAPTURES

DONE = "no_check_declared"
[DOCUMENT] = CAPTURES.glob("v0.36.0-healthy/chats/*")


def test_sessions_are_found_with_no_configuration(project):
    session = Session(project / "chats", at=time.time() - 60)
    session.prompt()
    session.reply()
    typed = {"sessionId": ID, "messageId": 0, "type": "user", "message": "Fix", "timestamp": session.time}
    (project / "logs.json").write_text(json.dumps([typed], indent=2))
    shutil.copy(session.path, f"{session.path}.unreadable-1")
    for report in headway.check(), headway.check(project):
        assert (outline(report), report.problems, report.runs[0].project) == (DONE, [], "shop")


def test_its_home_can_be_moved(monkeypatch, tmp_path):
    monkeypatch.setenv("GEMINI_CLI_HOME", str(tmp_path))
    assert GeminiCliRuntime().folders()[0] == tmp_path / ".gemini" / "tmp"


def test_a_busy_subagent_brings_its_quiet_parent_s_file(session):
    child = session.subagent("a1", "Do it")
    os.utime(session.path, (0, 0))
    assert set(GeminiCliRuntime().log_paths(since=1000)) == {session.path, child.path}


def test_naming_the_main_file_reads_its_subagents():
    [path] = CAPTURES.glob("v0.72.0-subagent/chats/*.jsonl")
    assert outline(headway.check(path, now="last")) == f"{DONE} {DONE}"


def test_a_copy_with_a_byte_order_mark_and_windows_line_ends_reads_the_same(tmp_path):
    for original in DOCUMENT, *CAPTURES.glob("v0.72.0-healthy/chats/*"):
        (copy := tmp_path / original.name).write_bytes(BOM_UTF8 + original.read_bytes().replace(b"\n", b"\r\n"))
        report = headway.check(copy, now="last")
        assert ([run.why for run in report.runs], report.problems) == (["Changed 1 file; tests passed; committed."], [])
        assert report.runs[0].project == "shop"


def test_a_damaged_line_is_named_and_the_result_is_taken_from_the_next(session):
    session.prompt()
    session.call(SHELL, "Output: 1 failed\nExit Code: 1", command="pytest")
    session.reply()
    lines = session.path.read_text().splitlines(keepends=True)
    [index] = [index for index, line in enumerate(lines) if '"success"' in line]
    session.path.write_text("".join([*lines[:index], f"{lines[index][:90]}\n", *lines[index + 1 :]]))
    report = session.check()
    assert ([problem.line for problem in report.problems], report.runs[0].receipt.tests) == ([index + 1], "failed")


def test_a_half_written_line_is_read_once_it_is_whole(session):
    session.prompt()
    session.reply()
    data, follower = session.path.read_bytes(), Follower(session.path.parent)
    session.path.write_bytes(data[: data.rindex(b"Done")])
    assert outline(follower.look(session.at)) == "starting"
    session.path.write_bytes(data)
    assert (outline(follower.look(session.at)), follower.problems) == (DONE, [])


def test_a_file_without_its_header_is_judged_and_named(session):
    session.prompt()
    session.reply()
    session.path.write_text(session.path.read_text().partition("\n")[2])
    report = session.check()
    assert (outline(report), report.runs[0].terminal) == (DONE, None)
    assert ["does not begin with" in problem.cause for problem in report.problems] == [True]


def test_a_document_that_is_cut_short_is_judged_as_far_as_it_goes(tmp_path):
    text = DOCUMENT.read_text()
    (tmp_path / DOCUMENT.name).write_text(text[: text.index("git commit")])
    report = headway.check(tmp_path, now="last")
    assert (outline(report), report.runs[0].steps) == ("progress", 4)
    assert ["not valid JSON" in problem.cause for problem in report.problems] == [True]


def test_a_document_that_was_resumed_into_lines_counts_once(tmp_path):
    follower, document = Follower(tmp_path), json.loads(DOCUMENT.read_text())
    shutil.copy(DOCUMENT, tmp_path)
    follower.look(2e9)
    before, messages = set(follower.events), document.pop("messages")
    (tmp_path / f"{DOCUMENT.name}l").write_text("".join(f"{json.dumps(each)}\n" for each in (document, *messages)))
    assert (outline(follower.look(2e9)), set(follower.events)) == (DONE, before)


@pytest.mark.parametrize(("prompts", "expected"), [(False, DONE), (True, f"cancelled {DONE}")])
def test_a_later_file_of_the_session_goes_on_from_the_earlier(old_session, prompts, expected):
    old_session.prompt()
    old_session.call("read_file", "text", file_path="a.py")
    later = Session(old_session.path.parent, records_open_calls=False, name="session-2.jsonl", at=old_session.at + 1)
    if prompts:
        later.prompt()
    later.reply()
    assert outline(later.check(600)) == expected


def test_an_early_subagent_that_passes_for_the_main_agent_is_no_run(old_session):
    old_session.prompt("Your task is to do a deep investigation of the codebase to find the cart")
    old_session.reply("")
    assert old_session.check(600).runs == []


def test_unknown_records_are_counted_and_the_rest_is_judged(session):
    session.prompt()
    session.write({"$checkpoint": {"text": "secret"}})
    session.message("hologram", "secret")
    session.reply()
    report = session.check()
    assert (outline(report), report.skipped) == (DONE, {"gemini-cli $checkpoint": 1, "gemini-cli hologram": 1})


def test_a_format_with_no_known_turn_is_a_problem(session):
    session.write(*[{"$event": "turn"}] * 3)
    assert ["too old or too new" in problem.cause for problem in session.check().problems] == [True]


def test_a_session_whose_id_is_too_long_for_a_folder_is_read(project):
    session = Session(project / "chats", sessionId="a" * 300)
    session.prompt()
    session.reply()
    assert outline(session.check()) == DONE
