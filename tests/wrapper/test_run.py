import json
import os
import pty
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from headway.wrapper.child import Child
from tests.cli.command import headway, verdicts
from tests.live import until
from tests.outcomes.world import repository, web_server
from tests.wrapper import shell

EMIT = shlex.join([*shell.HEADWAY, "emit"])
COUNTS_SIGNALS = """
import os, select, signal, sys
got = []
for number in (signal.SIGINT, signal.SIGUSR1):
    signal.signal(number, lambda number, _: (got.append(number), os.write(1, b"got %d\\n" % number)))
os.write(1, b"ready\\n")
# A signal that lands just before a read would not be handled until the read ends.
while not select.select([0], [], [], 0.1)[0]:
    pass
sys.exit(10 + len(got))
"""


def run(*arguments):
    result = headway("run", *arguments)
    return result.exit_code, result.stderr


@pytest.mark.parametrize("was_there", [False, True])
def test_exit_code_0_with_no_new_file_is_a_false_success(work, was_there):
    if was_there:
        (work / "out.txt").write_text("yesterday")
    code, said = run("--expect-file", "out.txt", "--", "true")
    assert (code, said.split(":")[1]) == (1, " false success")
    assert ("has not changed during this run" if was_there else "does not exist") in said


def test_command_that_writes_the_file_is_verified_each_time(work, data):
    for _ in range(2):
        assert run("--quiet", "--expect-file", "out.txt", "--", "sh", "-c", "echo same > out.txt") == (0, "")
        os.utime(work / "out.txt", (1e9, 1e9))
    assert list(verdicts(*shell.spools(data)).values()) == ["verified/checks_passed"] * 2


@pytest.mark.parametrize(
    ("arguments", "code", "verdict"),
    [
        (["true"], 0, "unverified/no_check_declared"),
        (["--expect-command", "true", "sh", "-c", "exit 7"], 7, "failed/failed"),
        (["--expect-command", "true", "no-such-program"], 127, "failed/failed"),
        (["--expect-command", "true", "sh", "-c", "kill $$"], 143, "failed/failed"),
        (["--expect-command", "no-such-program", "true"], 1, "uncertain/check_pending"),
        (["--expect-command", "true", "--expect-command", "false", "true"], 1, "false_success/check_failed"),
    ],
)
def test_exit_code(work, data, arguments, code, verdict):
    assert run(*arguments)[0] == code
    assert list(verdicts(*shell.spools(data)).values()) == [verdict]


def test_url(work):
    with web_server() as web:
        assert run("--expect-url", f"{web.url}/post", "true")[0] == 1
        web.pages["/post"] = (200, "live")
        assert run("--expect-url", f"{web.url}/post", "true")[0] == 0


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["--task", "nigthly", "--expect-file", "out"], "did you mean 'nightly'?"),
        (["--task", "other"], "Define it in headway.toml"),
        (["--expect-file", ""], "is a shell variable unset?"),
        (["--expect-command", " "], "is a shell variable unset?"),
        (["--expect-url", "example.com"], "begins with http://"),
        (["--window", "soon"], "not a duration"),
        (["--task", "trees"], "does not fit the `folder`"),
    ],
)
def test_bad_usage_is_refused_before_the_command_starts(work, config, arguments, advice):
    config.write_text('[[task]]\nname = "nightly"\n[[task]]\nname = "trees"\nfolder = "trees/*"')
    code, said = run(*arguments, "--", "touch", "ran")
    assert (code, advice in said, (work / "ran").exists()) == (2, True, False)


def test_tasks_checks_and_probes_apply(work, data, config):
    repository(work)
    config.write_text(
        '[[task]]\nname = "fix"\nowner = "me"\nchecks = [{ type = "git", clean = true }]\n'
        'progress = [{ type = "git_commits", every = "50ms" }]'
    )
    assert run("--task", "fix", "true")[0] == 1
    commit = "echo more > work.txt; git -c user.name=T -c user.email=t@example.com commit -qam More"
    seen = f"""until grep -qs '"kind":"progress"' {data}/spool/*; do sleep 0.02; done"""
    assert run("--task", "fix", "timeout", "30", "sh", "-c", f"{commit}; {seen}")[0] == 0
    started = shell.spooled(data)[0]
    assert (started["task"], started["owner"], started["metrics"]) == ("fix", "me", ["git_commits"])


