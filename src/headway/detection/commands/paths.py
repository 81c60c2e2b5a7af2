"""Tell code from documentation and scratch files, and list the files that a patch changes."""

# ruff: noqa: SIM905 (a list of words takes a line for each)

from __future__ import annotations

import posixpath
import re

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

_TEMPORARY = r"(?:/private)?/(?:tmp|var/tmp|var/folders|dev|proc|run/user)(?:/|$)|.*/AppData/Local/Temp/"
_AGENT_FILES = (
    r"(?:^|/)\.(?:claude|codex|cursor|gemini|copilot|openclaw)/(?:plans|projects|todos|tasks|memory|memories)/"
)
_GENERATED_FOLDERS = frozenset(
    ".git node_modules __pycache__ .pytest_cache .mypy_cache .ruff_cache .cache .gocache .venv .tox .next .turbo "
    ".gradle .tmp htmlcov".split()
)
# These name build output only at the top of the workspace: deeper down they are often packages.
_TOP_FOLDERS = frozenset({"tmp", "temp", "scratch", "dist", "target", "coverage", "venv"})
_SCRATCH_ENDS = (".log", ".tmp", ".bak", ".orig", ".rej", ".pid", ".pyc", ".out", ".prof", ".swp", ".ds_store", "~")
_PROSE_ENDS = (".md", ".mdx", ".mdc", ".markdown", ".rst", ".adoc", ".asciidoc", ".org", ".txt", ".rdoc")
_PICTURE_ENDS = (".png", ".jpg", ".jpeg", ".gif", ".svg", ".webp", ".pdf", ".mp4", ".mmd", ".puml", ".drawio")
_PROSE_NAMES = frozenset({"readme", "license", "licence", "notice", "changelog", "authors", "copying", "todo"})
_DOC_FOLDERS = frozenset({"doc", "docs", "documentation", "notes", "screenshots", "evidence"})
_BUILD_TEXTS = ("requirements", "constraints", "cmakelists", "conanfile")
_DATA_FOLDERS = frozenset({"requirements", "testdata", "fixtures", "__snapshots__"})


def path_kind(path: str, workspace: str | None) -> Literal["code", "docs", "scratch"]:
    """Say whether a file is part of the work, documentation or notes, or outside the work."""
    path, root = _normal(path), _normal(workspace).rstrip("/") if workspace else ""
    is_inside = bool(root) and f"{path}/".startswith(f"{root}/")
    if is_inside:
        path = path[len(root) + 1 :]
    elif is_temporary(path):
        return "scratch"
    parts = path.lower().split("/")
    name = parts[-1]
    if parts[0] in _TOP_FOLDERS or name.endswith(_SCRATCH_ENDS) or not _GENERATED_FOLDERS.isdisjoint(parts):
        return "scratch"
    if ("/." in path or path.startswith(".")) and re.search(_AGENT_FILES, path):
        return "scratch"
    if name.endswith(".txt") and (name.startswith(_BUILD_TEXTS) or name.endswith("requirements.txt")):
        return "code"
    if name.endswith(_PROSE_ENDS) or name in _PROSE_NAMES:
        return "docs" if _DATA_FOLDERS.isdisjoint(parts) else "code"
    return "docs" if name.endswith(_PICTURE_ENDS) and not _DOC_FOLDERS.isdisjoint(parts) else "code"


def _normal(path: str) -> str:
    path = posixpath.normpath(path.replace("\\", "/"))
    return path.removeprefix("/private") if path.startswith("/private/") else path  # macOS links /tmp and /var there.


def is_temporary(path: str) -> bool:
    """Say whether a path lies in one of the system's temporary folders."""
    return re.match(_TEMPORARY, path) is not None


def resolve(path: str, folder: str | None) -> str:
    """Return a path as seen from `folder`. It stays relative if the folder is unknown."""
    if folder and not path.startswith(("~", "$")) and path[1:3] not in (":/", ":\\"):
        path = posixpath.join(folder, path)
    return posixpath.normpath(path)


def patch_paths(patch: str) -> list[str]:
    """List the files that an `apply_patch` envelope or a unified diff changes."""
    if "*** Begin Patch" in patch or "\n+++ " not in patch:
        found = re.findall(r"(?m)^(?:\*\*\* (?:(?:Add|Update|Delete) File|Move to):|rename to) (.+)", patch)
    else:
        headers = re.findall(r"(?m)^--- ([^\t\r\n]++).*+\n\+\+\+ ([^\t\r\n]+)|^rename to (.+)", patch)
        found = [
            moved or re.sub(r"^[ab]/", "", (old if new == "/dev/null" else new).strip('"'))
            for old, new, moved in headers
        ]
    return list(dict.fromkeys(filter(None, map(str.strip, found))))
