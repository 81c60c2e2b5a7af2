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
from headway.outcomes.workspace.paths import DEPENDENCY_FOLDERS, is_generated
from headway.outcomes.workspace.snapshot import EXECUTABLE, LINK, SUBMODULE, Snapshot, take_snapshot

TIMEOUT_S = 120.0
MAX_BYTES = 2 << 30
MAX_IGNORED_FILES, MAX_IGNORED_SIZE = 2000, 1 << 20
# Older than any stamp file, so that make does not install the copy into a shared environment.
_LONG_AGO = (1e9, 1e9)


@contextmanager
def copy_of(
    files: git.Files, contents: Mapping[str, bytes], like: Snapshot, context: CheckContext
) -> Iterator[CheckContext]:
    """Yield the context for a check of these files. Dependencies are linked, and build outputs are left out."""
    with TemporaryDirectory(prefix="headway-copy-", ignore_cleanup_errors=True) as scratch:
        top = Path(os.path.realpath(scratch), like.top.name or "workspace")
        with_timeout(lambda limited: _fill(top, files, contents, like, limited), context, TIMEOUT_S)
        yield replace(context, folder=top / context.require_folder().relative_to(like.top), copy=Copy(like.top, top))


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
            (top / path).symlink_to(now.top / path)
        elif path in restored:
            _write(top / path, mode, contents.get(entry, stored.get(id)))
        else:
            # A sparse checkout lacks some of its files.
            with suppress(FileNotFoundError):
                if (size := size + (now.top / path).lstat().st_size) > MAX_BYTES:
                    raise CannotTellError("the workspace is too large to copy")
                shutil.copy2(now.top / path, top / path, follow_symlinks=False)
    _link_dependencies(top, now.top, folders)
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
    os.utime(path, _LONG_AGO)


def _link_dependencies(top: Path, original: Path, folders: set[Path]) -> None:
    links = {top / folder / name: original / folder / name for folder in folders for name in DEPENDENCY_FOLDERS}
    # Node also looks in the folders above, as from a worktree inside the main checkout.
    above = (folder / "node_modules" for folder in original.parents)
    links[top.parent / "node_modules"] = next(filter(os.path.isdir, above), original / "node_modules")
    for link, target in links.items():
        if os.path.isdir(target) and not os.path.lexists(link):
            link.symlink_to(target)


def _add_ignored(top: Path, context: CheckContext) -> None:
    """Copy the small ignored files from before the run, such as `.env`, and link virtual environments."""
    original = context.require_folder()
    for name in git.records(context, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"):
        if os.path.lexists(top / name) or is_generated(f"{name}-" if name.endswith("/") else name):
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
        is_repository = ".git" in names or ".git" in folders
        folders[:] = [] if is_repository else [name for name in folders if not is_generated(f"-/{name}/-")]
        yield from () if is_repository else (Path(folder, name) for name in names)
