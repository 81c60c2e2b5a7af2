import gzip
import json
import os
import shlex
import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest

from tests.cli.command import EXAMPLES, flowing, headway, verdicts
from tests.runtimes.claude_code.transcript import Transcript
from tests.story import EPOCH, Story, time_at

LOOP = EXAMPLES / "stuck-loop.jsonl"
STUCK = {"migrator": "stuck/loop"}


def test_the_examples_show_what_their_names_say():
    assert verdicts(EXAMPLES, "--now", "last") == {
        "migrator": "stuck/loop",
        "researcher": "stuck/stale_cycle",
        "reviewer": "stuck/stale_cycle",
        "writer": "stuck/stale_cycle",
        "publisher": "waiting/on_agent",
        "deployer": "waiting/needs_human",
        "reporter": "false_success/check_failed",
        "bug-fixer": "verified/checks_passed",
        "translator": "verified/checks_passed",
        "indexer": "working/progress",
    }


def test_trouble_comes_first_then_work_then_a_count_of_the_quiet():
    result = headway("check", EXAMPLES, "--now", "last")
    parts = ["Needs you (4)", "It holds up publisher", "deployer", "→ Answer it", "At work (1)", "2 quiet runs"]
    assert sorted(parts, key=result.stdout.index) == parts
    assert "bug-fixer" not in result.stdout
    assert result.exit_code == 1


def test_all_lists_the_quiet_runs():
    assert "bug-fixer" in headway("check", EXAMPLES, "--now", "last", "--all").stdout


def test_all_quiet_exits_with_0():
    result = headway("check", EXAMPLES / "verified.jsonl")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "Nothing needs you.")


def test_the_offered_explain_command_works_as_printed(tmp_path):
    Story("one").start("it's mine").fails().write(tmp_path / "a b.jsonl")
    Story("two").start("it's mine").write(tmp_path / "c.jsonl")
    offer = headway("check", *sorted(tmp_path.iterdir()), "--now", "last").stdout.splitlines()[-1]
    assert "failed / failed" in headway(*shlex.split(offer.partition(": headway ")[2])).stdout


def test_standard_input():
    assert verdicts("-", "--now", "last", input=LOOP.read_bytes()) == STUCK


def as_array(data):
    return json.dumps([json.loads(line) for line in data.splitlines()], indent=2).encode()


@pytest.mark.parametrize(
    "saved",
    [
        gzip.compress,
        as_array,
        lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"),
        lambda data: data.replace(b"\n", b"\r"),
        lambda data: data.replace(b"\n", b"\n\n").rstrip(),
        lambda data: data + b'{"id": "e13", "run": "migr',
    ],
    ids=["gzip", "array", "windows", "carriage returns", "blank lines", "half-written last line"],
)
def test_a_file_is_read_however_it_was_saved_and_named(saved, tmp_path):
    path = tmp_path / "log.txt"
    path.write_bytes(saved(LOOP.read_bytes()))
    assert verdicts(path, "--now", "last") == STUCK
    assert headway("check", path, "--now", "last").stderr == ""


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"not json", "not valid JSON"),
        (b"[" * 100_000, "nested too deeply"),
        (b'{"id": "\xff"}', "not UTF-8"),
        (b"42", "expected a JSON object"),
        (b'{"id": "x", "run": "r", "kind": "started"}', "needs `source`"),
        (b'{"id": "x", "run": "r", "source": "s", "kind": "startd"}', "did you mean 'started'"),
        (b'{"id": "x", "run": "r", "source": "s", "kind": "started", "event_at": "2026-07-24T18:00"}', "no time zone"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named_and_the_rest_is_judged(line, cause, tmp_path):
    path = tmp_path / "log.jsonl"
    first, rest = LOOP.read_bytes().split(b"\n", 1)
    path.write_bytes(b"\n".join([first, line, rest]))
    result = headway("check", path, "--now", "last")
    assert result.stderr.startswith(f"{path}:2: ")
    assert cause in result.stderr
    assert (result.exit_code, "stuck" in result.stdout) == (2, True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b'{"temperature": 21}\n', "nothing in it is in a format that Headway reads"),
        (LOOP.read_text().encode("utf-16"), "not UTF-8"),
        (gzip.compress(LOOP.read_bytes())[:-30], "compression is damaged"),
    ],
    ids=["absent", "foreign", "utf-16", "cut gzip"],
)
def test_an_unreadable_file_never_passes_as_all_quiet(content, cause, tmp_path):
    path = tmp_path / "log.jsonl"
    if content:
        path.write_bytes(content)
    result = headway("check", path, EXAMPLES / "verified.jsonl")
    assert cause in result.stderr
    assert (result.exit_code, "Nothing needs you" in result.stdout) == (2, False)


def test_a_folder_without_logs_is_bad_input(tmp_path):
    result = headway("check", tmp_path)
    assert (result.exit_code, "holds no log" in result.stderr) == (2, True)


@pytest.mark.parametrize("option", ["--now", "--since", "--window"])
def test_a_bad_option_is_named(option):
    result = headway("check", LOOP, option, "soonish")
    assert result.exit_code == 2
    assert option in result.stderr
    assert "'soonish' is not a" in result.stderr


