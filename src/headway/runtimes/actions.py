"""Reduce what a tool call did to the fields of `acted` events. Paths and test names leave here only as keyed hashes.

The hook imports this module, so it needs only the standard library.
"""

import posixpath
import re

from headway.detection.commands import Action, path_kind
from headway.detection.fingerprint import Fingerprinter

_MAX_SUBJECTS = 1000
_RESULTS = {"passed": "passed", "failed": "failed", "unclear": "inconclusive"}
# A tool of a code host or a git server can commit or push without leaving a trace in the local repository.
_MAY_PUBLISH = (
    r"(?i)(?:^|_)(?:git_commit|git_push|push_files|create_commit|(?:create_or_update|create|update)_file|merge_pull)"
)


def edit_action(paths: "list[str]", cwd: str | None) -> Action:
    """Return the action of an edit tool that changed these files."""
    return Action("edit", "passed", cwd, tuple(posixpath.normpath(posixpath.join(cwd or "", path)) for path in paths))


def actions_of_other_tool(tool: str) -> list[Action]:
    """Return what a tool that Headway cannot read may have done, judging by its name."""
    return (
        [Action("commit", "unclear"), Action("push", "unclear")]
        if "_" in tool and re.search(_MAY_PUBLISH, tool)
        else []
    )


def event_fields(action: Action, workspace: str | None, fingerprints: Fingerprinter) -> list[dict[str, object]]:
    """Return the fields of the action's events. An edit has one for code and one for documentation."""
    subjects: dict[str, list[str]] = {}
    if action.kind == "test":
        # The same command runs other tests in another package of a monorepo.
        runner = f"{action.runner} in {action.folder}"
        subjects["test"] = [runner, action.scope] if action.scope else [runner]
    elif not action.paths:
        subjects[action.kind] = []
    for path in action.paths:
        if (kind := path_kind(path, workspace)) != "scratch":
            subjects.setdefault("edit" if kind == "code" else "edit_docs", []).append(path)
    return [
        {
            "action": name,
            "result": _RESULTS[action.result],
            "subjects": tuple(map(fingerprints.of_name, its[:_MAX_SUBJECTS])),
        }
        for name, its in subjects.items()
    ]
