"""Where Gemini CLI keeps a session's files, and which project they belong to.

tmp/<project>/.project_root
tmp/<project>/chats/session-<minute>-<first 8 characters of the session's id>.jsonl, or .json
tmp/<project>/chats/<session's id>/<subagent's id>.jsonl
"""

import re
from contextlib import suppress
from glob import escape
from pathlib import Path

CHATS = "chats"
SUFFIXES = (".json", ".jsonl")

_PLAIN_NAME = re.compile(r"[\w-]{1,200}", re.ASCII)


def session_files(chats: Path, session: str = "") -> list[Path]:
    """Return the main agents' files in a folder, of one session or of all."""
    return [path for path in chats.glob(f"session-*{escape(session[:8])}.json*") if path.suffix in SUFFIXES]


def subagent_files(chats: Path, session: str) -> list[Path]:
    return sorted((chats / session).glob("*.jsonl")) if _PLAIN_NAME.fullmatch(session) else []


def parent_session(path: Path) -> str | None:
    """Return the session whose folder holds a subagent's file."""
    folder = path.absolute().parent
    return folder.name if folder.parent.name == CHATS or session_files(folder.parent, folder.name) else None


def project_root(path: Path) -> str | None:
    """Return the folder of the project that a file in `chats` belongs to."""
    for folder in path.absolute().parents[:2]:
        if folder.name == CHATS and (marker := folder.with_name(".project_root")).is_file():
            with suppress(OSError, ValueError):
                return marker.read_text(encoding="utf-8-sig").strip() or None
    return None
