import pytest

from headway.config.checks import FileCheck
from headway.config.schema import Match, Task
from headway.model.events import Started
from headway.outcomes.matching import allows_commands, folder_for, task_for


def run(**labels):
    return Started(id="s", run="r", operation="o", source="agent", observed_at=0, **labels)


@pytest.mark.parametrize(
    ("match", "labels", "fits"),
    [
        (Match(agent=("a",), project=("p",)), {"agent": "a", "project": "p"}, True),
        (Match(agent=("a",), project=("p",)), {"agent": "a"}, False),
        (Match(agent=("a", "b")), {"agent": "b"}, True),
        (Match(agent=("a",)), {"agent": "ab"}, False),
        (Match(project=("caf\u00e9",)), {"project": "cafe\u0301"}, True),
        (Match(job=("night*-*x",)), {"job": "nightly-a-box"}, True),
        (Match(job=("night*-*x",)), {"job": "nightly-a-boxes"}, False),
        (Match(agent=("w[1]?",)), {"agent": "w[1]?"}, True),
        (Match(agent=("a",)), {"task": "t"}, True),
        (Match(), {"agent": "a"}, False),
        (Match(agent=("a",)), {"agent": "a", "task": "t", "host": "local account 7"}, False),
    ],
)
def test_labels(match, labels, fits):
    assert bool(task_for([Task(name="t", match=match)], run(**labels), None)) == fits


def test_named_task_comes_before_the_first_match():
    tasks = [Task(name=name, match=Match(agent=("*",))) for name in ("first", "second")]
    assert task_for(tasks, run(agent="a"), None).name == "first"
    assert task_for(tasks, run(agent="a", task="second"), None).name == "second"


def test_a_guard_gives_way_to_a_later_task_that_promises_an_outcome():
    checks = (FileCheck(path="out"),)
    tasks = [
        Task(name="guard", match=Match(project=("p",)), checks=checks),
        Task(name="limits", match=Match(agent=("*",)), window=60),
        Task(name="notes", match=Match(agent=("writer", "claude")), checks=checks),
    ]
    applied = {agent: task_for(tasks, run(agent=agent, project="p"), None).name for agent in ("writer", "claude", "b")}
    assert applied == {"writer": "notes", "claude": "guard", "b": "guard"}


def test_helper_takes_the_limits_but_not_the_checks_unless_it_is_named():
    terms = {"window": 60, "checks": (FileCheck(path="out"),)}
    helper = run(agent="writer", project="p", parent="lead")
    broad = task_for([Task(name="t", match=Match(project=("p",)), **terms)], helper, None)
    assert (broad.window, broad.checks) == (60, ())
    assert task_for([Task(name="t", match=Match(agent=("writer",)), **terms)], helper, None).checks


def test_pattern_of_folders_gives_each_worktree_its_own(tmp_path):
    task = Task(name="t", folder=f"{tmp_path}/trees/*")
    assert task_for([task], run(), f"{tmp_path}/trees/a/src") == task
    assert folder_for(task, f"{tmp_path}/trees/a/src") == tmp_path / "trees/a"
    assert task_for([task], run(), f"{tmp_path}/trees") is None


def test_no_spelling_of_a_folder_leads_outside_the_pattern(tmp_path):
    (tmp_path / "trees").mkdir()
    (tmp_path / "trees/link").symlink_to(tmp_path / "elsewhere")
    task = Task(name="t", folder=f"{tmp_path}/trees/*")
    for folder in (f"{tmp_path}/trees/..", f"{tmp_path}/trees/a/../../x", f"{tmp_path}/trees/link", "trees/a", None):
        assert folder_for(task, folder) is None


def test_commands_need_a_folder_or_project_that_the_operator_named():
    assert not allows_commands(Task(name="t", match=Match(agent=("a",))), run(agent="a", project="p"))
    assert allows_commands(Task(name="t", match=Match(project=("p",))), run(project="p"))
    assert not allows_commands(Task(name="t", match=Match(project=("p",))), run(task="t", project="other"))
