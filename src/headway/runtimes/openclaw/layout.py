"""The files of an OpenClaw state folder."""

import os
from pathlib import Path

STATE_DATABASE = Path("state", "openclaw.sqlite")
AGENT_DATABASE = "openclaw-agent.sqlite"
CONFIGURATION = "openclaw.json"
INDEX = "sessions.json"


def absolute(path: Path) -> Path:
    """Make a path absolute without following links: an agent's folder may be a link, and its place names the agent."""
    return Path(os.path.abspath(path))


def agent_of(path: Path) -> str | None:
    """Return the agent that owns a file, if the file lies in its usual place."""
    parts = path.parts
    return parts[-3] if len(parts) > 4 and parts[-4] == "agents" and parts[-2] in ("agent", "sessions") else None


def agent_in(session_key: str | None) -> str | None:
    """Return the agent that a session's key, such as `agent:main:cron:7`, names."""
    kind, _, rest = (session_key or "").partition(":")
    return rest.partition(":")[0] or None if kind == "agent" else None


def is_transcript_name(name: str) -> bool:
    return name.endswith(".jsonl") and not name.endswith(".trajectory.jsonl") and ".checkpoint." not in name


def is_trajectory(record: object) -> bool:
    return isinstance(record, dict) and record.get("traceSchema") == "openclaw-trajectory"
