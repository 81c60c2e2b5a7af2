import json
import shlex
import sys
from pathlib import Path

import pytest

from tests.cli.command import headway


def only_run():
    [run] = json.loads(headway("check", "--json").stdout)["runs"]
    return run


@pytest.mark.parametrize(
    ("options", "names"),
    [
        (["--task", "export", "--expect-command", "true"], ("export", "sh")),
        (["--task", "export", "--expect-command", "true", "--agent", "clerk"], ("clerk", None)),
        ([], ("sh", None)),
    ],
)
def test_a_wrapped_run_is_named_after_its_task_unless_it_is_given_a_name(work, options, names):
    headway("run", *options, "sh", "-c", "true")
    run = only_run()
    assert (run["agent"], run["command"]) == names


def test_a_task_that_matches_the_command_names_the_run_which_answers_to_both(work, config):
    config.write_text('[[task]]\nname = "export"\nmatch = { agent = "sh" }\nchecks = [{ type = "file", path = "out" }]')
    assert headway("run", "sh", "-c", "true").exit_code == 1
    for name in ("export", "sh"):
        assert headway("explain", name).stdout.startswith("export in work: false success")


def test_a_wrapped_run_takes_the_title_of_its_conversation(work, data):
    script = Path(__file__).with_name("claude.py")
    headway("run", "sh", "-c", shlex.join([sys.executable, str(script), "one", str(data)]))
    assert only_run()["title"] == "Write it."
