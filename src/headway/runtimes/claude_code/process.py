"""What `sessions/<pid>.json` and the process behind it add to a transcript.

A transcript cannot tell a permission prompt from a slow call, or either from a killed process. These can.
The file changes only on transitions, so by itself it is no heartbeat.
"""

import shlex

from headway.model import events as ev
from headway.model.parsing import label
from headway.model.records import Terminal
from headway.runtimes.api import BatchBuilder
from headway.runtimes.claude_code import calls
from headway.runtimes.claude_code.agent import Lane
from headway.runtimes.claude_code.conversation import Conversation
from headway.runtimes.claude_code.status import Status

HEARTBEAT_EVERY_S = 60.0
# A transcript can lag behind its status file.
IDLE_ENDS_A_TURN_AFTER_S = 60.0


class Presence:
    """Follows the process of one conversation."""

    def __init__(self, conversation: Conversation, batch: BatchBuilder) -> None:
        self._conversation, self._batch = conversation, batch
        self._was_alive = False
        self._found_dead: set[str] = set()
        self._asking: tuple[Lane, str] | None = None

    def settle(self, statuses: list[Status] | None, now: ev.Instant) -> bool:
        """`statuses` is None where there is no folder of them. Return whether its process may be alive."""
        conversation = self._conversation
        own = [
            (self._batch.environment.is_alive(s.process), s) for s in statuses or () if s.session_id == conversation.id
        ]
        # A conversation that was killed and resumed has a file for each process.
        alive, status = max(own, key=lambda pair: (pair[0] is True, pair[1].started_at), default=(None, None))
        resume = f"claude --resume {shlex.quote(conversation.id)}"
        terminal = Terminal(label(status.name), status.pid, alive, resume) if status else Terminal(resume=resume)
        self._batch.terminals[conversation.id] = terminal
        if status is None:
            if self._was_alive or (statuses is not None and conversation.wrote_totals):
                self._close_all(now if self._was_alive else conversation.last_at)
            self._was_alive = False
            return False
        self._was_alive = bool(alive)
        if alive is False:
            self._process_died(status, now)
        else:
            self._follow(status, now, alive=bool(alive))
        return alive is not False

    def _close_all(self, at: ev.Instant) -> None:
        self._conversation.team.close(f"exit@{self._conversation.last_at:.3f}", at, "exit")

    def _process_died(self, status: Status, now: ev.Instant) -> None:
        team = self._conversation.team
        for lane in team.lanes:
            team.finish_turn(lane, now)
            id = f"died:{status.pid}:{lane.writer.run if lane.writer else ''}"
            if not lane.is_open:
                lane.close(id, lane.last_at, "process_ended")
            elif id not in self._found_dead:
                self._found_dead.add(id)
                lane.observe(ev.ContactFailed, id, now)

    def _follow(self, status: Status, now: ev.Instant, *, alive: bool) -> None:
        team, changed_at = self._conversation.team, status.status_updated_at / 1000
        for lane in team.lanes:
            if lane.is_open and lane.last_at < status.started_at / 1000:
                team.finish_turn(lane, now)
                lane.close(f"restart:{status.pid}", lane.last_at, "process_ended")
        lead = team.lead
        if status.status == "idle" and lead.in_turn and changed_at >= lead.last_at:
            team.finish_turn(lead, changed_at)
            if lead.in_turn and now >= changed_at + IDLE_ENDS_A_TURN_AFTER_S:
                lead.end(ev.Cancelled, f"idle@{changed_at:.3f}", changed_at, "interrupted")
        self._follow_prompt(status, changed_at)
        if alive and status.status in ("busy", "waiting"):
            for lane in team.lanes:
                if lane.in_turn and now >= max(lane.last_at, lane.observed_at) + HEARTBEAT_EVERY_S:
                    lane.observe(ev.Heartbeat, f"alive:{lane.id or ''}:{now:.0f}", now)

    def _follow_prompt(self, status: Status, changed_at: ev.Instant) -> None:
        lane, call = self._held() if status.status == "waiting" else (None, None)
        wait = f"prompt:{changed_at:.3f}:{call or ''}"
        asking = (lane, wait) if lane else None
        if asking == self._asking:
            return
        if lane and not (call and lane.calls[call].tool in calls.QUESTION_TOOLS):
            lane.ask_person(wait, changed_at, label(status.waiting_for) or "input needed", call)
        if self._asking:
            asked_in, ended = self._asking
            asked_in.write(ev.WaitEnded, f"{ended}:over", changed_at, wait=ended)
        self._asking = asking

    def _held(self) -> tuple[Lane | None, str | None]:
        """The file does not say who is asking. It is taken to be the agent with the latest open call."""
        at_work = [lane for lane in self._conversation.team.lanes if lane.in_turn]
        first_calls = [
            (call.started.observed_at, index, call.started.call)
            for index, lane in enumerate(at_work)
            for call in [call for call in lane.calls.values() if not call.child][:1]
        ]
        if first_calls:
            _, index, call = max(first_calls)
            return at_work[index], call
        return max(at_work, key=lambda lane: lane.last_at, default=None), None