def test_now_leaves_out_what_was_observed_later():
    assert verdicts(LOOP, "--now", "2026-07-24T18:16:00Z") == {"migrator": "working/progress"}
    assert "Left out 8 events" in headway("check", LOOP, "--now", "2026-07-24T18:16:00Z").stdout


def test_window_is_the_default_for_runs_that_state_none(tmp_path):
    path = Story().start("modest").start("stated", window_s=60).write(tmp_path / "log.jsonl")
    found = verdicts(path, "--now", time_at("10m"), "--window", "1h")
    assert found == {"modest": "working/starting", "stated": "uncertain/silent"}


def test_since_leaves_out_old_runs_but_no_open_question(tmp_path):
    story = Story().start("old").fails().start("asking").asks().at("3h").start("new")
    assert verdicts(story.write(tmp_path / "log.jsonl"), "--now", "last", "--since", "1h").keys() == {"asking", "new"}


@pytest.mark.parametrize("command", [["check"], ["explain", "run"], ["explain", "r"], ["timeline"]], ids=" ".join)
def test_names_from_agents_stay_text(command, tmp_path):
    name = "\x1b]0;owned\x07[red]\u202e\nforged"
    story = Story(name).start("run", agent=name, project=name).waits_on(name, "human", reason=name, id=name)
    story.start(f"r{name}").calls("a", "b", tool=name, depends_on=[f"lost{name}"]).event(name)
    result = headway(*command, story.write(tmp_path / "log.jsonl"), "--now", "last")
    assert r"\x1b]0;owned\x07[red]" in result.output
    assert not set(result.output) & set("\x1b\x07\u202e")
    assert "\nforged" not in result.output


def test_with_no_path_and_no_logs_it_says_where_it_looked(home):
    result = headway("check")
    assert result.exit_code == 0
    assert str(home / ".claude") in result.stdout.replace("\n", "")
    assert "headway check examples --now last" in flowing(result.stdout)


def conversation(config, session, ago=30):
    lead = Transcript(config / "projects" / "-srv-demo-shop", session).at(time.time() - ago - EPOCH)
    return lead.user("Build it", uuid=f"run-{session}")


def write_status(config, session, pid, status, **fields):
    now = time.time() * 1000
    known = {"pid": pid, "sessionId": session, "name": "Shop task", "status": status, "statusUpdatedAt": now - 5000}
    (config / "sessions").mkdir(exist_ok=True)
    (config / "sessions" / f"{pid}.json").write_text(json.dumps(known | fields))


def test_with_no_path_it_finds_the_last_day_in_the_configured_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("CLAUDE_CONFIG_DIR", str(tmp_path))
    conversation(tmp_path, "today").says()
    old = conversation(tmp_path, "old", ago=3 * 86400).says()
    os.utime(old.path, (time.time() - 3 * 86400,) * 2)
    assert verdicts().keys() == {"run-today"}
    assert verdicts("--since", "7d").keys() == {"run-today", "run-old"}


def test_a_live_process_at_a_permission_prompt_needs_you(home):
    conversation(home / ".claude", "live").opens("Bash", command="make")
    write_status(home / ".claude", "live", os.getpid(), "waiting", waitingFor="permission prompt")
    shown = flowing(headway("check").stdout)
    assert "needs you claude in shop on main" in shown
    assert "Shop task It waits for you (permission prompt: Bash)." in shown
    assert f"pid {os.getpid()} · claude --resume live" in shown


def test_a_live_idle_conversation_is_your_turn_however_old(home):
    conversation(home / ".claude", "live", ago=3 * 86400).says()
    write_status(home / ".claude", "live", os.getpid(), "idle")
    result = headway("check")
    assert (result.exit_code, result.stdout.splitlines()[0]) == (0, "Your turn (1)")


def test_a_busy_status_with_a_dead_process_is_unreachable(home):
    with subprocess.Popen([sys.executable, "-c", ""]) as process:
        process.wait()
    conversation(home / ".claude", "dead").opens("Bash", command="make")
    write_status(home / ".claude", "dead", process.pid, "busy")
    assert verdicts() == {"run-dead": "unreachable/contact_failed"}
    assert f"pid {process.pid} (gone)" in headway("check").stdout


def test_a_process_number_that_was_used_again_is_not_the_agent(home):
    conversation(home / ".claude", "dead").opens("Bash", command="make")
    write_status(
        home / ".claude", "dead", os.getpid(), "busy", startedAt=datetime(2020, 1, 1, tzinfo=UTC).timestamp() * 1000
    )
    assert verdicts() == {"run-dead": "unreachable/contact_failed"}


def test_the_real_program_prints_to_a_terminal_that_knows_only_ascii():
    command = [sys.executable, "-m", "headway", "check", "-", "--now", "last"]
    ascii_only = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run(command, input=LOOP.read_bytes(), capture_output=True, env=ascii_only)
    assert (done.returncode, done.stderr) == (1, b"")
    assert b"migrator in billing" in done.stdout
