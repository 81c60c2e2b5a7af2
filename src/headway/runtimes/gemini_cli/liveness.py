"""Add what time and a session's process show: the end of a turn, a prompt for approval, and the process's death."""

from headway.model import events as ev
from headway.runtimes.api import Environment
from headway.runtimes.builder import Call
from headway.runtimes.gemini_cli import calls, processes
from headway.runtimes.gemini_cli.conversation import Conversation
from headway.runtimes.gemini_cli.history import History
from headway.runtimes.gemini_cli.processes import CLOCK_SLACK_S, GeminiProcess, ProcessTable
from headway.runtimes.gemini_cli.turn import Turn, on_person

# By now a call that came with a reply has been written, or its command has been started.
CALL_BEGINS_WITHIN_S = 3.0


class Liveness:
    """Follows one session."""

    def __init__(self, environment: Environment, table: ProcessTable) -> None:
        self._environment, self._table = environment, table
        self._owners: list[GeminiProcess] = []
        """The processes that may be running the latest turn, whether or not they are still alive."""
        self._turn: Turn | None = None
        self._approvals: dict[Turn, tuple[Call, str]] = {}

    def settle(self, main: History, subagents: list[Conversation], now: ev.Instant) -> bool:
        """Return whether a later look may add more."""
        conversation, reply = main.conversation, main.conversation.reply
        is_undecided = bool(reply and not reply.is_claimed)
        if not (turn := conversation.turn) or not (conversation.is_working or is_undecided):
            return False
        alive = self._find_owners(main, turn)
        working = [each.turn for each in (conversation, *subagents) if each.turn and each.is_working]
        if alive and all(owner.is_headless for owner in self._owners):
            for each in working:
                each.is_headless = True
            turn.run.amend(at=turn.run.began_at, unattended=True)
        if is_undecided:
            return _claim_if_final(conversation, alive, now)
        if self._owners and all(self._environment.is_alive(each.process) is False for each in self._owners):
            for each in working:
                self._end_approval(each, now)
                each.is_gone = True
                each.run.mark(ev.ContactFailed, at=now, note=f"{self._owners[0].pid}:{each.run.last_at:.3f}")
            return False
        can_ask = len(alive) == len(self._owners) and not any(owner.is_headless for owner in alive)
        for each in working:
            self._track_approval(each, alive if can_ask else [], now)
        return bool(alive)

    def _find_owners(self, main: History, turn: Turn) -> list[GeminiProcess]:
        """Remember the processes that may own the turn, and return those that are alive."""
        if turn is not self._turn:
            self._turn, self._owners = turn, []
        found = self._table.owners(main.conversation.folder or "", main.opened_at)
        is_alive = self._environment.is_alive
        self._owners += [each for each in found if each not in self._owners and is_alive(each.process)]
        return [each for each in self._owners if is_alive(each.process)]

    def _track_approval(self, turn: Turn, owners: list[GeminiProcess], now: ev.Instant) -> None:
        """Wait on a person for as long as a command is open and its process has not started it."""
        open_calls = turn.run.calls.values()
        command = next((call for call in open_calls if call.tool == calls.SHELL), None)
        if not (command and owners and all(c.tool in calls.QUICK_TOOLS or c.tool == calls.SHELL for c in open_calls)):
            self._end_approval(turn, now)
            return
        since = command.started.observed_at
        if now < since + CALL_BEGINS_WITHIN_S or any(_may_run_command(owner, since) for owner in owners):
            self._end_approval(turn, now)
        elif turn not in self._approvals or self._approvals[turn][0] is not command:
            wait = f"{command.id[:400]}:held@{now:.3f}"
            self._approvals[turn] = command, wait
            turn.run.wait(**on_person(command, "the approval of a command") | {"wait": wait, "at": now, "note": True})

    def _end_approval(self, turn: Turn, now: ev.Instant) -> None:
        command, wait = self._approvals.pop(turn, (None, ""))
        if command in turn.run.calls.values():
            turn.run.end_wait(wait=wait, at=now, note=True)


def _claim_if_final(conversation: Conversation, owners: list[GeminiProcess], now: ev.Instant) -> bool:
    """Claim, unless a call may have come with the latest reply. Return whether a later look may tell."""
    reply = conversation.reply
    assert reply
    is_fresh = now < reply.at + CALL_BEGINS_WITHIN_S
    if conversation.records_open_calls:
        if reply.may_have_call and is_fresh:
            return True
    elif reply.may_have_call:
        return False
    elif owners and (is_fresh or (not conversation.recorder.running and _has_new_child(owners, reply.at))):
        return True
    conversation.claim()
    return False


def _may_run_command(owner: GeminiProcess, since: ev.Instant) -> bool:
    children = processes.children_of(owner)
    return children is None or any(c.runs_commands or c.started_at >= since - CLOCK_SLACK_S for c in children)


def _has_new_child(owners: list[GeminiProcess], since: ev.Instant) -> bool:
    children = (child for owner in owners for child in processes.children_of(owner) or ())
    return any(child.runs_commands and child.started_at >= since - CLOCK_SLACK_S for child in children)
