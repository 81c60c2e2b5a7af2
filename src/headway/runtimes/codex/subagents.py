"""The subagents that one thread has started, and its waits on them."""

from headway.model.events import Instant
from headway.model.parsing import label
from headway.runtimes.builder import Call, RunBuilder, WaitFields
from headway.runtimes.codex import calls


class Subagents:
    """Each subagent is known by its thread."""

    def __init__(self) -> None:
        self.spawned: dict[str, str] = {}
        """The run that started each."""
        self.closed_at: dict[str, Instant] = {}
        """When each was last told to shut down."""
        self._working: dict[str, bool] = {}
        """Whether each has a task, for those whose activity the rollout reports in items."""

    def on_activity(self, run: RunBuilder, child: str, kind: object, *, is_item: bool) -> None:
        self.spawned.setdefault(child, run.id)
        if is_item:
            self._working[child] = kind not in ("completed", "interrupted")

    def on_result(self, run: RunBuilder, call: Call, output: object) -> None:
        if call.tool == "spawn_agent" and (child := label(calls.object_in(output).get("agent_id"))):
            self.spawned.setdefault(child, run.id)
            self._working.pop(child, None)
        elif call.tool == "close_agent":
            self.closed_at |= dict.fromkeys(calls.agents_named(call.arguments), run.now)

    def wait(self, run: RunBuilder, call: Call) -> None:
        """Wait on any of the subagents that the call names, or else on any that may still answer."""
        named = [name for name in calls.agents_named(call.arguments) if 0 < len(name) <= 64 and "/" not in name]
        own = [child for child, by in self.spawned.items() if by == run.id and child not in self.closed_at]
        steps = named or [child for child in own if child not in self._working]
        notes = [] if steps else [child for child, is_working in self._working.items() if is_working]
        for index, thread in enumerate(steps or notes):
            wait = WaitFields(wait=f"{call.id[:480]}:{index}", call=call.id, blocker=thread, blocker_type="agent")
            wait |= {"group": call.id, "quorum": 1}
            if notes:
                # As steps, these would change the ids of all that follow in rollouts that are already stored.
                wait |= {"note": True, "after": run.last}
            run.wait(**wait)
