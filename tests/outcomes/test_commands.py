import time
from queue import Queue

import psutil
import pytest
from msgspec.structs import replace

from headway.config.checks import CommandCheck, FileCheck, JudgmentCheck
from headway.model.events import ClaimedDone
from headway.outcomes.check_runner import CheckRunner, result_event
from headway.outcomes.checks.run import attempt
from headway.outcomes.context import CheckContext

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
        ({"shell": "echo 12 passed >&2", "contains": ("passed",)}, "passed"),
        ({"shell": "echo no tests ran", "contains": ("passed",)}, "failed"),
        ({"shell": "echo passed; head -c 5000000 /dev/zero", "contains": ("passed",)}, "inconclusive"),
    ],
)
def test_command(context, command, result):
    (context.folder / "a b; c").touch()
    assert attempt(CommandCheck(**command), context).result == result


@pytest.mark.parametrize(("rest", "result"), [("wait", "inconclusive"), ("true", "passed")])
def test_nothing_outlives_a_check(context, rest, result):
    assert attempt(CommandCheck(shell=f"sleep 60 & echo $! > pid; {rest}", timeout=0.5), context).result == result
    try:
        status = psutil.Process(int((context.folder / "pid").read_text())).status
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
