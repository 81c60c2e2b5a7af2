"""Codex: its rollouts, thread locks, telemetry and hooks."""

import os

RUNTIME = "codex"
HOOK_SOURCE = f"{RUNTIME}/hook"
ROLLOUT_SOURCE = f"{RUNTIME}/rollout"
RESUME = ("codex", "resume")
ARCHIVE = "archived_sessions"
LOCKS = "thread-writer-locks"
SUFFIXES = (".jsonl", ".jsonl.zst")


def home_folder() -> str:
    """Return the folder of Codex's settings and logs. The hook imports this module, so it avoids pathlib."""
    return os.path.expanduser(os.environ.get("CODEX_HOME") or "~/.codex")


def prompt_wait(call: str) -> str:
    """Return the name of a call's wait on a person. The hook and the reader share it, so that a prompt counts once."""
    return f"{call[:480]}:asks"
