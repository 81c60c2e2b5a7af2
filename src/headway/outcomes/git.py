"""Read an agent's git repository, without writing to it or running anything that its configuration names.

Git starts programs for a file-system monitor, hooks, content filters, signatures, submodules and missing objects.
Each of those is switched off here, and no command that shows a diff or reaches a remote is used.
"""

import os
import shutil
import subprocess
from collections.abc import Collection
from contextlib import suppress
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryFile
from threading import Semaphore
from typing import IO, NamedTuple

from msgspec.structs import replace

from headway.outcomes.context import CannotTellError, CheckContext, acquired
from headway.outcomes.process import Exit, execute

MAX_OUTPUT = 256 << 20
AT_ONCE = 8

_SAFE_SETTINGS = ("core.fsmonitor=", f"core.hooksPath={os.devnull}", "log.showSignature=false", "color.ui=false")
_ENVIRONMENT = {
    "GIT_ALLOW_PROTOCOL": "none",
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_NO_REPLACE_OBJECTS": "1",
    # Otherwise `status` takes the index's lock, and the agent's own commit fails.
    "GIT_OPTIONAL_LOCKS": "0",
    "HEADWAY_NOTHING": "",
    "LC_ALL": "C",
}
_SLOTS = Semaphore(AT_ONCE)
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10}

Files = dict[str, str]
"""By path, each file's mode and object id, such as "100644 blob 3b18e5..."."""


class Status(NamedTuple):
    """How a work tree differs from its commit. Paths are relative to its top."""

    head: str | None
    changed: list[str]
    untracked: list[str]


def run(context: CheckContext, *arguments: str, may_fail: bool = False, stdin: IO[bytes] | None = None) -> Exit:
    if not (program := shutil.which("git")):
        raise CannotTellError("git is not installed", "missing_program")
    environment = {name: value for name, value in os.environ.items() if not name.startswith("GIT_")} | _ENVIRONMENT
    settings = [word for setting in _SAFE_SETTINGS for word in ("-c", setting)]
    argv = [program, "--no-pager", "-C", str(context.require_folder()), *settings, *arguments]
    with acquired(_SLOTS, context):
        ended = execute(
            argv, context, environment=environment, stdin=stdin or subprocess.DEVNULL, max_output=MAX_OUTPUT
        )
    if b"not a git repository" in ended.stderr:
        raise CannotTellError("its folder is not in a git repository")
    if b"dubious ownership" in ended.stderr:
        raise CannotTellError("the repository belongs to another user, and git's `safe.directory` does not list it")
    if ended.is_cut:
        raise CannotTellError("git's output was too long")
    if ended.code and not (may_fail and ended.code == 1):
        raise CannotTellError(f"git exited with {ended.code}")
    return ended


def records(context: CheckContext, *arguments: str, may_fail: bool = False) -> list[str]:
    """Return the output of a command that ends each record with NUL."""
    return os.fsdecode(run(context, *arguments, may_fail=may_fail).stdout).split("\0")[:-1]


def path(context: CheckContext, *arguments: str) -> Path:
    return context.require_folder() / os.fsdecode(run(context, "rev-parse", *arguments).stdout.removesuffix(b"\n"))


def head_tree(context: CheckContext) -> str | None:
    """Return the hash of HEAD's tree, which an empty or reworded commit does not change."""
    return run(context, "rev-parse", "--quiet", "--verify", "HEAD^{tree}", may_fail=True).last_line or None


def status(context: CheckContext) -> Status:
    keys = records(context, "config", "--null", "--name-only", "--get-regexp", r"^filter\.", may_fail=True)
    # Unlike `-c`, this form takes a name with `=` in it.
    no_filters = [f"--config-env={key}=HEADWAY_NOTHING" for key in keys]
    flags = ["--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames"]
    flags += ["--untracked-files=all", "--ignore-submodules=dirty"]
    head, changed, untracked = None, [], []
    for record in records(context, *no_filters, "status", *flags):
        if record[0] == "?":
            untracked.append(record[2:])
        elif fields := _FIELDS_BEFORE_PATH.get(record[0]):
            changed.append(record.split(" ", fields)[-1])
        elif record.startswith("# branch.oid ") and not record.endswith("(initial)"):
            head = record.split()[-1]
    return Status(head, changed, untracked)


def uncommitted(context: CheckContext) -> list[str]:
    """Return the changed and untracked files, relative to the top of the work tree."""
    _, changed, untracked = status(context)
    return sorted({*changed, *untracked})


def files_of(commit: str | None, context: CheckContext) -> Files:
    listed = records(context, "ls-tree", "-r", "-z", "--full-tree", commit) if commit else []
    return {name: entry for entry, _, name in (record.partition("\t") for record in listed)}


def tracked_paths(context: CheckContext) -> list[str]:
    """Return the files below the folder that the index or one of the last two commits has."""
    return records(context, "ls-files", "-z") + [
        name
        for commit in run(context, "rev-list", "--max-count=2", "--ignore-missing", "HEAD", "--").text.split()
        for name in records(context, "ls-tree", "-r", "-z", "--name-only", commit)
    ]


def blobs(ids: Collection[str], context: CheckContext) -> dict[str, bytes]:
    """Return the content of those of the objects that the repository has."""
    with TemporaryFile() as wanted:
        wanted.write("".join(f"{id}\n" for id in ids).encode())
        wanted.seek(0)
        output = BytesIO(run(context, "cat-file", "--batch", stdin=wanted).stdout)
    found = {}
    while header := output.readline().decode().split():
        if len(header) == 3:
            found[header[0]] = output.read(int(header[2]) + 1)[:-1]
    return found


def worktrees(top: Path, context: CheckContext) -> list[Path]:
    """Return all the work trees of the repository, if it has linked ones."""
    with suppress(CannotTellError):
        if (top / ".git").is_file() or (top / ".git/worktrees").is_dir():
            entries = os.fsdecode(run(replace(context, folder=top), "worktree", "list", "--porcelain").stdout)
            listed = [entry.splitlines() for entry in entries.split("\n\n")]
            return [Path(lines[0].removeprefix("worktree ")) for lines in listed if lines and "bare" not in lines]
    return []
