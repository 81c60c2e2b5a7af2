"""Add what a conversation's status file and process show: permission prompts, life and death.

A transcript cannot tell a permission prompt from a slow call, or either from a killed process.
"""

from headway.model import events as ev
from headway.model.parsing import label
from headway.model.records import Terminal
from headway.runtimes.api import BatchBuilder
from headway.runtimes.claude_code import RESUME, calls
from headway.runtimes.claude_code.agent import Agent
from headway.runtimes.claude_code.conversation import Conversation
from headway.runtimes.claude_code.status import Status
from headway.runtimes.resume import resume_command

SOURCE = "claude-code/process"
HEARTBEAT_EVERY_S = 60.0
# A transcript can lag behind its status file.
IDLE_ENDS_A_TURN_AFTER_S = 60.0


class ProcessMonitor:
    """Follows the process of one conversation."""

    def __init__(self, conversation: Conversation, batch: BatchBuilder) -> None:
        self.conversation = conversation
        self._team, self._batch = conversation.team, batch
        self.title: str | None = None
        """The title that its status file last gave."""
        self._was_alive = False
        self._open_prompt: tuple[Agent, str] | None = None

    def __getstate__(self) -> dict[str, object]:
        # Nothing watches the process while its reader is in a snapshot, so finding it gone shows no clean exit.
        return vars(self) | {"_was_alive": False}

    def settle(self, statuses: list[Status] | None, now: ev.Instant) -> bool:
        """Return whether the process may be alive. `statuses` is None where there is no folder of them."""
        conversation, is_alive = self.conversation, self._batch.environment.is_alive
        own = [(is_alive(status.process), status) for status in statuses or () if status.session_id == conversation.id]
        # A conversation that was killed and resumed has a file for each process.
        alive, status = max(own, key=lambda pair: (pair[0] is True, pair[1].started_at), default=(None, None))
        resume = resume_command(RESUME, conversation.id)
        name = label(status.name) if status and not status.title else None
        self.title = (status and status.title) or self.title
        terminal = Terminal(name, status.pid, alive, resume) if status else Terminal(resume=resume)
        self._batch.terminals[conversation.id] = terminal
        was_alive, self._was_alive = self._was_alive, bool(alive)
        if status is None:
            # Nobody can go on with a headless run, so its totals need no status folder to show the exit.
            has_exited = conversation.wrote_totals and (statuses is not None or self._team.lead.is_unattended)
            if was_alive or has_exited:
                self._team.close(f"exit@{conversation.last_at:.3f}", now if was_alive else conversation.last_at, "exit")
            else:
                self._end_prompt(now)
        elif alive is False:
            self._process_died(status, now)
        else:
            self._apply_status(status, now, alive=bool(alive))
        return status is not None and alive is not False

    def _process_died(self, status: Status, now: ev.Instant) -> None:
        for agent in self._team.agents:
            self._team.finish_turn(agent, now)
            id = f"died:{status.pid}:{agent.run.id}"
            if agent.is_open:
                agent.run.mark(ev.ContactFailed, id=id, at=now, note=True, source=SOURCE)
            else:
                agent.close(id, agent.run.last_at, "process_ended")

    def _apply_status(self, status: Status, now: ev.Instant, *, alive: bool) -> None:
        team, changed_at = self._team, status.status_updated_at / 1000
        for agent in team.agents:
            if agent.is_open and agent.run.last_at < status.started_at / 1000:
                team.finish_turn(agent, now)
                agent.close(f"restart:{status.pid}", agent.run.last_at, "process_ended")
        lead = team.lead
        if status.status == "idle" and lead.run.in_turn and changed_at >= lead.run.last_at:
            team.finish_turn(lead, changed_at)
            if lead.run.in_turn and now >= changed_at + IDLE_ENDS_A_TURN_AFTER_S:
                lead.end(ev.Cancelled, f"idle@{changed_at:.3f}", changed_at, "interrupted")
        self._track_prompt(status, changed_at)
        # The file changes only on transitions, so it takes a live process to show life.
        if alive and status.status in ("busy", "waiting"):
            for agent in team.agents:
                if agent.run.in_turn and now >= max(agent.run.last_at, agent.probed_at) + HEARTBEAT_EVERY_S:
                    agent.probed_at = now
                    agent.run.heartbeat(id=f"alive:{agent.id}:{now:.0f}", at=now, note=True, source=SOURCE)

    def _track_prompt(self, status: Status, changed_at: ev.Instant) -> None:
        agent, call = self._who_is_asking() if status.status == "waiting" else (None, None)
        wait = f"prompt:{changed_at:.3f}:{call or ''}"
        prompt = (agent, wait) if agent else None
        if prompt == self._open_prompt:
            return
        if agent and not (call and agent.run.calls[call].tool in calls.QUESTION_TOOLS):
            agent.ask_person(wait, changed_at, label(status.waiting_for) or "input needed", call)
        self._end_prompt(changed_at)
        self._open_prompt = prompt

    def _end_prompt(self, at: ev.Instant) -> None:
        if self._open_prompt:
            (asker, answered), self._open_prompt = self._open_prompt, None
            asker.run.end_wait(id=f"{answered}:over", at=at, wait=answered)

    def _who_is_asking(self) -> tuple[Agent | None, str | None]:
        """Guess the agent and call behind a prompt, which the file does not name: the latest open call."""
        working = [agent for agent in self._team.agents if agent.run.in_turn]
        first_calls = [
            (call.started.observed_at, index, call.id)
            for index, agent in enumerate(working)
            for call in [call for call in agent.run.calls.values() if not call.child][:1]
        ]
        if first_calls:
            _, index, call = max(first_calls)
            return working[index], call
        return max(working, key=lambda agent: agent.run.last_at, default=None), None
