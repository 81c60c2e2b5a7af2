"""Claude Code: its transcripts, status files, telemetry and hooks."""

import os

RUNTIME = "claude-code"
HOOK_SOURCE = f"{RUNTIME}/hook"
RESUME = ("claude", "--resume")


def config_folder() -> str:
    """Return the folder of Claude Code's settings and logs. The hook calls this, so it avoids pathlib."""
    return os.path.expanduser(os.environ.get("CLAUDE_CONFIG_DIR") or "~/.claude")
