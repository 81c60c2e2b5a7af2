"""Read whether a commit or a push succeeded, and whether its hooks ran tests."""

from __future__ import annotations

import re

from headway.detection.commands.action import Action
from headway.detection.commands.paths import resolve
from headway.detection.commands.runner_output import EMPTY, ERROR, GREEN, PART, RED, Report
from headway.detection.commands.steps import Step
from headway.detection.commands.wrappers import split_options

TYPE_CHECKING = False
if TYPE_CHECKING:
    from headway.detection.commands.action import Result

_MAY_COMMIT = frozenset({"merge", "cherry-pick", "revert", "rebase", "ci", "cm"})
_COMMITTED = r"(?m)^\[(detached HEAD|[^\s\]]+) (?:\([^)\n]{1,30}\) )?[0-9a-f]{7,40}\] "
_HOOK_FAILED = r"husky - [\w-]+ (?:script|hook) (?:failed|exited)|- hook id: |FAILED: git "
_NOT_COMMITTED = (
    rf"(?m)^(?:{_HOOK_FAILED}|nothing (?:added )?to commit|no changes added to commit|Aborting commit|"
    r"fatal: (?:Unable to create|not a git|cannot lock|failed to write commit|pathspec|unable to auto-detect)|"
    r"error: (?:pathspec|gpg failed|Committing is not)|Author identity unknown|ok \(nothing to commit)"
)
_PUSHED = r"(?m)^[ +*]{0,3}(?:[0-9a-f]{7,40}\.{2,3}[0-9a-f]{7,40}|\[new (?:branch|tag|reference)\]) +\S+ +-> (\S+)"
_NOT_PUSHED = (
    r"(?m)^(?: ?! \[(?:remote )?rejected\]|error: (?:failed to push|src refspec)|fatal: |hint: Updates were rejected|"
    r"husky - pre-push|FAILED: git push|Please make sure you have the correct|and the repository exists)"
)


def split_git(step: Step) -> tuple[str, list[str], str | None]:
    """Return a git command's subcommand, its arguments and its folder."""
    words, folder, at = step.words, step.folder, 1
    while at < min(len(words) - 1, 40) and words[at].startswith("-"):
        if words[at] == "-C":
            folder = resolve(words[at + 1], folder)
        at += 2 if words[at] in ("-C", "-c", "--git-dir", "--work-tree") else 1
    return "".join(words[at : at + 1]), words[at + 1 :], folder


def read_git(step: Step, output: str) -> Action | None:
    """Return the commit or push that a step made or attempted."""
    if step.name != "git":
        if step.name == "jj" and step.words[1:3] == ["git", "push"]:
            return Action("push", _by_status(step), step.folder)
        if step.name == "jj" and step.words[1:2] == ["commit"]:
            return Action("commit", _by_status(step), step.folder)
        is_tool = step.name == "gt" or "commit" in step.name.replace("pre-commit", "")
        return _shown_commit(output, step.folder) if is_tool else None
    verb, words, folder = split_git(step)
    flags = dict(split_options(words, ("-m", "-am", "--message", "-F", "-o"))[0])
    if not flags.keys().isdisjoint(("--dry-run", "--help", "-h")):
        return None
    if verb in _MAY_COMMIT:
        if verb == "merge" and "\nMerge made by " in output:
            return Action("commit", "passed", folder)
        return _shown_commit(output, folder)
    if verb == "commit":
        if commit := _shown_commit(output, folder):
            return commit
        is_quiet = not flags.keys().isdisjoint(("-q", "--quiet", "-qm", "-qam", "-aqm"))
        return Action("commit", _commit_result(step, output, is_quiet), folder)
    if verb == "push" and flags.keys().isdisjoint(("-n", "-d", "--delete")) and not (words and words[-1][:1] == ":"):
        return Action("push", _push_result(step, output), folder)
    return None


def read_hook_tests(action: Action, output: str, reports: list[Report]) -> Action | None:
    """Return the test run that a commit's or a push's hook made."""
    reports = [report for report in reports if report[1] not in (EMPTY, ERROR)]
    if not reports:
        return None
    seen = {meaning for _, meaning in reports}
    is_green = GREEN in seen or (PART in seen and "<persisted-output>" not in output) or action.result == "passed"
    result: Result = "failed" if RED in seen else "passed" if is_green else "unclear"
    return Action("test", result, action.folder, runner=next((name for name, _ in reports if name), ""), scope="hook")


def _shown_commit(output: str, folder: str | None) -> Action | None:
    branches = re.findall(_COMMITTED, output)
    if not branches:
        return None
    return Action("commit", "passed", folder, branch=None if " " in branches[-1] else branches[-1])


def _by_status(step: Step) -> Result:
    return "unclear" if step.ok is None else "passed" if step.ok else "failed"


def _commit_result(step: Step, output: str, is_quiet: bool) -> Result:
    if step.ok and "rtk" not in step.wrappers:
        return "passed"
    if refusal := re.search(_NOT_COMMITTED, output):
        # After a quiet commit, these words are as likely to come from `git status`.
        is_status = refusal[0].startswith("no") and (is_quiet or step.writes) and step.ok is None
        return "unclear" if is_status else "failed"
    if step.ok is None and _shows_subject(step, output):
        return "passed"
    if step.ok is None and is_quiet and step.has_run and not output.strip() and not step.writes:
        return "passed"  # Git and its hooks explain a refusal.
    return _by_status(step)


def _shows_subject(step: Step, output: str) -> bool:
    """Say whether a later `git log --oneline` lists the commit, or `tail` kept the end of its summary."""
    if step.filters and re.search(r"(?m)^ ?(?:\d+ files? changed, |(?:create|delete) mode \d{6} )", output):
        return True
    options, _ = split_options(step.words, ("-m", "-am", "-qm", "-qam", "--message"))
    message = next((value for option, value in options if option.endswith(("m", "message")) and value), step.stdin)
    subject = message.strip().partition("\n")[0][:200]
    before = (line.partition(subject)[0] for line in output.split("\n") if subject and subject in line)
    return any(re.fullmatch(r"[0-9a-f]{7,40} (?:\(.{1,200}\) )?", text) for text in before)


def _push_result(step: Step, output: str) -> Result:
    if step.ok and "rtk" not in step.wrappers:
        return "passed"
    # A fetch prints the same lines, but after "From" and for remote-tracking branches.
    is_fetch = "\nFrom " in output and "\nTo " not in output
    targets = [] if is_fetch else re.findall(_PUSHED, output)
    is_updated = any(not target.startswith(("origin/", "upstream/")) for target in targets)
    if step.ok is not False and (is_updated or "\nEverything up-to-date" in output):
        return "passed"
    if re.search(_NOT_PUSHED, output):
        return "failed"
    is_tracked = step.filters and re.search(r"(?m)^[Bb]ranch '\S+' set up to track", output)
    return "passed" if is_tracked else _by_status(step)
