"""Turn a command's steps into actions."""

from __future__ import annotations

import re
from collections.abc import Sequence

from headway.detection.commands.action import Action
from headway.detection.commands.edits import read_edit
from headway.detection.commands.git import read_git, read_hook_tests, split_git
from headway.detection.commands.paths import is_temporary, path_kind
from headway.detection.commands.steps import Step, trace
from headway.detection.commands.syntax import parse
from headway.detection.commands.test_commands import TestCommand, find_test_command
from headway.detection.commands.test_results import read_result

_MAX_COMMAND = 500_000
_MAX_OUTPUT = 200_000
_DECLINED = (
    r"\s*(?:<tool_use_error>|The user doesn't want to|Permission (?:for this|to use)|\[Request interrupted|"
    r"(?:Error: )?(?:PreToolUse|Hook PreToolUse|Claude requested permissions|This command requires approval)|"
    r"exec_command failed|exec command rejected|failed to parse function arg|Working directory .* was deleted)"
)
_CUT_SHORT = r"(?im)^(?:command timed out|aborted by user|\[Request interrupted)"
_SIGNALLED = (124, 130, 137, 143, 144, -1)
_SHOW_LOGS = frozenset({"gh", "glab", "curl", "codex", "claude", "tmux"})


def read_actions(
    command: str | Sequence[str], cwd: str | None, output: str, ok: bool | None, exit_code: int | None, is_running: bool
) -> list[Action]:
    if not ok and exit_code is None and re.match(_DECLINED, output[:500]):
        return []
    if not isinstance(command, str):
        command = " ".join("'" + word.replace("'", "'\\''") + "'" for word in command)
    output = _plain_text(output)
    ok = ok if exit_code is None else exit_code == 0
    is_cut_short = is_running or exit_code in _SIGNALLED or (not ok and bool(re.search(_CUT_SHORT, output)))
    steps = trace(parse(command[:_MAX_COMMAND]), cwd, output, None if is_cut_short else ok)
    tests = {step: test for step in steps if (test := find_test_command(step))}
    actions: list[Action] = []
    new_repositories: set[str | None] = set()
    stashed_at: int | None = None
    hooks_are_read = any(test.kind != "maybe" for test in tests.values()) or any(
        s.name in _SHOW_LOGS for s in steps if s.words[1:2] != ["pr"]
    )
    for step in steps:
        text = output[slice(*step.span)]
        if edit := read_edit(step, text, cwd):
            actions.append(edit)
        if test := tests.get(step):
            actions += _read_test(test, step, steps, tests, text, is_cut_short)
        elif action := read_git(step, text, is_running):
            if action.folder in new_repositories or "/mktemp" in (action.folder or ""):
                continue
            if not hooks_are_read and (hook := read_hook_tests(action, text)):
                actions.append(hook)
                hooks_are_read = True
            actions.append(_doubt_if_temporary(action, cwd, output))
        elif step.name == "git":
            verb, words, folder = split_git(step)
            if verb == "init" and folder and is_temporary(folder) and folder != cwd:
                new_repositories.add(folder)
            elif verb == "stash" and words[:1] not in (["pop"], ["apply"], ["list"], ["show"], ["drop"]):
                stashed_at = len(actions)
            elif verb == "stash" and words[0] in ("pop", "apply") and stashed_at is not None:
                # Those tests ran without the run's changes.
                actions[stashed_at:] = [action for action in actions[stashed_at:] if action.kind != "test"]
                stashed_at = None
    return [action._replace(folder=None) if "$" in (action.folder or "") else action for action in actions]


def _plain_text(output: str) -> str:
    """Return the output's start and end without colours, with a line break on either side."""
    if len(output) > _MAX_OUTPUT:
        output = output[: _MAX_OUTPUT // 2] + "\n" + output[-_MAX_OUTPUT // 2 :]
    if "\x1b" in output:
        output = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", output)
    return "\n" + re.sub(r"^Exit code \d+", "", output).replace("\r\n", "\n").replace("\r", "\n") + "\n"


def _read_test(
    test: TestCommand, step: Step, steps: list[Step], tests: dict[Step, TestCommand], output: str, is_cut_short: bool
) -> list[Action]:
    others = [other for other in tests if other is not step and other.span == step.span]
    is_shared = any(tests[other].kind != "maybe" for other in others)
    if test.kind == "maybe" and (is_shared or (others and not step.has_run)):
        return []
    if step.writes and not step.filters:
        # Output that is saved and then shown has passed through whatever shows it.
        later = steps[steps.index(step) + 1 :]
        log = step.writes[-1].rpartition("/")[2]
        if shower := next((s for s in later if any(word.endswith(log) for word in s.words[1:])), None):
            step.filters = [shower, *shower.filters]
    result = read_result(test, step, output, is_shared, is_cut_short)
    return [Action("test", result, test.folder, runner=test.runner, scope=test.scope)] if result else []


def _doubt_if_temporary(action: Action, cwd: str | None, output: str) -> Action:
    """Doubt work in a temporary folder, which may be a fixture or a real work tree, unless it reached a server."""
    if (
        action.folder
        and path_kind(action.folder, cwd) == "scratch"
        and not re.search(r"\nTo (?!file:)\S{1,200}:", output)
    ):
        return action._replace(result="unclear")
    return action
