"""Make a temporary copy of a workspace in another state, in which a check can run."""

import os
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from headway.outcomes import git
from headway.outcomes.context import CannotTellError, CheckContext, Copy, with_timeout
from headway.outcomes.workspace.environments import link_dependencies, variables_for
from headway.outcomes.workspace.paths import declares_dependencies, is_generated
from headway.outcomes.workspace.snapshot import EXECUTABLE, LINK, SUBMODULE, Snapshot, ignored_inputs, take_snapshot

TIMEOUT_S = 120.0
MAX_BYTES = 2 << 30
MAX_IGNORED_FILES, MAX_IGNORED_SIZE = 2000, 1 << 20
# Older than any stamp file, so that make sees no reason to install. Other restored files are new, so that it builds.
_LONG_AGO = (1e9, 1e9)


@contextmanager
def copy_of(
    files: git.Files, contents: Mapping[str, bytes], like: Snapshot, context: CheckContext
) -> Iterator[CheckContext]:
    """Yield the context for a check of these files. Dependencies are linked, and build outputs are left out."""
    with TemporaryDirectory(prefix="headway-copy-", ignore_cleanup_errors=True) as scratch:
        top = Path(os.path.realpath(scratch), like.top.name or "workspace")
        with_timeout(lambda limited: _fill(top, files, contents, like, limited), context, TIMEOUT_S)
        copy = Copy(like.top, top, variables_for(top, Path(scratch, ".headway-programs")))
        yield replace(context, folder=top / context.require_folder().relative_to(like.top), copy=copy)


def _fill(top: Path, files: git.Files, contents: Mapping[str, bytes], like: Snapshot, context: CheckContext) -> None:
    now = take_snapshot(context, like)
    context = replace(context, folder=now.top)
    current = now.over(git.files_of(now.head, context))
    restored = {path: entry for path, entry in files.items() if current.get(path) != entry}
    wanted = {entry.split()[2] for entry in restored.values() if entry not in contents}
    stored = git.blobs(wanted, context) if wanted and now.is_git else {}
    folders = {parent for path in map(Path, files) for parent in path.parents} | {Path()}
    for folder in folders:
        (top / folder).mkdir(parents=True, exist_ok=True)
    size = 0
    for path, entry in files.items():
        context.time_left()
        mode, _, id = entry.split()
        if mode == SUBMODULE:
            if path in restored and path in current:
                raise CannotTellError("a submodule is at another commit")
            (top / path).symlink_to(now.top / path)
        elif path in restored:
            _write(top / path, mode, contents.get(entry, stored.get(id)))
        else:
            # A sparse checkout lacks some of its files.
            with suppress(FileNotFoundError):
                if (size := size + (now.top / path).lstat().st_size) > MAX_BYTES:
                    raise CannotTellError("the workspace is too large to copy")
                shutil.copy2(now.top / path, top / path, follow_symlinks=False)
    link_dependencies(top, now.top, folders)
    if now.is_git:
        _add_ignored(top, context)


def _write(path: Path, mode: str, content: bytes | None) -> None:
    if content is None:
        raise CannotTellError("an earlier version of a file was too large to keep")
    if mode == LINK:
        path.symlink_to(os.fsdecode(content))
        return
    path.write_bytes(content)
    path.chmod(0o755 if mode == EXECUTABLE else 0o644)
    if declares_dependencies(path.name):
        os.utime(path, _LONG_AGO)


def _add_ignored(top: Path, context: CheckContext) -> None:
    """Copy the small ignored files from before the run, such as `.env`, and link virtual environments."""
    original = context.require_folder()
    for name in ignored_inputs(context):
        if os.path.lexists(top / name):
            continue
        with suppress(OSError):
            if (original / name / "pyvenv.cfg").exists():
                (top / name).symlink_to(original / name)
                continue
            for path in islice(_files_in(original / name), MAX_IGNORED_FILES):
                context.time_left()
                status, target = path.lstat(), top / path.relative_to(original)
                if status.st_ctime < context.began_at and status.st_size <= MAX_IGNORED_SIZE and path.is_file():
                    target.parent.mkdir(parents=True, exist_ok=True)
                    if not os.path.lexists(target):
                        shutil.copy2(path, target, follow_symlinks=False)


def _files_in(path: Path) -> Iterator[Path]:
    """Yield a file, or a folder's files apart from other repositories and by-products."""
    if not path.is_dir():
        yield path
    for folder, folders, names in os.walk(path):
        # CMake's build folder names the original's sources, and would build those.
        is_skipped = ".git" in names or ".git" in folders or "CMakeCache.txt" in names
        folders[:] = [] if is_skipped else [name for name in folders if not is_generated(f"-/{name}/-")]
        yield from () if is_skipped else (Path(folder, name) for name in names)
