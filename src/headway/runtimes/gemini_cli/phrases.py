"""Tell what a message is from its words. A session file labels little: Gemini CLI's own messages pass as the user's."""

import re

from headway.model import events as ev
from headway.runtimes.builder import Ending

SESSION_CONTEXT = "<session_context>"
OTHER_CONTEXT = (
    "<hook_context>",
    "I ran the following shell command:\n",
    "Here is the user's editor context",
    "Here is a summary of changes in the user's editor context",
    "- **Workspace Directories:**",
    "User has manually exited Plan Mode.",
)
"""These begin messages that are added to the history, and ask for no reply."""
INVESTIGATOR_TASK = "Your task is to do a deep investigation of the codebase"
"""Early versions log this subagent as if it were the main agent, and never record its end."""
LOOP_WARNING = "System: Potential loop detected."
CONTINUATIONS = (
    LOOP_WARNING,
    "System: Please continue.",
    "[System: ",
    "Background execution update:",
    ev.RECOVERY_MARK,
)
"""These begin messages that make the model go on with its task."""
PLEASE_CONTINUE = "Please continue."
COMPRESSED = "Got it. Thanks for the additional context!"
HOOK_BLOCKED, HOOK_STOPPED = "Agent execution blocked:", "Agent execution stopped:"

_ENDINGS: list[tuple[tuple[str, ...], Ending, str]] = [
    (("Request cancelled.", "User cancelled the request."), ev.Cancelled, "interrupted"),
    ((HOOK_STOPPED,), ev.Cancelled, "stopped_by_hook"),
    (("[API Error",), ev.Failed, "api_error"),
    (("A potential loop was detected.",), ev.Failed, "loop_detected"),
    (("The session has reached the maximum number of turns",), ev.Failed, "max_turns"),
    (("Sending this message (",), ev.Failed, "context_full"),
    (("The model response was blocked",), ev.Failed, "response_blocked"),
    (("The model returned ", "Model response was truncated"), ev.Failed, "ended_without_a_reply"),
]
_WORKSPACE = re.compile(r"\*\*Workspace Directories:\*\*\n +- (.+)")


def ending_of(notice: str) -> tuple[Ending, str] | None:
    """Return how a turn ended and why, if a notice on the user's screen says so."""
    return next(((kind, reason) for starts, kind, reason in _ENDINGS if notice.startswith(starts)), None)


def workspace_in(session_context: str) -> str | None:
    return found[1] if (found := _WORKSPACE.search(session_context)) else None
