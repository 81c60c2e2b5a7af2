import subprocess
import sys
import time
from queue import Queue

import psutil
import pytest
from msgspec.structs import replace

from headway.config.checks import CommandCheck, FileCheck, JudgmentCheck
from headway.model.events import ClaimedDone
from headway.outcomes.check_runner import CheckRunner, result_event
from headway.outcomes.checks.run import COMMANDS_AT_ONCE, attempt
from headway.outcomes.context import CheckContext
from tests.outcomes.world import until_exists
from tests.wrapper.shell import HEADWAY

CLAIM = ClaimedDone(id="claim", run="r", operation="r", source="agent", observed_at=1)


@pytest.fixture
def context(tmp_path):
    return CheckContext(folder=tmp_path, began_at=time.time() - 60)


@pytest.mark.parametrize(
    ("command", "result"),
    [
        ({"argv": ("test", "-f", "a b; c")}, "passed"),
        ({"argv": ("false",)}, "failed"),
        ({"argv": ("no-such-program",)}, "inconclusive"),
        ({"argv": ("./a b; c",)}, "inconclusive"),
        ({"shell": "no-such-program"}, "inconclusive"),
        ({"shell": "kill -9 $$"}, "inconclusive"),
        ({"shell": "cat"}, "passed"),
        ({"shell": "false | tail -1"}, "failed"),
        ({"shell": "false | tail -1 && echo next"}, "failed"),
        ({"shell": "(cd . && false | tail -1)"}, "failed"),
        ({"shell": "set -eu; for i in 1; do false | cat; done"}, "failed"),
        ({"shell": "false | yes | head -1"}, "failed"),
        ({"shell": "no-such-program | tail -1"}, "inconclusive"),
        ({"shell": "yes | head -1"}, "passed"),
        ({"shell": "yes | head -1 && false"}, "failed"),
        ({"shell": "! yes | grep -q y"}, "failed"),
        ({"shell": f"{sys.executable} -Sc 'while 1: print()' | head -1"}, "passed"),
        ({"shell": "test $(grep x /dev/null | wc -l) = 0"}, "passed"),
        ({"shell": "! grep x /dev/null | grep -v y"}, "passed"),
        ({"shell": "{ false || true; } | cat; test '|' = \"|\""}, "passed"),
        ({"shell": "echo 'OSError: [Errno 98] Address already in use'; exit 1"}, "inconclusive"),
        ({"shell": "echo 12 passed >&2", "contains": ("passed",)}, "passed"),
        ({"shell": "echo no tests ran", "contains": ("passed",)}, "failed"),
        ({"shell": "echo passed; head -c 5000000 /dev/zero", "contains": ("passed",)}, "inconclusive"),
    ],
)
def test_command(context, command, result):
    (context.folder / "a b; c").touch()
    assert attempt(CommandCheck(**command), context).result == result


DETACHED = "setsid sleep 60" if sys.platform == "linux" else "sleep 60"


@pytest.mark.parametrize("child", ["sleep 60", DETACHED])
@pytest.mark.parametrize(("rest", "result"), [("wait", "inconclusive"), ("sleep 0.1", "passed")])
def test_nothing_outlives_a_check(context, child, rest, result):
    check = CommandCheck(shell=f"{child} & echo $! > pid; {rest}", timeout=1.5 if rest == "wait" else 30)
    assert attempt(check, context).result == result
    assert_ends(context.folder / "pid")


def test_nothing_outlives_headway_being_killed(tmp_path):
    line = f"{DETACHED} & echo $! > new; mv new pid; wait"
    with subprocess.Popen([*HEADWAY, "run", "--expect-command", line, "--", "true"], cwd=tmp_path) as wrapper:
        until_exists(tmp_path / "pid")
        wrapper.kill()
    assert_ends(tmp_path / "pid")


def test_only_a_few_commands_run_at_once(context):
    counts = "mkdir $$; set -- */; echo $# >> counts; sleep 0.1; rmdir $$"
    checks = [(CommandCheck(name=str(number), shell=counts), context) for number in range(3 * COMMANDS_AT_ONCE)]
    assert {result for _, result in results_of(checks)} == {"passed"}
    assert max(map(int, (context.folder / "counts").read_text().split())) <= COMMANDS_AT_ONCE


def assert_ends(pid_file):
    try:
        status = psutil.Process(int(pid_file.read_text())).status
        deadline = time.monotonic() + 5
        while status() != psutil.STATUS_ZOMBIE:
            assert time.monotonic() < deadline
    except psutil.NoSuchProcess:
        pass


def test_command_is_not_run_in_a_folder_that_only_the_agent_named(context):
    assert attempt(CommandCheck(shell="touch ran"), replace(context, allows_commands=False)).result == "inconclusive"
    assert not (context.folder / "ran").exists()


def results_of(checks):
    """Start a round, and yield each result as it is recorded."""
    calls, events = Queue(), []
    CheckRunner(events.extend, calls.put).start(CLAIM, checks)
    for _ in checks:
        calls.get(timeout=20)(2)
        yield events[-1].check, events[-1].result


def test_slow_check_delays_no_other(context):
    slow, quick = CommandCheck(name="slow", shell="sleep 60"), CommandCheck(name="quick", shell="true")
    results = results_of([(slow, context), (quick, context)])
    assert next(results) == ("quick", "passed")
    context.cancelled.set()
    assert next(results) == ("slow", "inconclusive")


def test_what_a_check_writes_is_not_the_agents_work(context):
    pairs = [(CommandCheck(shell="echo x > out"), context), (FileCheck(path="out"), context)]
    assert dict(results_of(pairs)) == {"command": "passed", "file": "failed"}


@pytest.mark.parametrize(
    ("shell", "result"),
    [
        ("""echo thinking; echo '{"result": "passed", "uncertainty": 0.2}'""", "passed"),
        ("""echo '{"result": "failed", "uncertainty": 0.1}'""", "failed"),
        ("""echo '{"result": "passed", "uncertainty": 0.6}'""", "inconclusive"),
        ("""echo '{"result": "passed"}'""", "inconclusive"),
        ("""echo '{"result": "passed", "uncertainty": 0}'; exit 1""", "inconclusive"),
        ("echo looks good to me", "inconclusive"),
    ],
)
def test_evaluator(context, shell, result):
    assert attempt(JudgmentCheck(rubric="style", shell=shell, max_uncertainty=0.5), context).result == result


def test_judgment_is_recorded_with_its_rubric_version_and_uncertainty(context):
    check = JudgmentCheck(rubric="style/2", shell="""echo '{"result": "passed", "uncertainty": 0.2}'""")
    event = result_event(check, attempt(check, context), CLAIM, at=2)
    assert (event.rubric, event.version, event.uncertainty) == ("style/2", check.hash, 0.2)
    assert event.depends_on == ("claim",)


def test_output_stays_out_of_evidence(context):
    check = CommandCheck(shell="echo MARKER; pwd; exit 3")
    finding = attempt(check, context)
    evidence = repr(result_event(check, finding, CLAIM, at=2)) + finding.detail
    assert "MARKER" in finding.output
    assert "MARKER" not in evidence
    assert str(context.folder) not in evidence
