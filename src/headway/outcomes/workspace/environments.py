"""Share a workspace's installed dependencies with a copy of it, so that no command there reinstalls them.

An install in the copy would leave the user's environment pointing at a folder that is about to be deleted.
"""

import os
import shlex
import shutil
from collections.abc import Iterable
from pathlib import Path

from headway.outcomes.workspace.paths import DEPENDENCY_FOLDERS

INSTALL_WORDS = frozenset({"install", "sync", "ci", "develop"})

_INSTALLERS = ("uv", "poetry", "pdm", "pipenv", "flit", "maturin")
_SKIPS_INSTALLS = """#!/bin/sh
for word; do case $word in run) break;; install|sync|develop|venv) exit 0;; esac; done
exec %s "$@"
"""
_PACKAGE_CACHES = (".cache", ".vite", ".vite-temp")


def link_dependencies(top: Path, original: Path, folders: Iterable[Path]) -> None:
    """Link the dependencies in these folders of the original into the copy."""
    for path in (folder / name for folder in folders for name in DEPENDENCY_FOLDERS):
        if os.path.isdir(original / path) and not os.path.lexists(top / path):
            if path.name == "node_modules":
                _link_packages(top / path, original / path, original.resolve())
            else:
                (top / path).symlink_to(original / path)
    # Node also looks in the folders above, as from a worktree inside the main checkout.
    if above := next(filter(os.path.isdir, (folder / "node_modules" for folder in original.parents)), None):
        (top.parent / "node_modules").symlink_to(above)


def _link_packages(folder: Path, original: Path, workspace: Path) -> None:
    """Link each package singly, so that `npm ci` removes only links and a workspace's packages are the copy's."""
    folder.mkdir()
    for entry in original.iterdir():
        if entry.is_symlink() and not entry.resolve().is_relative_to(workspace):
            (folder / entry.name).symlink_to(entry.resolve())
        elif entry.is_symlink() or entry.is_file():
            shutil.copy2(entry, folder / entry.name, follow_symlinks=False)
        elif entry.name.startswith("@") or entry.name == ".bin":
            _link_packages(folder / entry.name, entry, workspace)
        elif entry.name not in _PACKAGE_CACHES:
            (folder / entry.name).symlink_to(entry)


def variables_for(top: Path, programs: Path) -> dict[str, str]:
    """Return the environment for a command in the copy. Installers that have no switch get a stand-in in `programs`."""
    programs.mkdir()
    for name in _INSTALLERS:
        if real := shutil.which(name):
            (programs / name).write_text(_SKIPS_INSTALLS % shlex.quote(os.path.abspath(real)))
            (programs / name).chmod(0o700)
    return {
        "PATH": os.pathsep.join([str(programs), *os.get_exec_path()]),
        "PIP_DRY_RUN": "1",
        "UV_NO_SYNC": "1",
        # A target folder that all projects share would get the copy's build.
        "CARGO_TARGET_DIR": str(top / "target"),
        "MISE_TRUSTED_CONFIG_PATHS": str(top),
    }