def test_failed_checks_output_is_shown_and_nothing_private_is_kept(work, data):
    private = work / "MARKER"
    _, said = run("--expect-file", private / "out", "--expect-command", "echo MARKER-OUT; false", "true", "MARKER")
    assert "    | MARKER-OUT" in said
    assert "MARKER" not in repr(shell.spooled(data))


def test_data_folder_that_cannot_be_made_does_not_stop_the_job(work, data):
    data.write_text("in the way")
    assert run("--expect-file", "out", "sh", "-c", "echo x > out")[0] == 0


def test_input_output_and_arguments_pass_through(work):
    done = shell.headway(
        "run", "sh", "-c", 'cat; echo "$@"; echo oops >&2', "-", "--task", "a  b", cwd=work, input="in\n"
    )
    assert (done.stdout, done.stderr.splitlines()[0]) == ("in\n--task a  b\n", "oops")


def test_signals_are_passed_on(work):
    argv = [*shell.HEADWAY, "run", sys.executable, "-c", COUNTS_SIGNALS]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True) as wrapper:
        assert wrapper.stdout.readline() == b"ready\n"
        for number in (signal.SIGUSR1, signal.SIGINT):
            wrapper.send_signal(number)
            assert wrapper.stdout.readline() == b"got %d\n" % number
        wrapper.terminate()
        assert wrapper.wait(30) == 143


def test_ctrl_c_at_a_terminal_arrives_once(work):
    master, terminal = pty.openpty()
    takes_terminal = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    argv = [sys.executable, "-c", takes_terminal, *shell.HEADWAY, "run", sys.executable, "-c", COUNTS_SIGNALS]
    with subprocess.Popen(argv, stdin=terminal) as wrapper, open(master, "r+b", buffering=0) as keyboard:
        os.close(terminal)
        assert keyboard.readline().strip() == b"ready"
        keyboard.write(b"\x03")
        assert b"got 2" in keyboard.readline()
        wrapper.send_signal(signal.SIGUSR1)
        assert b"got %d" % signal.SIGUSR1 in keyboard.readline()
        keyboard.write(b"\n")
        assert wrapper.wait(30) == 12


def test_a_signal_that_lands_on_another_thread_is_passed_on(work):
    def take_signal():
        until((work / "begun").exists)
        signal.raise_signal(signal.SIGUSR1)

    child = Child()
    with child.passing_signals(), ThreadPoolExecutor(1) as pool:
        pool.submit(take_signal)
        assert child.run(["sh", "-c", "touch begun; exec sleep 10"], os.environ) == -signal.SIGUSR1


def test_signal_during_the_checks_calls_them_off(work, data):
    argv = [*shell.HEADWAY, "run", "--expect-command", "touch begun; sleep 60", "true"]
    with subprocess.Popen(argv, stdin=subprocess.DEVNULL) as wrapper:
        until((work / "begun").exists)
        wrapper.terminate()
        assert wrapper.wait(30) == 143
    assert list(verdicts(*shell.spools(data)).values()) == ["uncertain/check_pending"]


def test_script_that_reports_a_failure_and_exits_with_0_is_not_verified(work, data):
    code, _ = run("--expect-command", "true", "sh", "-c", f"{EMIT} failed --reason refused")
    assert (code, list(verdicts(*shell.spools(data)).values())) == (1, ["failed/failed"])


@pytest.mark.parametrize(
    "forged", [{"kind": "outcome_checked", "check": "out.txt", "result": "passed"}, {"kind": "contract_bound"}]
)
@pytest.mark.parametrize("source", ["ci", "headway/emit"])
def test_command_cannot_verify_itself_through_the_wrappers_inbox(work, forged, source):
    event = json.dumps({"id": "c", "run": "%s", "source": source, "observed_at": time.time() + 30} | forged)
    code, said = run("--expect-file", "out.txt", "sh", "-c", f"""printf '{event}\\n' "$HEADWAY_RUN" >>$HEADWAY_INBOX""")
    assert (code, "false success" in said) == (1, True)


def test_rotating_the_old_report_is_not_writing_a_new_one(work):
    (work / "report-today.md").write_text("yesterday's")
    code, said = run("--expect-file", "report-*.md", "--", "mv", "report-today.md", "report-before.md")
    assert (code, "has not changed during this run" in said) == (1, True)
