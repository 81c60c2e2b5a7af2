import pytest

from tests.cli.command import headway, verdicts
from tests.wrapper.shell import spooled


def test_script_tells_its_story(work, data, monkeypatch):
    run = headway("emit", "start", "--agent", "backup", "--window", "1h").stdout.strip()
    monkeypatch.setenv("HEADWAY_RUN", run)
    (work / "draft").write_text("MARKER")
    for arguments, verdict in [
        (["progress", "--file", "draft"], "working/progress"),
        (["progress", "--metric", "left", "--value", "-3", "--better", "lower"], "working/progress"),
        (["wait", "--on", "Ana María", "--type", "human", "--reason", "approval"], "waiting/needs_human"),
        (["wait-ended", "--on", "Ana María"], "working/progress"),
        (["wait_started", "--on", "ci", "--due", "10m"], "waiting/on_external"),
        (["wait_ended", "--on", "ci"], "working/progress"),
        (["done"], "unverified/no_check_declared"),
    ]:
        assert headway("emit", *arguments).exit_code == 0
        assert verdicts(data / "spool") == {run: verdict}
    assert "MARKER" not in repr(spooled(data))


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["done"], "no run was named"),
        (["done", "--run", ""], "is a shell variable unset?"),
        (["progres", "--run", "r"], "did you mean 'progress'?"),
        (["outcome_checked", "--run", "r"], "unknown kind"),
        (["progress", "--run", "r"], "needs --value or --file"),
        (["progress", "--run", "r", "--value", "nan"], "`value`"),
        (["progress", "--run", "r", "--value", "1", "--better", "up"], "`better`"),
        (["progress", "--run", "r", "--file", "absent"], "absent: No such file"),
        (["done", "--run", "r", "--value", "0"], "--value cannot be used with `done`"),
        (["wait", "--run", "r"], "pass --on"),
        (["wait", "--run", "r", "--on", "ci", "--due", "soon"], "not a duration"),
    ],
)
def test_bad_usage_sends_nothing(work, data, arguments, advice):
    result = headway("emit", *arguments)
    assert (result.exit_code, advice in result.stderr, spooled(data)) == (2, True, [])


def test_a_slip_in_the_tasks_name_is_pointed_out(work, data, monkeypatch):
    (work / "headway.toml").write_text('[[task]]\nname = "night"')
    monkeypatch.setenv("HEADWAY_CONFIG", str(work / "headway.toml"))
    assert "did you mean 'night'?" in headway("emit", "start", "--task", "Night").stderr
    assert headway("emit", "start", "--task", "night").stderr == ""
