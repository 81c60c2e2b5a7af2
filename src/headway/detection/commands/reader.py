"""Turn a command's steps into actions."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import cache

from headway.detection.commands.action import Action
from headway.detection.commands.edits import read_edit
from headway.detection.commands.git import read_git, read_hook_tests, split_git
from headway.detection.commands.paths import is_temporary, path_kind, resolve
from headway.detection.commands.runner_output import Report, find_reports
from headway.detection.commands.steps import Step, trace
from headway.detection.commands.syntax import TEMPORARY_FOLDER, parse
from headway.detection.commands.test_commands import TestCommand, find_test_command
from headway.detection.commands.test_results import read_result
from headway.detection.commands.wrappers import split_options

_MAX_COMMAND = 500_000
_MAX_OUTPUT = 200_000
_MAX_TESTS = 24
_DECLINED = (
    r"\s*(?:<tool_use_error>|The user doesn't want to|Permission (?:for this|to use)|\[Request interrupted|"
    r"(?:Error: )?(?:PreToolUse|Hook PreToolUse|Claude requested permissions|This command requires approval)|"
    r"exec_command failed|exec command rejected|failed to parse function arg|Working directory .* was deleted)"
)
_CUT_SHORT = r"(?im)^(?:command timed out|aborted by user|\[Request interrupted)"
_SIGNALLED = (124, 130, 137, 143, 144, -1)
_CHORES = ("lint", "fmt", "format", "build", "type")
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
    has_ended = not (is_running or exit_code in _SIGNALLED or (not ok and re.search(_CUT_SHORT, output)))
    steps = trace(parse(command[:_MAX_COMMAND]), cwd, output, ok if has_ended else None)
    tests = dict([(step, test) for step in steps if (test := find_test_command(step))][-_MAX_TESTS:])
    may_read_hook = all(test.kind == "maybe" for test in tests.values()) and not any(map(_shows_logs, steps))
    actions: list[Action] = []
    fixtures = _new_repositories(steps, cwd)
    reports_in = cache(find_reports)  # Several steps may share one part of the output.
    stashed_at: int | None = None
    hook_span: tuple[int, int] | None = None
    for step in steps:
        text = output[slice(*step.span)]
        if edit := read_edit(step, text, cwd):
            actions.append(edit)
        if step in tests:
            is_experiment = tests[step].kind == "script" and path_kind(step.folder or ".", cwd) == "scratch"
            if is_experiment or f"{step.folder}/".startswith(fixtures):
                continue
            actions += _read_test(step, steps, tests, text, reports_in(text), has_ended)
        elif action := read_git(step, text):
            if f"{action.folder}/".startswith(fixtures):
                continue
            if may_read_hook and step.span != hook_span:
                hook_span = step.span
                actions += filter(None, [read_hook_tests(action, text, reports_in(text))])
            is_doubtful = (is_running and action.result == "failed") or _is_in_temporary(action, cwd, output)
            actions.append(action._replace(result="unclear") if is_doubtful else action)
        elif step.name == "git" and (git := split_git(step))[0] == "stash":
            verb = "".join(git[1][:1])
            if verb in ("pop", "apply") and stashed_at is not None:
                # Those tests ran without the run's changes.
                actions[stashed_at:] = [action for action in actions[stashed_at:] if action.kind != "test"]
            if verb not in ("list", "show"):
                stashed_at = None if verb in ("pop", "apply", "drop") else len(actions)
    return [action._replace(folder=None) if "$" in (action.folder or "") else action for action in actions]


def _shows_logs(step: Step) -> bool:
    """Say whether a step may print the reports of tests that ran elsewhere."""
    is_log = step.name in ("cat", "tail") and not (step.source or step.stdin or step.writes)
    return is_log or (step.name in _SHOW_LOGS and step.words[1:3] != ["pr", "create"])


def _new_repositories(steps: list[Step], cwd: str | None) -> tuple[str, ...]:
    """List the temporary folders in which the command creates a repository, each with a closing slash."""
    folders = [TEMPORARY_FOLDER]
    for verb, words, folder in (split_git(step) for step in steps if step.name == "git"):
        if verb == "init":
            folders.append(resolve("".join(split_options(words, ("-b",))[1][:1]), folder))
    return tuple(f"{folder}/" for folder in folders if is_temporary(folder) and folder != cwd)


def _plain_text(output: str) -> str:
    """Return the output's start and end without colours, with a line break on either side."""
    if len(output) > _MAX_OUTPUT:
        output = output[: _MAX_OUTPUT // 2] + "\n" + output[-_MAX_OUTPUT // 2 :]
    if "\x1b" in output:
        output = re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", output)
    return "\n" + re.sub(r"^Exit code \d+", "", output).replace("\r\n", "\n").replace("\r", "\n") + "\n"


def _read_test(
    step: Step, steps: list[Step], tests: dict[Step, TestCommand], output: str, reports: list[Report], has_ended: bool
) -> list[Action]:
    test = tests[step]
    beside = [tests[other] for other in tests if other is not step and other.span == step.span]
    others = [other for other in beside if other.kind != "maybe"]
    if test.kind == "maybe" and (others or any(map(_shows_logs, () if step.writes else steps))):
        return []
    if test.kind == "maybe" and beside and test.runner.startswith(_CHORES):
        return []
    if step.writes and not step.filters:
        # Output that is saved and then shown has passed through whatever shows it.
        log = step.writes[-1].rpartition("/")[2]
        for later in steps[steps.index(step) + 1 :]:
            if not step.filters and later.name != "rm" and any(word.endswith(log) for word in later.words[1:]):
                step.filters = [later, *later.filters]
    result = read_result(test, step, output, reports, others, has_ended)
    return [Action("test", result, test.folder, runner=test.runner, scope=test.scope)] if result else []


def _is_in_temporary(action: Action, cwd: str | None, output: str) -> bool:
    """Say whether a commit or push stayed in a temporary folder, which may be a fixture or a real work tree."""
    return path_kind(action.folder or ".", cwd) == "scratch" and not re.search(r"\nTo (?!file:)\S{1,200}:", output)
