"""The state that one hook saves for the next hook of its session.

A payload alone says too little. A permission request does not name its call, a wake-up does not name the run that it
continues, and the end of a session carries the prompt id of `/exit`.

The attribute names of these classes are the keys of the saved JSON, which a session keeps across an upgrade.
"""

from headway.client import JsonObject


class CallState:
    """An open tool call: the fields of its `tool_finished` so far, and which hooks have seen it."""

    ok: bool | None = None
    elapsed_s: float | None = None
    output_hash: str | None = None
    failing_tests: int | None = None
    polling: bool | None = None
    reply: str | None = None
    reads: bool | None = None
    asked = False  # A permission request was matched to it.
    returned = False  # PostToolUse or PostToolUseFailure came.
    read = False  # PostToolBatch came, so the model has read the result.
    reported = False

    def __init__(self, tool: str, input_hash: str | None) -> None:
        self.tool, self.input_hash = tool, input_hash


class AgentState:
    """The lead agent in its current run, a subagent or a teammate."""

    def __init__(self, run: str) -> None:
        self.run = run
        self.in_turn = True
        self.owes_claim = False
        """It stopped with background tasks running. If nothing wakes it, that stop counts as its claim of done."""
        self.has_receipt = False
        """Its actions have been reported since its start. That is not so for a run that was under way at an upgrade."""
        self.did_work = False
        self.calls: dict[str, CallState] = {}
        self.waits: dict[str, str | None] = {}
        """Each open wait, with the id of the call or child that it is about."""
        self.launched: list[str] = []
        """The background tasks that it started in this run."""
        self.due_at: dict[str, float] = {}
        """When those that have a limit must have ended."""
        self.services: list[str] = []
        """Those that are not meant to end."""
        self.listed: list[str] = []
        """The tasks that its latest stop listed, other than teammates and earlier runs' tasks."""
        self.has_unfinished_work = False
        """As of its latest stop."""
        self.replies = 0
        """How many replies with calls have had their results."""
        self.turns = 0
        """How often it has stopped by itself, and not after a stop hook's feedback."""


class SessionState:
    def __init__(self) -> None:
        self.lead: AgentState | None = None
        self.children: dict[str, AgentState] = {}
        self.teammates: list[str] = []
        self.prompts: dict[str, str] = {}
        """The latest prompt ids, oldest first, each with its run."""
        self.has_queued_prompt = False
        self.earlier_tasks: list[str] = []
        """The background tasks of the runs before the lead's."""

    def agents(self) -> list[AgentState]:
        return [agent for agent in (self.lead, *self.children.values()) if agent]


def session_in(saved: JsonObject) -> SessionState:
    """Return the session that the saved fields describe, or a new one. They become its attributes, and so follow it."""
    session = SessionState()
    try:
        lead = saved["lead"] and _load_agent(saved["lead"])
        children = {id: _load_agent(child) for id, child in saved["children"].items()}
        saved.update(vars(session) | saved, lead=lead, children=children)
    except (TypeError, KeyError):
        saved.update(vars(session))
    session.__dict__ = saved
    return session


def _load_agent(fields: JsonObject) -> AgentState:
    agent = AgentState(fields["run"])
    vars(agent).update(fields, calls={})
    for id, call in fields["calls"].items():
        agent.calls[id] = CallState(call["tool"], call["input_hash"])
        vars(agent.calls[id]).update(call)
    return agent
