"""What one hook leaves for the next of its session: ids and fingerprints, never content.

A payload says too little by itself. A permission request does not name its call, a wake-up does not name the run
that it continues, and the end of a session carries the id of `/exit`.
"""

import fcntl
import json
import os
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

KEPT_S = 7 * 86400
_FOLDER = "hook-sessions"


class Agent:
    """The lead in its current run, a subagent or a teammate."""

    def __init__(self, run: str) -> None:
        self.run = run
        self.in_turn = True
        self.owes_claim = False
        """It stopped with background tasks. If it is never woken, that stop was its last word."""
        self.calls: dict[str, dict[str, Any]] = {}
        """By id, the fields of each call's `tool_finished` so far, and which hooks have reported on it."""
        self.waits: dict[str, str | None] = {}
        """Each open wait, with the call or the child that it is about."""
        self.launched: list[str] = []
        """The background tasks that it started in this run."""


class Session:
    def __init__(self) -> None:
        self.lead: Agent | None = None
        self.children: dict[str, Agent] = {}
        self.teammates: list[str] = []
        self.prompts: dict[str, str] = {}
        """The latest prompt ids, oldest first, each with its run."""
        self.has_queued_prompt = False


class Memory:
    """Holds a session's file locked: Claude Code runs several of its hooks at once."""

    def __init__(self, folder: str, session_id: str) -> None:
        os.makedirs(os.path.join(folder, _FOLDER), 0o700, exist_ok=True)
        self._path = os.path.join(folder, _FOLDER, session_id.encode().hex()[:200])

    def __enter__(self) -> Session:
        self._file = open(os.open(self._path, os.O_RDWR | os.O_CREAT, 0o600), "r+b")
        fcntl.flock(self._file, fcntl.LOCK_EX)
        self._session = _restored(self._file.read())
        return self._session

    def __exit__(self, *_: object) -> None:
        with self._file as file:
            file.seek(0)
            file.write(json.dumps(self._session, default=vars).encode())
            file.truncate()


def forget_old_sessions(folder: str) -> None:
    """A session's file outlasts its end, since it may be resumed."""
    with os.scandir(os.path.join(folder, _FOLDER)) as entries:
        for entry in entries:
            if entry.stat().st_mtime < time.time() - KEPT_S:
                os.unlink(entry.path)


def _restored(data: bytes) -> Session:
    session = Session()
    try:
        vars(session).update(fields := json.loads(data))
        session.lead = fields["lead"] and _agent(fields["lead"])
        session.children = {id: _agent(child) for id, child in fields["children"].items()}
    except (ValueError, TypeError, KeyError):
        return Session()
    return session


def _agent(fields: "dict[str, Any]") -> Agent:
    agent = Agent(fields["run"])
    vars(agent).update(fields)
    return agent
